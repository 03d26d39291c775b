"""A graph's inputs beside the pair. They are float32, and stay bound from frame to frame.

A grid is [2, H, W, 2]: for each pixel of its result, the (x, y) to read, from -1 to 1 between the source's outer edges.
"""

from __future__ import annotations

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Floats, Size

RECTIFY_GRID = "rectify_grid"  # a rectified pixel's place in the raw view
RESTORE_GRID = "restore_grid"  # a raw pixel's place in the rectified view
OUTPUT_GRID = "output_grid"  # as RECTIFY_GRID, at the output's size
NOISE = "noise"  # [1]: the sigma to remove, in levels

Inputs = dict[str, Floats]

DEFAULT_SIGMA = 2.0  # the noise to remove where nothing measures it
MAX_SIGMA = 64

# Stored references were computed with these, so they never change.
PROBE_NOISE = 3.0
PROBE_WARPS = ((0.012, 0.985, 0.004), (-0.009, 0.99, -0.006))  # each eye's turn in radians, zoom and vertical shift


def grid_shapes(size: Size, scale: int) -> dict[str, tuple[int, ...]]:
    factors = {RECTIFY_GRID: 1, RESTORE_GRID: 1, OUTPUT_GRID: scale}
    return {name: (2, size.height * factor, size.width * factor, 2) for name, factor in factors.items()}


def identity_grids(size: Size, scale: int) -> Inputs:
    """For views that are already rectified."""
    return _affine_grids(size, scale, ((0, 1, 0), (0, 1, 0)))


def probe_grids(size: Size, scale: int) -> Inputs:
    """A made-up rig, so that a check sees the sampling at work."""
    return _affine_grids(size, scale, PROBE_WARPS)


def noise_input(level: float) -> Inputs:
    return {NOISE: np.array([level], np.float32)}


def check_denoise(level: float | None, *, takes_noise: bool, baked: float | None = None) -> None:
    if level is None or level == baked:
        return
    if baked is not None:
        raise DiffssrError(f"This graph was made to remove noise of {baked:g} levels. Leave out --denoise.")
    if not takes_noise:
        raise DiffssrError("This model is not told a noise level, as cam-x2 is. Leave out --denoise.")
    if not 0 <= level <= MAX_SIGMA:
        raise DiffssrError(f"--denoise {level:g} is not a noise level. Give a sigma from 0 to {MAX_SIGMA} levels.")


def _affine_grids(size: Size, scale: int, warps: tuple[tuple[float, float, float], ...]) -> Inputs:
    aspect = size.width / size.height
    matrices = np.array(
        [[[zoom, -turn / aspect, 0], [turn * aspect, zoom, shift], [0, 0, 1]] for turn, zoom, shift in warps], float
    )

    def grid(by: np.ndarray, factor: int) -> Floats:
        x, y = ((2 * np.arange(side * factor) + 1) / (side * factor) - 1 for side in size)
        across, down, offset = by[:, None, None, :2].transpose(4, 0, 1, 2, 3)
        return np.asarray(across * x[:, None] + down * y[:, None, None] + offset, np.float32)

    return {
        RECTIFY_GRID: grid(matrices, 1),
        RESTORE_GRID: grid(np.linalg.inv(matrices), 1),
        OUTPUT_GRID: grid(matrices, scale),
    }
