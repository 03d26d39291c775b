from __future__ import annotations

from typing import Annotated, Literal

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit

EXAMPLE = "diffssr export rt-x2 --size 640x360 -o rt.onnx"


def command(
    model: o.Weights,
    size: o.Size,
    output: o.Output,
    precision: Annotated[Literal["fp16", "fp32"], o.option("fp16|fp32", "Of the weights and the arithmetic.")] = "fp16",
    io: Annotated[
        Literal["uint8", "float"], o.option("uint8|float", "uint8 NHWC, or float32 NCHW from 0 to 1.")
    ] = "uint8",
    grids: Annotated[bool, o.flag("--grids", "Take raw views and a rig's grids, and give rectified views.")] = False,
    unfused: Annotated[bool, o.flag("--unfused", "Write the fallback, whose attention is never fused.")] = False,
    untrained: Annotated[bool, o.flag("--untrained", "A preset with random weights, for sizing.", o.MODEL)] = False,
    denoise: Annotated[float | None, o.option("SIGMA", "The noise level to bake in. By default 2.", o.MODEL)] = None,
    strip: o.Strip = None,
    *,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Trace a network, or wrap another tool's .onnx, into a static, simplified and checked graph."""
    spec = diffssr.export_onnx(
        network.wrap(model), size, output, precision=precision, io=io,
        strip=strip, fused=not unfused, untrained=untrained, grids=grids, denoise=denoise,
    )  # fmt: skip
    level = "" if spec.denoise is None else f", for noise of {spec.denoise:g} levels"
    line = f"Wrote {output}: x{spec.scale} at {spec.size}, {spec.precision}{level}."
    emit(as_json, {"path": output, **spec.fields()}, line)
