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

from diffssr.core.progress import progress
from diffssr.data.resize import shrink
from diffssr.evaluation.metrics import pair_psnr
from diffssr.model import checkpoint
from diffssr.model.runner import TorchRunner
from diffssr.train.batches import Batches
from diffssr.train.state import State
from diffssr.train.store import Store

log = logging.getLogger(__name__)

MODEL_FILE, STATE_FILE = "model.safetensors", "state.safetensors"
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


def held_out_psnr(state: State, store: Store) -> float | None:
    runner = TorchRunner(state.average, state.device)
    scores = [pair_psnr(runner(shrink(hr, runner.scale)), hr) for _, hr in store.held_out_pairs()]
    return fmean(scores) if scores else None


def run(state: State, store: Store, folder: Path, history: tuple[dict[str, Any], ...], save_every: int) -> float | None:
    """Train to the recipe's last step. The first process writes the files, and returns the held-out PSNR."""
    recipe, rank = state.recipe, dist.get_rank() if dist.is_initialized() else 0
    steps = range(state.step, recipe.steps)
    batches = Batches(store.training, recipe, state.network.config.scale, rank)
    workers = min(8, os.cpu_count() or 1) if state.device.type == "cuda" else 0
    loader = DataLoader(batches, batch_size=None, sampler=steps, num_workers=workers)
    if rank:
        for batch in loader:
            _advance(state, batch, rank)
        return None

    def save() -> None:
        checkpoint.save(folder / MODEL_FILE, state.average, (*history, state.settings | {"steps_done": state.step}))
        state.save(folder / STATE_FILE)

    losses, started = [], time.monotonic()
    save()
    with SummaryWriter(folder, purge_step=state.step + 1) as curve:
        for batch in (bar := progress(loader, "training", "step", recipe.steps, state.step)):
            losses.append(_advance(state, batch, rank))
            if state.step % LOG_EVERY == 0 or state.step == recipe.steps:
                curve.add_scalar("loss", loss := fmean(losses), state.step)
                bar.set_postfix(loss=f"{loss:.5f}", refresh=False)
                losses.clear()
            if state.step % (save_every * SCORE_EVERY_SAVES) == 0 and (score := held_out_psnr(state, store)):
                curve.add_scalar("held_out_psnr", score, state.step)
                minutes = (time.monotonic() - started) / 60
                log.info(
                    "Step %d of %d, %.0f min: %.3f dB on held-out scenes", state.step, recipe.steps, minutes, score
                )
            if state.step % save_every == 0 or state.step == recipe.steps:
                save()
                curve.flush()
        if (score := held_out_psnr(state, store)) is not None:
            curve.add_scalar("held_out_psnr", score, state.step)
    return score


def _advance(state: State, batch: Any, rank: int) -> float:
    # Stochastic depth draws from torch's generators, which a checkpoint does not hold.
    seed = hash((state.recipe.seed, state.step, rank))
    (torch.manual_seed if state.device.type == "cuda" else torch.default_generator.manual_seed)(seed)
    return state.advance(batch)
