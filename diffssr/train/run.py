"""`train_model`: from a preset or a checkpoint, and the user's pairs, to new weights."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.core.pair import Size
from diffssr.core.progress import progress
from diffssr.data.footage import Footage
from diffssr.model import checkpoint
from diffssr.model.architectures import create
from diffssr.model.compact import CompactConfig
from diffssr.model.network import Config
from diffssr.model.presets import PRESETS
from diffssr.rig.rectifier import RigFiles
from diffssr.train import loop, store
from diffssr.train.batches import crop_size
from diffssr.train.recipe import RECIPES, Recipe
from diffssr.train.state import State
from diffssr.train.transfer import transfer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    checkpoint: Path
    steps: int
    held_out: list[str]
    held_out_psnr: float | None
    backend: str


def train_model(
    model: PathLike,
    data: PathLike,
    output: PathLike,
    *,
    init: PathLike | None = None,
    steps: int | None = None,
    batch: int | None = None,
    patch: str | tuple[int, int] | None = None,
    learning_rate: float | None = None,
    charbonnier: float | None = None,
    sunlit: float = 0,
    warped: float = 0,
    seed: int = 0,
    strip: int | None = None,
    differential: bool = True,
    rig: RigFiles = (),
    save_every: int = 500,
) -> Trained:
    """Train a preset, or fine-tune a checkpoint, into the folder `output`. The same call resumes a broken-off run.

    `data` is a folder of pairs or a side-by-side video, and is the truth that the network learns to restore.
    `init` gives a preset its first weights. Settings left as None come from the preset's recipe.
    """
    folder, footage = Path(output), Footage(data, rig)
    if save_every < 1:
        raise DiffssrError("--save-every must be 1 or more.")
    if str(model) not in PRESETS and init is not None:
        raise DiffssrError(f"--init goes with a preset ({', '.join(PRESETS)}). A checkpoint is its own start.")
    source = init if str(model) in PRESETS else model
    refuse_overwrite(folder / loop.MODEL_FILE, source)
    start = None if source is None else checkpoint.load(source, strip)
    config, family = _shape(str(model), start, strip, differential)
    chosen: dict[str, Any] = {
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
        "seed": seed,
        "charbonnier": charbonnier,
        "sunlit": sunlit,
        "warped": warped,
        "patch": None if patch is None else Size.of(patch),
    }
    recipe = replace(RECIPES[family], **{name: value for name, value in chosen.items() if value is not None})

    with loop.process_group() as device:
        pairs = _prepare(folder, footage, recipe, config.scale)
        torch.manual_seed(seed)
        network = create(config)
        if start is not None:
            transfer(start.network, network)
        settings = {
            "family": family,
            "config": checkpoint.config_fields(config),
            **asdict(recipe),
            "data": pairs.digest,
        }
        state = State(network, recipe, device, settings | {"init": start and start.origin.fingerprint})
        state.restore(folder / loop.STATE_FILE)
        held_out, backend = [source.name for source in pairs.held_out], f"pytorch-{device.type}"
        log.info("Training on %s from step %d. Held out: %s", backend, state.step, ", ".join(held_out) or "nothing")
        score = loop.run(state, pairs, folder, start.history if start else (), save_every)
    return Trained(folder / loop.MODEL_FILE, state.step, held_out, score, backend)


def _shape(
    model: str, start: checkpoint.Checkpoint | None, strip: int | None, differential: bool
) -> tuple[Config, str]:
    """The network's configuration, and the name of its recipe."""
    if model in PRESETS:
        config, family = PRESETS[model], model.partition("-")[0]
    else:
        assert start is not None
        config = start.network.config
        usual = "rt" if isinstance(config, CompactConfig) else "paper"
        family = start.history[-1]["family"] if start.history else usual
    if not differential:
        if not isinstance(config, CompactConfig):
            raise DiffssrError("Plain attention is a setting of the compact presets. Leave out --no-differential.")
        config = replace(config, differential=False)
    return checkpoint.with_strip(config, strip), family


def _prepare(folder: Path, footage: Footage, recipe: Recipe, scale: int) -> store.Store:
    smallest = crop_size(recipe, scale)
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in footage.paths()]
    pairs = progress(footage, "preparing", "pair", len(footage.files) or None)
    return store.prepare(
        folder / ".pairs", repr((stamps, recipe.source_scales, smallest)), pairs, recipe.source_scales, smallest
    )
