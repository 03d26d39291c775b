"""An input and crops of the right output, with which a device proves an engine without PyTorch."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, Size, StereoPair, fill

CROP, GRID = 48, 3


def output_crops(output: StereoPair) -> Pixels:
    """[9, 2, h, w, 3]: from the corners, the edges and the centre of both views."""
    xs, ys = (np.linspace(0, max(side - CROP, 0), GRID).astype(int) for side in output.size)
    return np.stack([output.crop(x, y, CROP, CROP).stacked() for y in ys for x in xs])


@dataclass(frozen=True)
class Reference:
    tile: StereoPair  # repeated to the graph's size, which keeps the file small
    outputs: dict[str, Pixels]  # crops, by who computed them: "pytorch", and "int8" for the INT8 graph

    def input(self, size: Size) -> StereoPair:
        return fill(self.tile, size)

    def save(self, path: Path) -> None:
        np.savez_compressed(path, tile=self.tile.stacked(), **self.outputs)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> Reference:
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return cls(StereoPair(*arrays["tile"]), {name: arrays[name] for name in arrays.files if name != "tile"})
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DiffssrError(f"{path} is damaged ({error}). Copy the bundle again.") from error
