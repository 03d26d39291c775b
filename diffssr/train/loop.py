"""The training loop: one process, or many under torchrun."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from diffssr.core.pair import StereoPair
from diffssr.core.progress import progress
from diffssr.model import checkpoint
from diffssr.train.batches import Batches
from diffssr.train.folder import MODEL_FILE, STATE_FILE, rank
from diffssr.train.held_out import HeldOut
from diffssr.train.state import State
from diffssr.train.store import Store

log = logging.getLogger(__name__)

LOG_EVERY, SCORE_EVERY_SAVES = 50, 5


@contextmanager
def process_group() -> Iterator[torch.device]:
    """Join torchrun's group if there is one, and yield this process's device."""
    cuda = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0"))) if cuda else torch.device("cpu")
    if cuda:
        torch.cuda.set_device(device)
    if join := "WORLD_SIZE" in os.environ and not dist.is_initialized():
        dist.init_process_group("nccl" if cuda else "gloo")
    torch.set_flush_denormal(True)  # sharp attention is full of denormals, which stall a CPU
    try:
        yield device
    finally:
        torch.set_flush_denormal(False)
        if join:
            dist.destroy_process_group()


def run(
    state: State, store: Store, held_out: HeldOut, folder: Path, history: tuple[dict[str, Any], ...], save_every: int
) -> list[StereoPair]:
    """Train to the recipe's last step. The first process writes the files, and upscales the held-out scenes."""
    recipe = state.recipe
    steps = range(state.step, recipe.steps)
    batches = Batches(store.training, recipe, state.network.config.scale, rank())
    workers = min(8, os.cpu_count() or 1) if state.device.type == "cuda" else 0
    loader = DataLoader(batches, batch_size=None, sampler=steps, num_workers=workers)
    if rank():
        for batch in loader:
            _advance(state, batch)
        return []

    def save() -> None:
        state.save(folder / STATE_FILE)  # first: a model with no state beside it is taken for the user's own
        checkpoint.save(folder / MODEL_FILE, state.average, (*history, state.settings | {"steps_done": state.step}))

    losses, started = [], time.monotonic()
    save()
    with SummaryWriter(folder, purge_step=state.step + 1) as curve:
        for batch in (bar := progress(loader, "training", "step", recipe.steps, state.step)):
            losses.append(_advance(state, batch))
            if state.step % LOG_EVERY == 0 or state.step == recipe.steps:
                curve.add_scalar("loss", loss := fmean(losses), state.step)
                bar.set_postfix(loss=f"{loss:.5f}", refresh=False)
                losses.clear()
            due = state.step % (save_every * SCORE_EVERY_SAVES) == 0 and state.step < recipe.steps
            if due and (score := held_out.psnr(held_out.upscaled(state.average))):
                curve.add_scalar("held_out_psnr", score, state.step)
                minutes = (time.monotonic() - started) / 60
                log.info(
                    "Step %d of %d, %.0f min: %.3f dB on held-out scenes", state.step, recipe.steps, minutes, score
                )
            if state.step % save_every == 0 or state.step == recipe.steps:
                save()
                curve.flush()
        if outputs := held_out.upscaled(state.average):
            curve.add_scalar("held_out_psnr", held_out.psnr(outputs), state.step)
    return outputs


def _advance(state: State, batch: Any) -> float:
    # Stochastic depth draws from torch's generators, which a checkpoint does not hold.
    seed = hash((state.recipe.seed, state.step, rank()))
    (torch.manual_seed if state.device.type == "cuda" else torch.default_generator.manual_seed)(seed)
    return state.advance(batch)
