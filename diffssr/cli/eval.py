from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, table
from diffssr.formats.shipped import DEFAULT_MODEL

EXAMPLE = "diffssr eval Middlebury --model rt-x2"


def command(
    dataset: Annotated[
        Path, Argument(metavar="DATASET", help="A benchmark set, any folder of pairs, a video or a bag.")
    ],
    model: o.Model = DEFAULT_MODEL,
    stereo_gain: Annotated[
        bool, o.flag("--stereo-gain/--no-stereo-gain", "Measure what the right view is worth: three more runs a pair.")
    ] = True,
    disparity: Annotated[bool, o.flag("--disparity", "Measure a stereo matcher's error.")] = False,
    damage: Annotated[bool, o.flag("--damage", "Score on a fixed set of a camera's degradations.")] = False,
    *,
    reading: g.InputOptions,
    rig: o.Rig = None,
    rectify: o.Rectify = "after",
    running: g.RunOptions,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Score a model by the benchmarks' protocol. With a rig the pairs are raw, and the whole path is scored."""
    with diffssr.load_runner(network.wrap(model), rig=rig or (), rectify=rectify, **vars(running)) as runner:
        gain = stereo_gain and runner.backend != "bicubic"
        scores = diffssr.evaluate(
            runner, dataset, stereo_gain=gain, disparity=disparity, damage=damage, **reading.arguments()
        )
    result = {"model": model, "backend": scores.backend, **scores.mean, "scenes": scores.scenes}
    emit(
        as_json,
        result,
        table((f"{len(scores.scenes)} pairs", f"{model} with {scores.backend}"), scores.mean.items(), 4),
    )
