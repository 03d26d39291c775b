"""The recipe of the shipped weights. It needs a clone, since most of them start from those of an earlier commit.

python -m scripts.train_shipped PAIRS RUNS [NAME ...]

It writes RUNS/NAME.safetensors, and resumes if it is broken off.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from diffssr.data.footage import Footage
from diffssr.model import checkpoint
from diffssr.model.compact import CompactConfig, CompactNet
from diffssr.model.lite import LiteNet
from diffssr.model.presets import PRESETS
from diffssr.train import store
from diffssr.train.batches import Batches, crop_size
from diffssr.train.recipe import RECIPES
from scripts.banding import banded
from scripts.equalising import equalised

COMMIT = "df0ff10"  # the same script there makes that commit's weights
FROM_RANDOM_WEIGHTS = {"lite-x2"}
BANDING_BATCHES, EQUALISING_BATCHES = 40, 150

# The flags of each model's runs. Each run continues the last.
PLANS: dict[str, list[str]] = {
    "lite-x2": ["--steps 130000 --learning-rate 0.002 --charbonnier 0.04"],
    "cam-x2": [
        "--steps 18000 --learning-rate 0.001 --charbonnier 0.04 --covered 0.5 --seed 2",
        "--steps 2000 --learning-rate 0.0004 --charbonnier 0.04 --patch 144x24 --batch 2 --seed 3",
    ],
    "rt-x2": [
        "--steps 14000 --learning-rate 0.0009 --charbonnier 0.04 --seed 9",
        "--steps 1200 --learning-rate 0.0003 --charbonnier 0.06 --patch 160x40 --batch 2 --seed 10",
        "--steps 1800 --learning-rate 0.0003 --charbonnier 0.04 --covered 2 --patch 128x24 --batch 2 --seed 11",
        "--steps 2000 --learning-rate 0.0004 --charbonnier 0.04 --covered 10 --patch 96x24 --batch 2 --seed 12",
    ],
    "rt-x4": [],
    "hq-x2": [],
    "hq-x4": [],
}


def committed(name: str) -> bytes:
    stored = f"{COMMIT}:diffssr/weights/{name}.safetensors"
    return subprocess.check_output(["git", "show", stored], cwd=Path(__file__).parent)


def training_crops(name: str, pairs: Path, folder: Path, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of low-resolution views as the model's recipe draws them, with their noise levels."""
    recipe, scale = RECIPES[name.partition("-")[0]], PRESETS[name].scale
    smallest = crop_size(recipe, scale)
    scenes = store.prepare(folder / f".pairs-{name}", Footage(pairs), recipe.source_scales, smallest, raw=False)
    for batch in map(Batches(scenes.training, recipe, scale).__getitem__, range(count)):
        yield torch.from_numpy(batch.lr), torch.from_numpy(batch.noise)


def finish(name: str, weights: Path, pairs: Path, folder: Path) -> None:
    trained = checkpoint.load(weights)
    network = trained.network
    if isinstance(network, LiteNet):
        network = equalised(network, training_crops(name, pairs, folder, EQUALISING_BATCHES))
    checkpoint.save(folder / f"{name}.safetensors", network, trained.history)


def first_weights(name: str, pairs: Path, folder: Path) -> Path:
    """The commit's weights, converted if the preset matches within a band and they do not."""
    path = folder / f"{name}-0.safetensors"
    path.write_bytes(committed(name))
    start, config = checkpoint.load(path), PRESETS[name]
    if start.network.config != config:
        assert isinstance(start.network, CompactNet) and isinstance(config, CompactConfig)
        crops = (views for views, _ in training_crops(name, pairs, folder, BANDING_BATCHES))
        checkpoint.save(path, banded(start.network, config, crops), start.history)
    return path


def make(name: str, pairs: Path, folder: Path) -> None:
    weights = None if name in FROM_RANDOM_WEIGHTS else first_weights(name, pairs, folder)
    for i, flags in enumerate(PLANS[name], 1):
        run = folder / f"{name}-{i}"
        train = [sys.executable, "-m", "diffssr", "train", name, f"--data={pairs}", "-o", str(run)]
        init = [f"--init={weights}"] if weights else []
        subprocess.run([*train, *init, *flags.split()], check=True)
        weights = run / "model.safetensors"
    assert weights is not None
    finish(name, weights, pairs, folder)


def main(pairs: str, runs: str, *names: str) -> None:
    Path(runs).mkdir(parents=True, exist_ok=True)
    for name in names or PLANS:
        make(name, Path(pairs), Path(runs))


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(PLANS):
        sys.exit(f"{__doc__}\nA NAME is one of {', '.join(PLANS)}.")
    main(*sys.argv[1:])
