from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit


def command(
    model: Annotated[str, Argument(help="A preset to train, such as rt-x2 or paper-x4, or a checkpoint to fine-tune.")],
    data: Annotated[Path, Option(help="A folder of stereo pairs, or a side-by-side video.")],
    output: Annotated[Path, Option("--output", "-o", help="The run's folder. The same command resumes it.")],
    init: Annotated[str | None, Option(help="Start the preset from a shipped name or a checkpoint.")] = None,
    steps: Annotated[int | None, Option(help="By default the preset's recipe decides this and the next four.")] = None,
    batch: Annotated[int | None, Option(help="Pairs a step, in each process.")] = None,
    patch: Annotated[str | None, Option(metavar="WxH", help="Of the low-resolution pair.")] = None,
    learning_rate: Annotated[float | None, Option(help="At its peak.")] = None,
    charbonnier: Annotated[float | None, Option(help="The loss's epsilon. 0.03 suits a last polish.")] = None,
    sunlit: Annotated[float, Option(help="Share of pairs to give outdoor contrast, for an indoor set.")] = 0,
    warped: Annotated[float, Option(help="Share of pairs to stretch and slant, for a small set.")] = 0,
    seed: int = 0,
    strip: Annotated[int | None, Option(help="SSCAM's strip height; 1 is the older SCAM.")] = None,
    differential: Annotated[bool, Option(help="Differential window attention, or plain.")] = True,
    rig: o.Rig = None,
    save_every: Annotated[int, Option(help="Steps between checkpoints.")] = 500,
    as_json: o.Json = False,
) -> None:
    """Train a preset or fine-tune a checkpoint. It also runs under torchrun."""
    result = diffssr.train_model(
        model, data, output, init=init, steps=steps, batch=batch, patch=patch, learning_rate=learning_rate, seed=seed,
        charbonnier=charbonnier, sunlit=sunlit, warped=warped, strip=strip, differential=differential, rig=rig or (),
        save_every=save_every,
    )  # fmt: skip
    score = "" if result.held_out_psnr is None else f" {result.held_out_psnr:.2f} dB on held-out scenes."
    if os.environ.get("RANK", "0") == "0":
        emit(as_json, result, f"Wrote {result.checkpoint} after {result.steps} steps with {result.backend}.{score}")
