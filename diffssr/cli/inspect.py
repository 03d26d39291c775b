from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, table

if TYPE_CHECKING:
    from diffssr.deploy.cost import Cost

EXAMPLE = "diffssr inspect rt-x2 --size 752x480 --fps 30"


def command(
    graph: Annotated[
        str,
        Argument(metavar="MODEL", help="A shipped name, a preset, a checkpoint, FILE.py:NAME, an .onnx or a bundle."),
    ],
    size: Annotated[str | None, o.option("WxH", "One view's size, for a network. By default 640x360.")] = None,
    fps: Annotated[float | None, o.option("RATE", "Name each board's largest size at this rate.")] = None,
    kernels: Annotated[bool, o.flag("--kernels", "List every kernel with its estimate and its traffic.")] = False,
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
    rows = ((ms, mb, name) for ms, (name, mb) in zip(cost.kernel_ms, cost.kernel_mb, strict=True))
    emit(
        as_json,
        cost,
        *([table(("Orin Nano, ms", "MB", "kernel"), rows)] if kernels else []),
        table((f"{cost.precision} at {cost.size}", cost.method), figures.items()),
        _times(cost, fps),
    )


def _times(cost: Cost, fps: float | None) -> str:
    from diffssr.graphs import estimate

    if not cost.estimate_ms:
        return "INT8 has no estimate: the device times it beside FP16, and keeps the faster."
    columns: dict[str, Mapping[str, object]] = {
        "estimate for one pair (range)": {board: estimate.with_range(ms) for board, ms in cost.estimate_ms.items()}
    }
    if cost.largest_size:
        columns[f"largest size at {fps:g} fps"] = {board: fit or "none" for board, fit in cost.largest_size.items()}
    rows = ((board, *(column[board] for column in columns.values())) for board in cost.estimate_ms)
    fit = table(estimate.FIT_HEAD, estimate.FIT)
    return f"\n{table(('board', *columns), rows)}\n\n{estimate.BASIS} `diffssr bench` measures.\n{fit}"
