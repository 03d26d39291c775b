from __future__ import annotations

from pathlib import Path
from typing import Annotated

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, parity_lines
from diffssr.formats.shipped import DEFAULT_MODEL

EXAMPLE = "diffssr deploy cam-x2 --size 752x480 --rig rig.yml --int8 --data my-pairs -o bundle"


def command(
    model: o.Weights = DEFAULT_MODEL,
    *,
    size: o.Size,
    output: o.Output,
    int8: Annotated[bool, o.flag("--int8", "Add an INT8 graph, calibrated on --data.")] = False,
    data: o.Data = None,
    method: o.Method = "percentile",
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
    emit(as_json, result, *parity_lines(result.checks), *result.warnings, f"Wrote {output}; see its report.html.")
