from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

from typer import Argument

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, table
from diffssr.core.errors import DiffssrError

EXAMPLE = "diffssr calibrate fp16.onnx --data my-pairs -o int8.onnx"


def command(
    graph: Annotated[str, Argument(metavar="GRAPH", help="An FP16 graph from `export`.")],
    output: o.Output,
    data: o.Data = None,
    *,
    reading: g.InputOptions,
    rig: o.Rig = None,
    method: o.Method = "percentile",
    as_json: o.Json = False,
) -> None:
    """Put INT8 Q/DQ over an FP16 graph, calibrated on your pictures."""
    if data is None:
        raise DiffssrError("INT8 needs pictures to calibrate on. Give --data with pairs or a video from your camera.")
    result = diffssr.calibrate_onnx(graph, data, output, method=method, rig=rig or (), **reading.arguments())
    rows = ((name, loss, "int8" if name in result.chosen else "fp16") for name, loss in result.sensitivity.items())
    emit(
        as_json,
        {"backend": "onnxruntime-cpu", **asdict(result)},
        table(("layer", "dB lost alone", "precision"), rows, 4),
        f"Wrote {output}: {result.weight_share:.0%} of the convolution weights in INT8, for {result.loss:.3f} dB "
        "on held-out frames, simulated with onnxruntime-cpu.",
    )
