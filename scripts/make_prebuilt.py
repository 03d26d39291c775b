"""Remakes the prebuilt bundles that the wheel carries. Run it whenever shipped weights or the exporter change."""

from __future__ import annotations

import cv2
import numpy as np

from diffssr.core.errors import CheckError
from diffssr.core.files import atomic_folder
from diffssr.core.pair import Size, StereoPair
from diffssr.data.resize import shrink
from diffssr.deploy.run import TILE, write_graphs, write_reference
from diffssr.deploy.verify import verify_bundle
from diffssr.formats import shipped
from diffssr.formats.bundle import read_bundle
from diffssr.model import checkpoint

MODELS = (shipped.CAMERA_MODEL, shipped.DEFAULT_MODEL)
SIZES = (Size(640, 360), Size(672, 376), Size(640, 480))


def drawn_pair() -> StereoPair:
    """Rings at many depths, fine enough that a wrong attention shows. Drawn, so that the wheel carries no photo."""
    rng, (width, height) = np.random.default_rng(0), (2 * side for side in TILE)
    views = np.full((2, height, width, 3), 128, np.uint8)
    for nearness in np.linspace(0, 1, 900):
        x, y, radius = rng.uniform(0, width), rng.uniform(0, height), 3 + 40 * rng.random() ** 4
        colour = (rng.uniform(0, 255) + rng.normal(0, 30, 3)).clip(0, 255).tolist()
        for view, shift in zip(views, (0, 40 * nearness), strict=True):
            for ring in np.arange(radius, 0, -7):
                cv2.circle(view, (round(16 * (x - shift)), round(16 * y)), round(16 * ring), colour, 1, cv2.LINE_AA, 4)
    return shrink(StereoPair(*views), 2)


def main() -> None:
    for model in MODELS:
        weights = checkpoint.load(model)
        for size in SIZES:
            with atomic_folder(shipped.BUNDLES / model / str(size)) as folder:
                write_reference(folder, weights, write_graphs(folder, weights, size, True), drawn_pair())
                if failed := [check for check in verify_bundle(read_bundle(folder), None) if check.status == "failed"]:
                    raise CheckError(str(failed))


if __name__ == "__main__":
    main()
