"""Crops of raw footage. A network sees the sensor's own pixels, and only its stereo attention sees rectified rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.model.rows import Rows
from diffssr.rig.geometry import Geometry
from diffssr.rig.grids import Patch, shrunk

Offsets = NDArray[np.int32]  # [2, views, h, w, 2]: the two fields of a `Rows`


@dataclass(frozen=True)
class RawViews:
    """A scene before rectification."""

    file: Path
    size: Size
    geometry: Geometry

    def crop(self, lefts: tuple[int, int], top: int, size: Size, scale: int) -> tuple[Pixels, Offsets]:
        """The raw pixels under a rectangle of each rectified view, and the rows of their low-resolution pair.

        Everything is in the scene's pixels, and a multiple of `scale`.
        """
        geometry = shrunk(self.geometry, scale)
        lr = Size(size.width // scale, size.height // scale)
        first, second = (geometry.cropped(left // scale, top // scale, *lr) for left in lefts)
        whole = Size(self.size.width // scale, self.size.height // scale)
        patch = Patch.of(replace(first, right=second.right), whole, lr)
        pair = StereoPair(*np.memmap(self.file, np.uint8, "r", shape=(2, *self.size[::-1], 3)))
        rows = Rows.of(*map(torch.from_numpy, patch.grids(1)[:2]))
        return patch.cut(pair, scale).stacked(), np.stack([rows.to_rectified.numpy(), rows.to_raw.numpy()])


def flipped(offsets: Offsets, axis: int) -> Offsets:
    """For views that are flipped along x (0) or y (1)."""
    return np.flip(offsets, 3 - axis) * np.where(np.arange(2) == axis, -1, 1).astype(np.int32)


def trimmed(offsets: Offsets, margin: int) -> Offsets:
    """For views that lose a margin. What pointed into it points at the new edge."""
    inner = offsets[:, :, margin:-margin, margin:-margin]
    own = np.indices(inner.shape[2:4], np.int32)[::-1].transpose(1, 2, 0)
    kept: Offsets = (inner + own).clip(0, own[-1, -1]) - own
    return kept
