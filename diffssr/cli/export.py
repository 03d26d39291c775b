from __future__ import annotations

from typing import Annotated, Literal

from typer import Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit


def command(
    model: o.Weights,
    size: o.Size,
    output: o.Output,
    precision: Annotated[Literal["fp16", "fp32"], Option(help="Of the weights and the arithmetic.")] = "fp16",
    io: Annotated[Literal["uint8", "float"], Option(help="uint8 NHWC, or float32 NCHW from 0 to 1.")] = "uint8",
    unfused: Annotated[bool, Option("--unfused", help="Export as written, with no fused attention.")] = False,
    untrained: Annotated[bool, Option("--untrained", help="A preset with random weights, for sizing.")] = False,
    strip: o.Strip = None,
    as_json: o.Json = False,
) -> None:
    """Write a static, simplified ONNX graph."""
    spec = diffssr.export_onnx(
        model, size, output, precision=precision, io=io, strip=strip, fused=not unfused, untrained=untrained
    )
    emit(as_json, {"path": output, **spec.fields()}, f"Wrote {output}: x{spec.scale} at {spec.size}, {spec.precision}.")
