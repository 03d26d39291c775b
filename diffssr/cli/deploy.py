from __future__ import annotations

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import comparison_lines, emit, parity_lines, table
from diffssr.formats.shipped import DEFAULT_MODEL

if TYPE_CHECKING:
    from diffssr.deploy.run import Deployment

EXAMPLE = "diffssr deploy cam-x2 --size 752x480 --rig rig.yml --int8 --data my-pairs -o bundle"


def command(
    model: o.Weights = DEFAULT_MODEL,
    *,
    size: o.Size,
    output: o.Output,
    int8: Annotated[bool, o.flag("--int8", "Add an INT8 graph, calibrated on --data.")] = False,
    data: o.Data = None,
    method: Annotated[
        Literal["minmax", "percentile", "entropy"] | None,
        o.option("minmax|percentile|entropy", "How --int8 chooses its ranges. By default percentile."),
    ] = None,
    sm: o.Sm = None,
    unfused: Annotated[
        bool | None, o.flag("--unfused/--no-unfused", "Add the fallback graph. By default small networks get it.")
    ] = None,
    triton: Annotated[Path | None, o.option("DIR", "Also write a Triton model repository here.")] = None,
    reading: g.InputOptions,
    rig: o.Rig = None,
    roi: o.Roi = None,
    denoise: o.Denoise = None,
    strip: o.Strip = None,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Export, calibrate, build where possible, verify and report, into a bundle for a device."""
    result = diffssr.deploy_bundle(
        network.wrap(model), size=size, output=output, int8=int8,
        data=data, method=method, strip=strip, rig=rig or (), sm=sm, unfused=unfused, roi=roi, denoise=denoise,
        triton=triton, **reading.arguments(),
    )  # fmt: skip
    emit(as_json, result, "\n\n".join("\n".join(lines) for lines in _summary(result) if lines))
    if result.verdict.state == "do not ship":
        raise Exit(1)


def _summary(result: Deployment) -> list[list[str]]:
    """Paragraphs. The verdict comes last, where it stays on the screen."""
    from diffssr.graphs.estimate import LIVE_BOARD, with_range  # it imports ONNX, which --help does not need

    verdict = result.verdict
    fp16 = next(check for check in result.checks if check.name == "fp16.onnx")
    scores = [(scene, bicubic, fp16.scenes[scene]) for scene, bicubic in result.bicubic.items()]
    if len(scores) > 1:
        scores.append(("mean", fmean(result.bicubic.values()), fmean(fp16.scenes.values())))
    estimate = with_range(result.costs["fp16"].estimate_ms[LIVE_BOARD])
    return [
        parity_lines(result.checks),
        [table(("scene, shrunk", "bicubic, dB", "FP16, dB"), scores)],
        [*comparison_lines(result.native), result.native.verdict] if result.native else [],
        [f"On an {LIVE_BOARD}, FP16 is estimated at {estimate} a pair. This is no measurement."],
        ["Not checked:", *(f"  {item}" for item in verdict.unchecked)],
        [result.triton] if result.triton else [],
        [f"{verdict.headline}.", *(f"  {finding.cause} {finding.remedy}" for finding in verdict.findings)],
        [f"Wrote {result.bundle}; see its report.html."],
    ]
