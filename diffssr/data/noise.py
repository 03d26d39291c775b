"""How noisy a camera's frames are: the level that a noise-aware network is told to remove."""

from __future__ import annotations

import math

import numpy as np

from diffssr.core.pair import Floats, Size, StereoPair

BLOCK, MAX_BLOCKS = 8, 1500  # of each view
FLATTEST = 0.04  # the share of the blocks that is taken to hold noise alone
EVERY, SMOOTHING, DEAD_BAND = 8, 0.15, 0.08  # frames between estimates; a new one's weight; the change that counts
GLIMPSE, CUT = 24, 25  # a cut changes every 24th pixel by this many levels on average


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


def _blocks(pair: StereoPair) -> Floats:
    """An even sample of both views' green, [blocks, BLOCK**2]. It lies off JPEG's grid, inside which noise is lost."""
    columns, rows = (max(side - BLOCK // 2, 0) // BLOCK for side in pair.size)
    step = max(math.ceil(math.sqrt(rows * columns / MAX_BLOCKS)), 1)
    views = (view[BLOCK // 2 :, BLOCK // 2 :, 1][: rows * BLOCK, : columns * BLOCK] for view in (pair.left, pair.right))
    grids = [view.reshape(rows, BLOCK, columns, BLOCK).swapaxes(1, 2)[::step, ::step] for view in views]
    return np.array(grids, np.float32).reshape(-1, BLOCK**2)


def _sigma(blocks: Floats, before: Floats | None = None) -> float:
    """Of the flattest blocks, or of those that changed least since `before`. 0 if no block can tell."""
    values = blocks if before is None else (blocks - before) / math.sqrt(2)
    roughness, brightness = np.square(values @ _RANKS).sum(1), blocks.mean(1)
    # Clipped shadows and highlights, painted borders and repeated frames have lost their noise.
    usable = np.flatnonzero((brightness > 10) & (brightness < 240) & (roughness > 0.01))
    flattest = usable[np.argsort(roughness[usable])[: max(round(FLATTEST * len(usable)), 8)]]
    return float(np.sqrt(np.square(values[flattest] @ _MEASURES).mean())) if len(usable) else 0.0


def estimate(pair: StereoPair) -> float:
    """The sigma of the noise in one pair, in levels. It errs high where texture covers the whole picture.

    Args:
        pair: The sensor's own pixels: resampling smooths noise.
    """
    return _sigma(_blocks(pair))


class NoiseEstimator:
    """Call it with each raw pair of a stream. The level holds still until the noise changes, so nothing flickers.

    Texture can only raise one frame's estimate, and motion that of two frames' difference, so the lower one counts.
    It starts afresh at a cut, so unrelated pairs each get their own level.
    """

    def __init__(self) -> None:
        self._frames, self._mean, self._level = 0, 0.0, 0.0
        self._size: Size | None = None
        self._before: Floats = np.zeros(0, np.float32)
        self._glimpse: Floats = self._before

    def __call__(self, pair: StereoPair) -> float:
        glimpse = pair.left[::GLIMPSE, ::GLIMPSE, 1].astype(np.float32)
        if pair.size != self._size or np.abs(glimpse - self._glimpse).mean() > CUT:
            self._frames, self._mean, self._size = 0, 0.0, pair.size
        if self._frames % EVERY == 0:
            self._before = _blocks(pair)
            if self._frames == 0:
                self._follow(_sigma(self._before))
        elif self._frames % EVERY == 1:
            blocks = _blocks(pair)
            if sigma := min(_sigma(blocks), _sigma(blocks, self._before) or math.inf):
                self._mean += (SMOOTHING if self._mean else 1) * (sigma - self._mean)
                self._follow(self._mean)
        self._frames, self._glimpse = self._frames + 1, glimpse
        return self._level

    def _follow(self, sigma: float) -> None:
        if abs(sigma - self._level) > DEAD_BAND * self._level:
            self._level = sigma
