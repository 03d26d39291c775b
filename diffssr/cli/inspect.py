from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from typer import Argument

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, table

EXAMPLE = "diffssr inspect rt-x2 --size 752x480 --fps 30"


def command(
    graph: Annotated[
        str,
        Argument(metavar="MODEL", help="A shipped name, a preset, a checkpoint, FILE.py:NAME, an .onnx or a bundle."),
    ],
    size: Annotated[str | None, o.option("WxH", "One view's size, for a network. By default 640x360.")] = None,
    fps: Annotated[float | None, o.option("RATE", "Name each board's largest size at this rate.")] = None,
    kernels: Annotated[bool, o.flag("--kernels", "List every kernel with its traffic.")] = False,
    variant: o.Variant = None,
    strip: o.Strip = None,
    *,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Show what a model costs once compiled. Needs no GPU."""
    model = network.wrap(graph)
    cost = diffssr.inspect_graph(model, variant=variant or "fp16", size=size, fps=fps, strip=strip)
    figures = {
        "memory traffic, MB": cost.traffic_mb,
        "activations, MB": cost.activation_mb,
        "arithmetic, GFLOP": cost.gflop,
        "kernels": cost.kernels,
        "fused attentions": cost.fused_attention,
        "softmaxes not fused": cost.loose_softmax,
    }
    columns: dict[str, Mapping[str, object]] = {"roofline bound, ms": cost.floor_ms}
    if cost.largest_size:
        columns[f"largest size at {fps:g} fps"] = {name: fit or "none" for name, fit in cost.largest_size.items()}
    boards = table(("board", *columns), ((name, *(c[name] for c in columns.values())) for name in cost.floor_ms))
    emit(
        as_json,
        cost,
        *([table(("MB", "kernel"), (row[::-1] for row in cost.kernel_mb))] if kernels else []),
        table((f"{cost.precision} at {cost.size}", cost.method), figures.items()),
        "INT8 has no roofline bound here: only `diffssr bench` on the device shows whether it pays."
        if cost.precision == "int8"
        else f"{boards}\nA roofline bound is not a speed: an engine takes longer. `diffssr bench` measures it.",
    )
