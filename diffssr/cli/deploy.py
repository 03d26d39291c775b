from __future__ import annotations

from typing import Annotated

from typer import Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit, parity_lines
from diffssr.formats.shipped import DEFAULT_MODEL


def command(
    model: o.Weights = DEFAULT_MODEL,
    *,
    size: o.Size,
    output: o.Output,
    int8: Annotated[bool, Option("--int8", help="Add an INT8 graph, calibrated on --data.")] = False,
    data: o.Data = None,
    rig: o.Rig = None,
    method: o.Method = "percentile",
    sm: o.Sm = None,
    unfused: Annotated[
        bool | None, Option(help="Add the unfused graph as a way out. By default not for `paper`.")
    ] = None,
    strip: o.Strip = None,
    as_json: o.Json = False,
) -> None:
    """Export, calibrate, build where possible, verify and report, into a bundle for a device."""
    result = diffssr.deploy_bundle(
        model, size=size, output=output, int8=int8, data=data, method=method, strip=strip, rig=rig or (), sm=sm,
        unfused=unfused,
    )  # fmt: skip
    emit(as_json, result, *parity_lines(result.checks), *result.warnings, f"Wrote {output}; see its report.html.")
