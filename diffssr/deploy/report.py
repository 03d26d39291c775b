"""A bundle's report: one HTML page that needs no other file."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path
from string import Template

import numpy as np
from PIL import Image

from diffssr.calibration.selection import Selection
from diffssr.core.pair import Pixels, to_pixels
from diffssr.data.resize import resize
from diffssr.deploy.cost import BOARDS, Cost
from diffssr.deploy.verify import open_graph
from diffssr.evaluation.parity import Case, Parity
from diffssr.formats.bundle import REPORT, Bundle

CROP, ERROR_GAIN = 112, 32


def write_report(
    bundle: Bundle,
    case: Case,
    checks: list[Parity],
    costs: dict[str, Cost],
    latencies: dict[str, float | None],
    int8: Selection | None,
    warnings: list[str],
) -> None:
    spec, origin = bundle.spec, bundle.spec.origin
    page = Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        title=escape(f"{Path(origin.model).name} at {spec.size}"),
        summary=escape(
            f"x{spec.scale}, strips of {origin.strip} rows{' (assumed)' if origin.strip_assumed else ''}, "
            f"weights {origin.fingerprint[:12]}"
        ),
        warnings="".join(f'<p class="warning">{escape(text)}</p>' for text in warnings),
        parity=_table(
            ("What", "Backend", "Result", "dB from PyTorch", "Largest error", "PSNR", "PyTorch's PSNR", ""),
            (
                (c.name, c.backend, c.status, c.psnr, c.max_error, c.score, c.pytorch_score, "; ".join(c.reasons))
                for c in checks
            ),
        ),
        cost=_table(
            (
                "Graph",
                "Kernels",
                "Traffic, MB",
                "Memory, MB",
                *(f"Floor on {board}, ms" for board in BOARDS),
                "Measured here, ms",
            ),
            (
                (
                    name,
                    c.kernels,
                    c.traffic_mb,
                    c.activation_mb,
                    *c.floor_ms.values(),
                    latencies.get(name) or "not measured",
                )
                for name, c in costs.items()
            ),
        ),
        methods="".join(f"<p>{escape(f'{name}: {cost.method}')}.</p>" for name, cost in costs.items()),
        pictures=_pictures(bundle, case),
        gain=ERROR_GAIN,
        sensitivity=_chart(int8) if int8 else "<p>This bundle has no INT8 graph.</p>",
    )
    (bundle.folder / REPORT).write_text(page, "utf-8", errors="replace")


def _table(head: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def cell(value: object) -> str:
        text = "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
        return f'<td class="{value if value in ("passed", "failed") else ""}">{escape(text)}</td>'

    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{escape(name)}</th>' for name in head)}</tr>{body}</table>"


def _pictures(bundle: Bundle, case: Case) -> str:
    expected = to_pixels(case.expected)[0]
    views = {"bicubic": resize(case.lr.left, case.hr.size), "truth": case.hr.left, "PyTorch": expected}
    for name in (name for name in ("fp16", "int8") if name in bundle.graphs):
        with open_graph(bundle.graph_path(name)) as runner:
            views[name] = runner(case.lr).left
        views[f"{name} error"] = (np.abs(views[name].astype(int) - expected) * ERROR_GAIN).clip(0, 255).astype(np.uint8)
    # Show the place where bicubic is furthest from the truth.
    lost = np.abs(views["bicubic"].astype(int) - views["truth"]).sum(-1)
    corners = [
        (y, x) for y in range(0, max(len(lost) - CROP, 1), 32) for x in range(0, max(lost.shape[1] - CROP, 1), 32)
    ]
    box = max((np.s_[y : y + CROP, x : x + CROP] for y, x in corners), key=lambda box: int(lost[box].sum()))
    return "".join(_figure(name, view[box]) for name, view in views.items())


def _figure(caption: str, image: Pixels) -> str:
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'


def _chart(int8: Selection) -> str:
    longest = max(*int8.sensitivity.values(), 1e-4)
    bars = "".join(
        f'<span>{escape(name)}</span><span><i class="{"int8" if name in int8.chosen else "fp16"}" '
        f'style="width:{80 * max(loss, 0) / longest:.1f}%"></i> {loss:.4f}</span>'
        for name, loss in int8.sensitivity.items()
    )
    return (
        f"<p>{int8.weight_share:.0%} of the convolution weights are in INT8, for {int8.loss:.3f} dB on held-out "
        "frames. Each bar is the dB lost with that layer alone in INT8: blue went to INT8, orange stayed in FP16.</p>"
        f'<div class="chart">{bars}</div>'
    )
