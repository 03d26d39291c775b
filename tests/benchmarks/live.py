"""What surrounds the engine: CPU time for a pair of 848x480 views, in this tree and in the last release.

Each path runs in both trees, one straight after the other. Name some paths to run only those.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import cv2
import numpy as np

from diffssr.data.samples import sample_pair
from tests.benchmarks import ros

RELEASE = "df0ff10"
ROOT = Path(__file__).parents[2]
PATHS = (
    "loop",
    "grey",
    "no-grids",
    "ros",
    "png",
    "grey-png",
    "mp4",
    "grey-mp4",
    "x264enc",
    "preview",
    "bicubic",
    "slow",
)


def footage():
    """A pan across a photograph, with a sensor's noise, so that the encoders have real work."""
    rng = np.random.default_rng(0)
    views = np.stack([cv2.resize(view, (880, 480)) for view in sample_pair().stacked()])
    frames = np.stack([views[:, :, x : x + 848] for x in (0, 6, 12, 18, 12, 6)])
    return (frames + rng.normal(0, 1, frames.shape)).round().clip(0, 255).astype(np.uint8)


def measure(tree, path, folder):
    if path == "ros":
        return {"CPU ms": ros.measure(tree, 3, str(folder))[0]}
    environment = os.environ | {"PYTHONPATH": str(tree), "DIFFSSR_CACHE": str(folder / f"cache-{tree.name}")}
    command = [sys.executable, Path(__file__).with_name("live_paths.py"), path, folder / "footage.npy"]
    printed = subprocess.check_output(command, env=environment, cwd=tempfile.mkdtemp(dir=folder))
    return json.loads(printed.splitlines()[-1])


def main(paths):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT))) as files:
            files.extractall(folder / RELEASE, filter="data")
        np.save(folder / "footage.npy", footage())
        print(f"| Path | Figure | {RELEASE} | Now | Ratio |\n|---|---|---|---|---|")
        for path in paths:
            if path == "ros" and not ros.PYTHON.exists():
                print("| ros | Not measured: run .ci/ros first | | | |")
                continue
            before, now = (measure(tree, path, folder) for tree in (folder / RELEASE, ROOT))
            for figure, value in now.items():
                print(f"| {path} | {figure} | {before[figure]:.1f} | {value:.1f} | {value / before[figure]:.2f} |")
            sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:] or PATHS)
