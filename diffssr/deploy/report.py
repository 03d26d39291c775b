"""A bundle's report: one HTML page that needs no other file. It shows the verdict and its evidence."""

from __future__ import annotations

import base64
import io
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from diffssr.core.pair import Pixels, Size, to_pixels
from diffssr.deploy.assessment import Assessment
from diffssr.deploy.evidence import Evidence
from diffssr.evaluation import native, parity
from diffssr.evaluation.crops import heaviest
from diffssr.evaluation.metrics import psnr
from diffssr.evaluation.parity import Case, Parity
from diffssr.formats.bundle import REPORT, Bundle
from diffssr.graphs import estimate
from diffssr.runtime.checks import open_graph

CROP, ERROR_GAIN = 112, 32
OWN_CROPS = 2  # how many of the user's scenes are shown at their own size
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


def write_report(evidence: Evidence, verdict: Assessment, warnings: list[str]) -> None:
    bundle = evidence.bundle
    said = {f"{finding.cause} {finding.remedy}" for finding in verdict.findings}
    page = PAGES.get_template("report.html").render(
        evidence=evidence,
        verdict=verdict,
        warnings=[text for text in warnings if text not in said],
        spec=bundle.graphs["fp16"],
        model=Path(bundle.spec.origin.model).name,
        date=datetime.now(timezone.utc),
        version=metadata.version("diffssr"),
        checks=[(check, _figures(check)) for check in evidence.checks],
        estimate=estimate,
        native=native,
        int8_loss=parity.INT8_LOSS,
        pictures={caption: _png(view) for caption, view in _crops(bundle, *_hardest(evidence.cases)).items()},
        own_pictures={name: _png(np.vstack(crops[:OWN_CROPS])) for name, crops in evidence.native_crops.items()},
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


def _hardest(scenes: list[list[Case]]) -> tuple[Case, Pixels]:
    """The crop on which bicubic does worst, and its ground truth."""
    scored = ((case, case.hr.stacked()) for cases in scenes for case in cases if case.hr)
    return min(scored, key=lambda item: psnr(item[0].bicubic().left, item[1][0]))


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
    x, y = heaviest(np.abs(views["bicubic"].astype(float) - hr[0]).sum(-1), Size(CROP, CROP))
    return {caption: view[y : y + CROP, x : x + CROP].astype(np.uint8) for caption, view in (views | errors).items()}


def _png(image: Pixels) -> str:
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
