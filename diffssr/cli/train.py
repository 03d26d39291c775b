from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import comparison_lines, emit

if TYPE_CHECKING:
    from diffssr.train.run import Trained

EXAMPLE = "diffssr train cam-x2 --init cam-x2 --data my-pairs -o run --steps 5000 --learning-rate 0.0005"
RECIPE = "Recipe (by default the preset's own)"
WORTHWHILE = 0.05  # dB


def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A preset such as rt-x2, or a checkpoint to fine-tune.")],
    data: Annotated[Path, o.option("PATH", "The ground truth: a folder of stereo pairs, a video or a bag.")],
    output: Annotated[Path, o.option("DIR", "The run's folder. The same command resumes it.", None, "--output", "-o")],
    init: Annotated[str | None, o.option("MODEL", "Start the preset from these weights, not random ones.")] = None,
    steps: Annotated[int | None, o.option("N", "How long to train.", RECIPE)] = None,
    batch: Annotated[int | None, o.option("N", "Pairs a step, in each process.", RECIPE)] = None,
    patch: Annotated[str | None, o.option("WxH", "The size of a low-resolution crop.", RECIPE)] = None,
    learning_rate: Annotated[float | None, o.option("RATE", "At its peak.", RECIPE)] = None,
    charbonnier: Annotated[float | None, o.option("EPS", "The loss's epsilon. 0.03 suits a polish.", RECIPE)] = None,
    covered: Annotated[float | None, o.option("WEIGHT", "Of the loss against a covered lens's harm.", RECIPE)] = None,
    sunlit: Annotated[float, o.option("SHARE", "Pairs to give outdoor contrast, for an indoor set.", RECIPE)] = 0,
    warped: Annotated[float, o.option("SHARE", "Pairs to stretch and slant, for a small set.", RECIPE)] = 0,
    seed: Annotated[int, o.option("N", "Of the random weights and the crops.", RECIPE)] = 0,
    strip: Annotated[int | None, o.option("ROWS", "SSCAM's strip height; 1 is the older SCAM.", o.MODEL)] = None,
    differential: Annotated[
        bool, o.flag("--differential/--no-differential", "Differential window attention, or plain.", o.MODEL)
    ] = True,
    rig: Annotated[list[Path] | None, o.option("FILE", "Raw footage's rig; twice for one a camera.", o.INPUT)] = None,
    *,
    reading: g.InputOptions,
    save_every: Annotated[int, o.option("STEPS", "Steps between checkpoints.")] = 500,
    as_json: o.Json = False,
) -> None:
    """Train a preset or fine-tune a checkpoint. It also runs under torchrun."""
    result = diffssr.train_model(
        model, data, output, init=init, steps=steps, batch=batch, patch=patch, learning_rate=learning_rate, seed=seed,
        charbonnier=charbonnier, sunlit=sunlit, warped=warped, strip=strip, differential=differential, rig=rig or (),
        covered=covered, save_every=save_every, **reading.arguments(),
    )  # fmt: skip
    if os.environ.get("RANK", "0") == "0":
        emit(as_json, result, "\n".join(summary(result)))


def summary(result: Trained) -> list[str]:
    start = " from random weights" if result.from_random_weights else ""
    lines = [f"Wrote {result.checkpoint} after {result.steps} steps{start} with {result.backend}.", *_shrunk(result)]
    if result.native:
        lines += ["", *comparison_lines(result.native), f"{result.native.verdict} Crops are in {result.native_crops}."]
    if result.native and not result.native.better:
        lines.append("So this run shows no gain on your camera's own frames, whatever the shrunk ones score.")
    return lines


def _shrunk(result: Trained) -> list[str]:
    if (after := result.held_out_psnr) is None:
        return ["A lone pair leaves none to hold out, so there is no PSNR."]
    baselines = {"bicubic": result.bicubic_psnr, "before": result.before_psnr}
    scores = {name: score for name, score in baselines.items() if score is not None}
    best = max(scores, key=lambda name: scores[name])
    if (gain := after - scores[best]) >= WORTHWHILE:
        verdict = f"On shrunk frames that is {gain:.2f} dB better than {best}."
    else:
        verdict = f"On shrunk frames that is {gain:+.2f} dB against {best}: by this score the run was not worth it."
    return [
        f"PSNR on the held-out scenes ({', '.join(result.held_out)}), shrunk:",
        *(f"  {name:8}{score:6.2f} dB" for name, score in (scores | {"after": after}).items()),
        f"{verdict} Crops of each are in {result.crops}.",
    ]
