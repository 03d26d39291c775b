"""The recipe of the shipped weights. It needs a clone, since they start from those of an earlier commit.

python -m scripts.train_shipped PAIRS RUNS [NAME ...]

It writes RUNS/NAME.safetensors, and resumes if it is broken off.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from diffssr.model import checkpoint
from diffssr.model.architectures import create
from diffssr.model.presets import PRESETS

COMMIT = "d5b2ab0"

# For each model: whose weights at COMMIT it starts from, and the flags of its runs. Each run continues the last.
PLANS: dict[str, tuple[str, list[str]]] = {
    "cam-x2": (
        "rt-x2",
        [
            "--steps 24000 --learning-rate 0.002 --charbonnier 0.03 --covered 0.5",
            "--steps 4500 --learning-rate 0.0008 --charbonnier 0.04 --patch 144x24 --batch 2 --seed 1",
        ],
    ),
    "rt-x2": (
        "rt-x2",
        [
            "--steps 11000 --learning-rate 0.0009 --charbonnier 0.04 --seed 7",
            "--steps 1500 --learning-rate 0.0003 --charbonnier 0.06 --patch 160x40 --batch 2 --seed 8",
        ],
    ),
    "rt-x4": ("rt-x4", []),
    "hq-x2": ("hq-x2", []),
    "hq-x4": ("hq-x4", []),
}


def committed(name: str, folder: Path) -> Path:
    stored = f"{COMMIT}:diffssr/weights/{name}.safetensors"
    path = folder / f"{name}-{COMMIT}.safetensors"
    path.write_bytes(subprocess.check_output(["git", "show", stored], cwd=Path(__file__).parent))
    return path


def make(name: str, pairs: Path, folder: Path) -> None:
    start, runs = PLANS[name]
    weights = committed(start, folder)
    for i, flags in enumerate(runs, 1):
        run = folder / f"{name}-{i}"
        train = [sys.executable, "-m", "diffssr", "train", name, f"--init={weights}", f"--data={pairs}", "-o", str(run)]
        subprocess.run([*train, *flags.split()], check=True)
        weights = run / "model.safetensors"
    last, network = checkpoint.load(weights), create(PRESETS[name])
    network.load_state_dict(last.network.state_dict())  # weights with no run still take the preset's max_disparity
    checkpoint.save(folder / f"{name}.safetensors", network, last.history)


def main(pairs: str, runs: str, *names: str) -> None:
    Path(runs).mkdir(parents=True, exist_ok=True)
    for name in names or PLANS:
        make(name, Path(pairs), Path(runs))


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(PLANS):
        sys.exit(f"{__doc__}\nA NAME is one of {', '.join(PLANS)}.")
    main(*sys.argv[1:])
