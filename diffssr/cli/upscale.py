from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

import diffssr
from diffssr.cli import network as n
from diffssr.cli import options as o
from diffssr.cli.output import emit
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.runtime.tiling import MAX_DISPARITY

EXAMPLE = "diffssr upscale left.png right.png -o out"

Joined = Annotated[bool, o.flag("--joined", "Each file in the folder holds both views.", o.INPUT)]
Shard = Annotated[str, o.option("I/N", "Take every Nth pair of a folder, from pair I (0 to N-1).", o.INPUT)]
MaxSkew = Annotated[float | None, o.option("MS", "Leave out pictures further apart. By default half a frame.", o.INPUT)]
KeepTopics = Annotated[
    bool, o.flag("--keep-topics", "With a bag and -o FILE.mcap, copy its other topics too.", o.INPUT)
]


def command(
    source: Annotated[Path, Argument(metavar="INPUT", help="An image, a folder, a video or a bag.")],
    right: o.Right = None,
    *,
    output: o.Output,
    model: o.Model = DEFAULT_MODEL,
    denoise: o.Denoise = None,
    max_disparity: o.MaxDisparity = MAX_DISPARITY,
    backend: o.Backend = "auto",
    variant: o.Variant = None,
    strip: o.Strip = None,
    top_bottom: o.TopBottom = False,
    swap: o.Swap = False,
    joined: Joined = False,
    shard: Shard = "0/1",
    max_skew: MaxSkew = None,
    topics: o.Topics = None,
    keep_topics: KeepTopics = False,
    rig: o.Rig = None,
    baseline: o.Baseline = None,
    rectify: o.Rectify = "after",
    roi: o.Roi = None,
    net_layout: n.NetLayout = None,
    net_scale: n.NetScale = None,
    net_multiple: n.NetMultiple = None,
    net_range: n.NetRange = None,
    as_json: o.Json = False,
) -> None:
    """Upscale images, folders, video or a bag."""
    result = diffssr.upscale_files(
        source, right, output=output, model=n.wrapped(model, net_layout, net_scale, net_multiple, net_range),
        top_bottom=top_bottom, swap=swap, joined=joined, shard=shard, max_skew_ms=max_skew, topics=topics,
        keep_topics=keep_topics, rig=rig or (), baseline_mm=baseline, rectify=rectify, roi=roi, denoise=denoise,
        backend=backend, variant=variant, strip=strip, max_disparity=max_disparity,
    )  # fmt: skip
    skipped = f" {result.skipped} were already done." if result.skipped else ""
    failures = (f"Left out: {reason}" for reason in result.failed)
    emit(as_json, result, f"Wrote {result.pairs} pair(s) to {output} with {result.backend}.{skipped}", *failures)
    raise Exit(2 if result.failed else 0)
