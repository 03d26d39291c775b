from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.runtime.tiling import MAX_DISPARITY


def command(
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder or a video.")],
    right: o.Right = None,
    *,
    output: o.Output,
    model: o.Model = DEFAULT_MODEL,
    top_bottom: o.TopBottom = False,
    swap: o.Swap = False,
    joined: Annotated[bool, Option("--joined", help="Each file in the folder holds both views.")] = False,
    shard: Annotated[
        str, Option(metavar="I/N", help="Take every Nth pair of a folder, from pair I (0 to N-1).")
    ] = "0/1",
    max_disparity: o.MaxDisparity = MAX_DISPARITY,
    backend: o.Backend = "auto",
    variant: o.Variant = None,
    strip: o.Strip = None,
    as_json: o.Json = False,
) -> None:
    """Upscale images, folders or video."""
    result = diffssr.upscale_files(
        source, right, output=output, model=model, top_bottom=top_bottom, swap=swap, joined=joined, shard=shard,
        backend=backend, variant=variant, strip=strip, max_disparity=max_disparity,
    )  # fmt: skip
    skipped = f" {result.skipped} were already done." if result.skipped else ""
    failures = (f"Left out: {reason}" for reason in result.failed)
    emit(as_json, result, f"Wrote {result.pairs} pair(s) to {output} with {result.backend}.{skipped}", *failures)
    raise Exit(2 if result.failed else 0)
