from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit, table


def command(
    graph: Annotated[Path, Argument(help="An .onnx or a bundle.")],
    kernels: Annotated[bool, Option("--kernels", help="List every kernel with its traffic.")] = False,
    variant: o.Variant = None,
    as_json: o.Json = False,
) -> None:
    """Show what a graph costs once compiled. Needs no GPU."""
    cost = diffssr.inspect_graph(graph, variant=variant or "fp16")
    figures = {name: value for name, value in asdict(cost).items() if name not in ("method", "floor_ms", "kernel_mb")}
    emit(
        as_json,
        cost,
        *([table(("MB", "kernel"), (row[::-1] for row in cost.kernel_mb))] if kernels else []),
        table(("cost", cost.method), figures.items()),
        table(("board", "floor in ms: a lower bound, not a speed"), cost.floor_ms.items()),
    )
