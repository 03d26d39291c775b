"""Any picture through a runner of one size: small ones are padded, large ones tiled.

Both eyes get the same tiles. A left pixel's match lies to its left and a right pixel's to its right, so where two
tiles overlap, the left view is taken from the first and the right view from the second. An overlap of one
disparity range then serves both.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import pairwise

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size, StereoPair
from diffssr.core.runner import Runner

MAX_DISPARITY = 96
MARGIN = 8  # what a tile's border spoils
GRID = 16  # tiles start on it, so that their windows and strips lie where the whole picture's do


def _starts(length: int, tile: int, max_disparity: int) -> list[int]:
    """Evenly spread. The last tile may hang over the edge by less than the grid."""
    step = tile - min(2 * MARGIN + max_disparity, 3 * tile // 4)  # capped, or a narrow tile would never advance
    grid = GRID if step >= GRID else 1
    last = math.ceil(max(length - tile, 0) / grid)
    steps = math.ceil(last / (step // grid))
    return [i * last // max(steps, 1) * grid for i in range(steps + 1)]


def spans(length: int, tile: int, max_disparity: int = 0) -> list[tuple[int, slice, slice]]:
    """Along one axis: each tile's start, and the parts of the left and the right view that it gives."""
    starts, cuts = _starts(length, tile, max_disparity), [(0, 0)]
    for before, after in pairwise(starts):
        shared = before + tile - after
        margin = max((shared - max_disparity) // 2, min(MARGIN, shared // 2))
        cuts.append((before + tile - margin, after + margin) if max_disparity else (after + margin, after + margin))
    cuts.append((length, length))
    return [(start, slice(a[0], b[0]), slice(a[1], b[1])) for start, (a, b) in zip(starts, pairwise(cuts), strict=True)]


def _even_tile(length: int, most: int, max_disparity: int) -> int:
    """The smallest tile that needs no more tiles than `most` does."""
    count = len(_starts(length, most, max_disparity))
    return bisect_left(range(most), True, 1, key=lambda tile: len(_starts(length, tile, max_disparity)) <= count)


def tile_size(size: Size, largest: Size, max_disparity: int) -> Size:
    """Equal tiles for a picture, none wider than `largest` or with more pixels."""
    width = _even_tile(size.width, largest.width, max_disparity)
    return Size(width, _even_tile(size.height, math.prod(largest) // width, 0))


class TiledRunner(Runner):
    """Wraps a runner of a fixed size, or one of any size that should never get more pixels than `largest` has."""

    def __init__(self, inner: Runner, max_disparity: int = MAX_DISPARITY, largest: Size | None = None) -> None:
        if max_disparity < 0:
            raise DiffssrError("--max-disparity cannot be negative. Give the largest disparity in input pixels.")
        self.inner, self._max_disparity, self._largest = inner, max_disparity, largest
        self.scale, self.size, self.backend = inner.scale, None, inner.backend

    def __call__(self, pair: StereoPair) -> StereoPair:
        (width, height), s = pair.size, self.scale
        tile = self.inner.size or tile_size(pair.size, self._largest or pair.size, self._max_disparity)
        if tile == pair.size:
            return self.inner(pair)
        output = np.empty((2, height * s, width * s, 3), np.uint8)
        for y, rows, _ in spans(height, tile.height):
            for x, *columns in spans(width, tile.width, self._max_disparity):
                part = pair.crop(x, y, *tile)
                padding = ((0, 0), (0, tile.height - part.size.height), (0, tile.width - part.size.width), (0, 0))
                result = self.inner(StereoPair(*np.pad(part.stacked(), padding, "symmetric")))
                for whole, view, kept in zip(output, (result.left, result.right), columns, strict=True):
                    whole[_scaled(rows, 0, s), _scaled(kept, 0, s)] = view[_scaled(rows, y, s), _scaled(kept, x, s)]
        return StereoPair(*output)

    def close(self) -> None:
        self.inner.close()


def _scaled(span: slice, origin: int, scale: int) -> slice:
    return slice((span.start - origin) * scale, (span.stop - origin) * scale)
