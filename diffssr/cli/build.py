from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit

EXAMPLE = "diffssr build bundle"


def command(
    source: Annotated[
        str, Argument(metavar="GRAPH", help="An .onnx, or a bundle to build and check ahead of first use.")
    ],
    output: Annotated[
        Path | None, o.option("FILE", "The engine. By default beside the graph.", None, "--output", "-o")
    ] = None,
    sm: o.Sm = None,
    variant: o.Variant = None,
    as_json: o.Json = False,
) -> None:
    """Build a TensorRT engine."""
    path, info = diffssr.build_engine(source, output, sm=sm, variant=variant)
    advice = "" if info.status == "passed" else " It is checked on its GPU before its first frame."
    fields = asdict(info)
    del fields["reference"]  # hundreds of kilobytes of pictures
    emit(
        as_json,
        {"path": path, **fields},
        f"{path}: {info.graph.precision} for {info.target}: {info.status}.{advice}",
    )
