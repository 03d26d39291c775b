"""Raw pairs to rectified, upscaled ones. The network comes first: resampling destroys the aliasing that it needs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from diffssr.core.pair import Size, StereoPair
from diffssr.core.runner import Runner
from diffssr.rig.geometry import Rig
from diffssr.rig.grids import Patch, remapped, work_size
from diffssr.runtime.tiling import Tile, even_tile, tile_size, tiles

KEPT_BYTES = 3 * 10**8  # of all the tiles' grids. Past it they are made again for each pair


class Tiling(NamedTuple):
    tile: Size  # of the rectified views
    work: Size  # what the network is given: it holds a tile, and the raw pixels of any tile


def tiling(rig: Rig, raw: Size, largest: Size, max_disparity: int, *, fixed: bool) -> Tiling:
    """The fewest tiles for a network whose size is `largest`, or that takes any size up to its width and area."""
    limit = largest if fixed else tile_size(rig.size, largest, max_disparity)
    for attempt in itertools.count():
        tile = Size(even_tile(rig.size.width, limit.width, max_disparity), even_tile(rig.size.height, limit.height, 0))
        needs = [work_size(_part(rig, place, tile), raw) for place in tiles(rig.size, tile, max_disparity)]
        need = Size(*map(max, zip(*needs, strict=True)))
        width = min(need.width, largest.width)
        allowed = largest if fixed else Size(width, math.prod(largest) // width)
        shares = [min(most / side, 1) for most, side in zip(allowed, need, strict=True)]
        if min(shares) == 1 or tile == (1, 1):
            break
        if attempt > 2:  # a turned or bent row is as tall as it is long, so the other side must give too
            shares = [min(*shares, 0.9)] * 2
        limit = Size(*(max(int(side * share), 1) for side, share in zip(tile, shares, strict=True)))
    return Tiling(tile, largest if fixed else need)


def _part(rig: Rig, place: Tile, tile: Size) -> Rig:
    width, height = min(tile.width, rig.size.width - place.x), min(tile.height, rig.size.height - place.y)
    return rig.cropped(place.x, place.y, width, height)


class RectifyingRunner(Runner):
    """For raw views of one size. An `inner` that takes grids rectifies by itself; after any other, OpenCV does."""

    def __init__(self, inner: Any, rig: Rig, raw: Size, plan: Tiling, max_disparity: int, *, grids: bool) -> None:
        self.scale, self.size, self.backend = inner.scale, raw, inner.backend
        self._inner, self._rectified, self._takes_grids = inner, rig.size, grids
        self.tiles = tiles(rig.size, plan.tile, max_disparity)
        self._patches = [Patch.of(_part(rig, place, plan.tile), raw, plan.work) for place in self.tiles]
        each = 16 * math.prod(plan.work) * (2 + self.scale**2)
        self._kept = [self._sampling(patch) for patch in self._patches[: max(KEPT_BYTES // each, 1)]]
        self._bound: int | None = None
        self._bind(0)

    def _sampling(self, patch: Patch) -> Any:
        return patch.grids(self.scale)._asdict() if self._takes_grids else patch.places(self.scale)

    def _bind(self, i: int) -> Any:
        sampling = self._kept[i] if i < len(self._kept) else self._sampling(self._patches[i])
        if self._takes_grids and self._bound != i:
            self._inner.bind(sampling)
            self._bound = i
        return sampling

    def _begin(self, i: int, pair: StereoPair) -> Callable[[], StereoPair]:
        sampling, patch = self._bind(i), self._patches[i]
        wait = self._inner.start(patch.cut(pair))

        def finish() -> StereoPair:
            if not self._takes_grids:
                return remapped(wait(), sampling)
            part = wait().crop(0, 0, *(side * self.scale for side in patch.rig.size))
            return StereoPair(np.ascontiguousarray(part.left), np.ascontiguousarray(part.right))

        return finish

    def start(self, pair: StereoPair) -> Callable[[], StereoPair]:
        if len(self.tiles) == 1:
            return self._begin(0, pair)
        width, height = (side * self.scale for side in self._rectified)
        output = np.empty((2, height, width, 3), np.uint8)
        for i, tile in enumerate(self.tiles):
            tile.paste(self._begin(i, pair)(), output, self.scale)
        return lambda: StereoPair(*output)

    def __call__(self, pair: StereoPair) -> StereoPair:
        return self.start(pair)()
