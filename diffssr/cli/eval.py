from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import comparison_lines, emit, table
from diffssr.core.errors import DiffssrError
from diffssr.formats.shipped import DEFAULT_MODEL

EXAMPLE = "diffssr eval my-pairs --native --rig rig.yml --model cam-x2"
CROPS = Path("native-crops.png")


def command(
    dataset: Annotated[
        Path, Argument(metavar="DATASET", help="A benchmark set, any folder of pairs, a video or a bag.")
    ],
    model: o.Model = DEFAULT_MODEL,
    native: Annotated[
        bool, o.flag("--native", "Compare with no upscaling and bicubic on the footage at its own size.")
    ] = False,
    output: Annotated[
        Path | None, o.option("PNG", f"Where --native writes its crops. By default {CROPS}.", None, "--output", "-o")
    ] = None,
    stereo_gain: Annotated[
        bool | None,
        o.flag("--stereo-gain/--no-stereo-gain", "Measure what the right view is worth. On by default."),
    ] = None,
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
    """Score a model on shrunk pairs, as the benchmarks do, or with --native on your footage as it is."""
    if output and not native:
        raise DiffssrError("Only --native writes crops. Add it, or leave out --output.")
    for flag, given in {"--stereo-gain": stereo_gain, "--disparity": disparity, "--damage": damage}.items():
        if native and given:
            raise DiffssrError(f"{flag} needs a ground truth, and --native has none. Leave out one of them.")
    with diffssr.load_runner(network.wrap(model), rig=rig or (), rectify=rectify, **vars(running)) as runner:
        if native:
            crops = output or CROPS
            found = diffssr.evaluate_native(runner, dataset, crops=crops, **reading.arguments())
            result = {"model": model, "backend": runner.backend, **vars(found), "crops": crops}
            lines = [*comparison_lines(found), f"{found.verdict} It ran with {runner.backend}. Crops are in {crops}."]
        else:
            gain = stereo_gain is not False and runner.backend != "bicubic"
            scores = diffssr.evaluate(
                runner, dataset, stereo_gain=gain, disparity=disparity, damage=damage, **reading.arguments()
            )
            result = {"model": model, "backend": scores.backend, **scores.mean, "scenes": scores.scenes}
            lines = [table((f"{len(scores.scenes)} pairs", f"{model} with {scores.backend}"), scores.mean.items(), 4)]
    emit(as_json, result, *lines)
