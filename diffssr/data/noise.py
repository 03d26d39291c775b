"""How noisy a camera's frames are: the level that a noise-aware network is told to remove."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from diffssr.core.pair import Floats, Pixels, Size, StereoPair

Places = NDArray[np.int64]

BLOCK, MAX_BLOCKS = 8, 1500  # of each view
FLATTEST = 0.04  # the share of the blocks that is taken to hold noise alone
FEWEST = 8  # blocks that an estimate rests on
MAX_SEARCHED = 400  # blocks whose match is looked for
BEST_MATCHED = 0.1  # the share of those that is taken to match exactly
SMALLEST_MATCHED = 48  # a shorter side leaves too little for the flow's pyramid
FLOW_PIXELS = 15_000
EVERY = 16  # frames between a stream's estimates
SMOOTHING, DEAD_BAND = 0.25, 0.08  # a new estimate's weight, and the change that counts
GLIMPSE, CUT = Size(6, 4), 20  # a cut changes that many cells by this many levels on average
_NEIGHBOURS = np.mgrid[-1:2, -1:2].reshape(2, -1).T


def _dct_bands() -> tuple[Floats, Floats]:
    """Two disjoint sets of a block's cosines. One ranks the blocks and the other measures, or luck would bias it.

    Middle frequencies count too: demosaicing and compression leave little noise in the highest.
    """
    k = np.arange(BLOCK)
    cosines = np.cos(np.pi * k[:, None] * (k + 0.5) / BLOCK)
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    basis, frequency = np.kron(cosines, cosines).astype(np.float32), (k[:, None] + k).ravel()
    measures = np.isin(frequency, (4, 6, 8))
    return basis[~measures & (frequency > 1)].T, basis[measures].T


_RANKS, _MEASURES = _dct_bands()


def _green(view: Pixels) -> Pixels:
    """A copy, since a camera may reuse the view's memory."""
    return np.array(view if view.ndim == 2 else view[..., 1], order="C")


def _corners(plane: Pixels) -> Places:
    """An even sample of blocks, as (y, x). They lie off JPEG's grid, inside which noise is lost."""
    rows, columns = (max(side - BLOCK // 2, 0) // BLOCK for side in plane.shape)
    step = max(math.ceil(math.sqrt(rows * columns / MAX_BLOCKS)), 1)
    return np.mgrid[:rows:step, :columns:step].reshape(2, -1).T * BLOCK + BLOCK // 2


def _blocks(plane: Pixels, corners: Places) -> Floats:
    """[..., BLOCK**2] for corners [..., 2]."""
    windows = sliding_window_view(plane, (BLOCK, BLOCK))
    blocks = windows[corners[..., 0], corners[..., 1]]
    return blocks.reshape(*corners.shape[:-1], BLOCK**2).astype(np.float32)


def _roughness(values: Floats) -> Floats:
    ranked = values.reshape(-1, BLOCK**2) @ _RANKS
    return np.einsum("ij,ij->i", ranked, ranked).reshape(values.shape[:-1])


def _is_lit(brightness: Floats) -> NDArray[np.bool_]:
    """Clipped shadows and highlights have lost their noise."""
    return (brightness > 10) & (brightness < 240)


def _sigma(values: Floats, brightness: Floats, count: int) -> float:
    """Of the `count` flattest blocks. Infinite if no block can tell."""
    roughness = _roughness(values)
    # Painted borders and repeated frames have no noise either.
    usable = np.flatnonzero(_is_lit(brightness) & (roughness > 0.01))
    if not len(usable):
        return math.inf
    flattest = usable[np.argsort(roughness[usable])[:count]]
    return float(np.sqrt(np.square(values[flattest] @ _MEASURES).mean()))


def _of_flat_blocks(planes: Sequence[Pixels]) -> float:
    corners = _corners(planes[0])
    if not len(corners):
        return math.inf
    blocks = np.concatenate([_blocks(plane, corners) for plane in planes])
    brightness = blocks.mean(1)
    lit = np.count_nonzero(_is_lit(brightness))
    return _sigma(blocks, brightness, max(round(FLATTEST * lit), FEWEST))


def _of_matched_blocks(plane: Pixels, other: Pixels) -> float:
    """Texture is in both pictures and noise is not, so what a block differs from its match by is noise."""
    if min(plane.shape) < SMALLEST_MATCHED:
        return math.inf
    corners = _corners(plane)
    blocks = _blocks(plane, corners)
    # An edge never matches to within the noise, so only the flatter blocks are worth a search.
    searched = np.argsort(_roughness(blocks))
    brightness = blocks.mean(1)[searched]
    searched = searched[_is_lit(brightness)][:MAX_SEARCHED]
    corners, blocks = corners[searched], blocks[searched]
    candidates = (corners + _motion(plane, other, corners))[:, None] + _NEIGHBOURS
    candidates = candidates.clip(0, np.subtract(plane.shape, BLOCK))
    differences = (blocks[:, None] - _blocks(other, candidates)) / math.sqrt(2)
    best = differences[np.arange(len(blocks)), _roughness(differences).argmin(1)]
    return _sigma(best, blocks.mean(1), max(round(BEST_MATCHED * len(blocks)), FEWEST))


def _motion(plane: Pixels, other: Pixels, corners: Places) -> Places:
    """How far each block lies in the other picture, as whole (y, x). The flow is found at a small size, for speed."""
    shrink = math.ceil(math.sqrt(plane.size / FLOW_PIXELS))
    shrink = min(shrink, min(plane.shape) // SMALLEST_MATCHED)
    size = plane.shape[1] // shrink, plane.shape[0] // shrink
    whole = (picture[: size[1] * shrink, : size[0] * shrink] for picture in (plane, other))
    first, second = (cv2.resize(picture, size, interpolation=cv2.INTER_AREA) for picture in whole)
    matcher = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    matcher.setFinestScale(0)
    flow = matcher.calc(first, second, None)  # type: ignore[call-overload]
    y, x = np.minimum((corners + BLOCK // 2) // shrink, np.subtract(first.shape, 1)).T
    return np.rint(flow[y, x, ::-1] * shrink).astype(np.int64)


def _level(planes: Sequence[Pixels], before: Pixels | None = None) -> float:
    """Texture can only raise the flat blocks' estimate, and a wrong match the others, so the lowest counts."""
    left, right = planes
    matched = _of_matched_blocks(left, right if before is None else before)
    lowest = min(_of_flat_blocks(planes), matched)
    return lowest if math.isfinite(lowest) else 0.0


def estimate(pair: StereoPair) -> float:
    """The sigma of the noise in one pair, in levels. Its views need not be rectified.

    Args:
        pair: The sensor's own pixels: resampling smooths noise.
    """
    return _level([_green(view) for view in pair.views])


def estimate_unmatched(pair: StereoPair) -> float:
    """The same from the flattest blocks alone. It errs high where texture covers the whole picture."""
    sigma = _of_flat_blocks([_green(view) for view in pair.views])
    return sigma if math.isfinite(sigma) else 0.0


class NoiseEstimator:
    """Call it with each raw pair of a stream. The level holds still until the noise changes, so nothing flickers.

    A first pair is matched with its other view, and later ones with the frame before them.
    It starts afresh at a cut, so unrelated pairs each get their own level.
    """

    def __init__(self) -> None:
        self._frames, self._mean, self._level = 0, 0.0, 0.0
        self._size: Size | None = None
        self._before: Pixels | None = None
        self._glimpse: Floats = np.zeros(0, np.float32)

    def __call__(self, pair: StereoPair) -> float:
        left = pair.views[0]
        glimpse = _glimpse(left)
        if pair.size != self._size or np.abs(glimpse - self._glimpse).mean() > CUT:
            self._frames, self._mean, self._size = 0, 0.0, pair.size
            self._follow(estimate(pair))
        if self._frames % EVERY == 0:
            self._before = _green(left)
        elif self._frames % EVERY == 1 and (sigma := _level([_green(view) for view in pair.views], self._before)):
            if not self._mean:  # a repeated frame, or a bad match, must not undo what the other view showed
                self._mean = min(sigma, self._level or sigma)
            self._mean += SMOOTHING * (sigma - self._mean)
            self._follow(self._mean)
        self._frames += 1
        self._glimpse = glimpse
        return self._level

    def _follow(self, sigma: float) -> None:
        if abs(sigma - self._level) > DEAD_BAND * self._level:
            self._level = sigma


def _glimpse(view: Pixels) -> Floats:
    """The brightness of a few large cells. A pan hardly changes it, and another scene does."""
    sparse = _green(view[::BLOCK, ::BLOCK]).astype(np.float32)
    return np.asarray(cv2.resize(sparse, GLIMPSE, interpolation=cv2.INTER_AREA), np.float32)
