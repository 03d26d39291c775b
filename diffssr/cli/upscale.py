from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit
from diffssr.formats.shipped import DEFAULT_MODEL

EXAMPLE = "diffssr upscale left.png right.png -o out"

Shard = Annotated[str, o.option("I/N", "Take every Nth pair of a folder, from pair I (0 to N-1).", o.INPUT)]


def command(
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder, a video or a bag.")],
    right: o.Right = None,
    *,
    output: o.Output,
    model: o.Model = DEFAULT_MODEL,
    running: g.RunOptions,
    reading: g.InputOptions,
    shard: Shard = "0/1",
    qp: o.Qp = None,
    keep_topics: o.KeepTopics = None,
    geometry: g.RigOptions,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Upscale images, folders, video or a bag."""
    result = diffssr.upscale_files(
        source, right, output=output, model=network.wrap(model),
        shard=shard, qp=qp, keep_topics=keep_topics, **vars(reading), **vars(geometry), **vars(running),
    )  # fmt: skip
    skipped = f" {result.skipped} were already done." if result.skipped else ""
    failures = (f"Left out: {reason}" for reason in result.failed)
    emit(
        as_json,
        result,
        f"Wrote {result.pairs} pair(s) to {output} with {result.model} on {result.backend}.{skipped}",
        *failures,
    )
    raise Exit(2 if result.failed else 0)
