from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit, table
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.runtime.tiling import MAX_DISPARITY


def command(
    dataset: Annotated[Path, Argument(help="A benchmark set, or any folder of pairs.")],
    model: o.Model = DEFAULT_MODEL,
    stereo_gain: Annotated[bool, Option(help="Measure what the right view is worth: three more runs a pair.")] = True,
    disparity: Annotated[bool, Option("--disparity", help="Measure a stereo matcher's error.")] = False,
    damage: Annotated[bool, Option("--damage", help="Score on a fixed set of a camera's faults.")] = False,
    max_disparity: o.MaxDisparity = MAX_DISPARITY,
    backend: o.Backend = "auto",
    variant: o.Variant = None,
    strip: o.Strip = None,
    as_json: o.Json = False,
) -> None:
    """Score a model by the benchmarks' protocol."""
    with diffssr.load_runner(
        model, backend=backend, variant=variant, strip=strip, max_disparity=max_disparity
    ) as runner:
        gain = stereo_gain and runner.backend != "bicubic"
        scores = diffssr.evaluate(runner, dataset, stereo_gain=gain, disparity=disparity, damage=damage)
    result = {"model": model, "backend": scores.backend, **scores.mean, "scenes": scores.scenes}
    emit(
        as_json,
        result,
        table((f"{len(scores.scenes)} pairs", f"{model} with {scores.backend}"), scores.mean.items(), 4),
    )
