"""A bundle's report: one HTML page that needs no other file. The wording is in report.html."""

from __future__ import annotations

import base64
import io
import shlex
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from diffssr.calibration.selection import Selection
from diffssr.core.files import PathLike
from diffssr.core.pair import Pixels, to_pixels
from diffssr.deploy.cost import Cost
from diffssr.deploy.verify import open_graph
from diffssr.evaluation import parity
from diffssr.evaluation.metrics import psnr
from diffssr.evaluation.parity import Case, Parity
from diffssr.formats.bundle import REPORT, Bundle
from diffssr.graphs import estimate
from diffssr.rig.rectifier import Rectifier

CROP, ERROR_GAIN = 112, 32
PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    least: float | None = None
    most: float | None = None

    @property
    def holds(self) -> bool:
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)


def write_report(
    bundle: Bundle,
    cases: list[list[Case]],
    checks: list[Parity],
    costs: dict[str, Cost],
    latencies: dict[str, float | None],
    int8: Selection | None,
    warnings: list[str],
    *,
    name: str = "bundle",
    data: PathLike | None = None,
    rig: Rectifier | None = None,
) -> None:
    """`name` is the folder's that the bundle will have, and `cases` are of `data`, or else of the sample pair."""
    by_name = {check.name: check for check in checks}
    engines = {variant: by_name[key] for variant in bundle.graphs if (key := f"{variant} engine") in by_name}
    scored = [[(case, case.hr.stacked()) for case in scene if case.hr] for scene in cases]
    hardest = min((item for scene in scored for item in scene), key=lambda it: psnr(it[0].bicubic().left, it[1][0]))
    page = PAGES.get_template("report.html").render(
        spec=bundle.graphs["fp16"],
        model=Path(bundle.spec.origin.model).name,
        variants=list(bundle.graphs),
        date=datetime.now(timezone.utc),
        version=metadata.version("diffssr"),
        data=data and Path(data).resolve().name,
        scenes=len(cases),
        crops=sum(map(len, scored)),
        bicubic=fmean(
            psnr(np.stack([case.bicubic().stacked() for case, _ in scene]), np.stack([hr for _, hr in scene]))
            for scene in scored
        ),
        fp16=by_name["fp16.onnx"],
        int8=by_name.get("int8.onnx"),
        selection=int8,
        checks=[(check, _figures(check)) for check in checks],
        engines=engines,
        # An engine that computes wrongly has no speed worth showing.
        measured={v: ms for v, ms in latencies.items() if ms and v in engines and engines[v].status == "passed"},
        cost=costs["fp16"],
        estimate=estimate,
        live_board=estimate.LIVE_BOARD,
        live_ms=estimate.LIVE_MS,
        int8_loss=parity.INT8_LOSS,
        warnings=warnings,
        folder=shlex.quote(f"./{name}"),
        rig_flags=_flags(rig or Rectifier()),
        pictures={caption: _png(view) for caption, view in _crops(bundle, *hardest).items()},
        error_gain=ERROR_GAIN,
    )
    (bundle.folder / REPORT).write_text(page, "utf-8", errors="replace")


def _figures(check: Parity) -> list[Figure]:
    """What a check measured, each with its limit."""
    is_int8 = check.precision == "int8"
    if check.psnr is None:
        return []
    if check.score is None or check.pytorch_score is None:
        least = parity.INT8_ENGINE_PSNR if is_int8 else parity.FP16_PSNR
        return [Figure("Agreement with the stored output", check.psnr, "dB", least)]
    loss, least = check.pytorch_score - check.score, parity.INT8_PSNR if is_int8 else parity.FP16_PSNR
    figures = [Figure("Agreement with PyTorch, worst view", check.psnr, "dB", least)]
    if is_int8:
        figures.append(Figure("Score lost", loss, "dB", most=parity.INT8_LOSS))
        figures.append(Figure("Shift in brightness", abs(check.mean_shift or 0), "levels", most=parity.INT8_SHIFT))
    else:
        figures.append(Figure("Change of score", abs(loss), "dB", most=parity.FP16_SCORE))
    return [*figures, Figure("Largest error in a pixel", check.max_error or 0, "levels")]


def _flags(rig: Rectifier) -> str:
    """As the device would give them, with the rig's files in its working folder."""
    flags = [word for file in rig.files for word in ("--rig", f"./{file.name}")]
    return shlex.join([*flags, *(("--roi", str(rig.roi)) if rig.roi else ())])


def _crops(bundle: Bundle, case: Case, hr: Pixels) -> dict[str, Pixels]:
    """Of the left view, at the place where bicubic is furthest from the ground truth."""
    expected = to_pixels(case.expected)[0]
    views = {"bicubic": case.bicubic().left, "ground truth": hr[0], "PyTorch": expected}
    errors = {}
    for variant in (variant for variant in ("fp16", "int8") if variant in bundle.graphs):
        with open_graph(bundle.graph_path(variant)) as runner:
            runner.bind(case.inputs)
            views[variant.upper()] = view = runner(case.lr).left
        errors[f"{variant.upper()} error"] = (np.abs(view.astype(int) - expected) * ERROR_GAIN).clip(0, 255)
    lost = np.abs(views["bicubic"].astype(int) - hr[0]).sum(-1)
    ys, xs = (range(0, max(side - CROP, 1), 32) for side in lost.shape)
    box = max((np.s_[y : y + CROP, x : x + CROP] for y in ys for x in xs), key=lambda box: int(lost[box].sum()))
    return {caption: view[box].astype(np.uint8) for caption, view in (views | errors).items()}


def _png(image: Pixels) -> str:
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
