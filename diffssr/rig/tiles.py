"""Where the tiles of a large picture lie.

Both eyes get the same tiles. A left pixel's match lies to its left and a right pixel's to its right, so where two
tiles overlap, the left view is taken from the first and the right view from the second. An overlap of one
disparity range then serves both.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from diffssr.core.pair import Size, StereoPair

MAX_DISPARITY = 96
MARGIN = 8  # what a tile's border spoils
GRID = 16  # tiles start on it, so that their windows and strips lie where the whole picture's do


class Tile(NamedTuple):
    """Where a tile starts, and the rows and each view's columns that it gives to the picture."""

    x: int
    y: int
    rows: slice
    columns: tuple[slice, slice]


def joined(parts: Iterable[tuple[Tile, StereoPair]], size: Size, scale: int) -> StereoPair:
    """The upscaled views of a picture of `size`, from each tile's."""
    output = None
    for tile, result in parts:
        if output is None:
            output = np.empty((2, size.height * scale, size.width * scale, *result.views[0].shape[2:]), np.uint8)
        for whole, view, kept in zip(output, result.views, tile.columns, strict=True):
            part = view[_scaled(tile.rows, tile.y, scale), _scaled(kept, tile.x, scale)]
            whole[_scaled(tile.rows, 0, scale), _scaled(kept, 0, scale)] = part
    assert output is not None
    return StereoPair(*output)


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


def even_tile(length: int, most: int, max_disparity: int) -> int:
    """The smallest tile that needs no more tiles than `most` does."""
    count = len(_starts(length, most, max_disparity))
    return bisect_left(range(most), True, 1, key=lambda tile: len(_starts(length, tile, max_disparity)) <= count)


def tile_size(size: Size, largest: Size, max_disparity: int) -> Size:
    """Equal tiles for a picture, none wider than `largest` or with more pixels."""
    width = even_tile(size.width, largest.width, max_disparity)
    return Size(width, even_tile(size.height, math.prod(largest) // width, 0))


def tiles(size: Size, tile: Size, max_disparity: int) -> list[Tile]:
    return [
        Tile(x, y, rows, (left, right))
        for y, rows, _ in spans(size.height, tile.height)
        for x, left, right in spans(size.width, tile.width, max_disparity)
    ]


def _scaled(span: slice, origin: int, scale: int) -> slice:
    return slice((span.start - origin) * scale, (span.stop - origin) * scale)
