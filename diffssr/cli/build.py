from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit


def command(
    source: Annotated[Path, Argument(help="An .onnx, or a bundle to build and check ahead of first use.")],
    output: Annotated[Path | None, Option("--output", "-o", help="The engine. By default beside the graph.")] = None,
    sm: o.Sm = None,
    variant: o.Variant = None,
    as_json: o.Json = False,
) -> None:
    """Build a TensorRT engine."""
    path, info = diffssr.build_engine(source, output, sm=sm, variant=variant)
    advice = "" if info.status == "passed" else " Check it with `diffssr verify` on its GPU."
    emit(
        as_json,
        {"path": path, **asdict(info)},
        f"{path}: {info.graph.precision} for {info.target}: {info.status}.{advice}",
    )
