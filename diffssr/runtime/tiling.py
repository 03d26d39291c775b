"""Any picture through a runner of one size: small ones are padded, large ones tiled."""

from __future__ import annotations

from collections.abc import Callable

from diffssr.core.pair import Size, StereoPair
from diffssr.core.runner import Runner, started
from diffssr.rig.grids import mirrored
from diffssr.rig.tiles import MAX_DISPARITY as MAX_DISPARITY
from diffssr.rig.tiles import Tile, joined, tile_size, tiles


class TiledRunner(Runner):
    """Wraps a runner of a fixed size, or one of any size that should never get more pixels than `largest` has."""

    def __init__(self, inner: Runner, max_disparity: int = MAX_DISPARITY, largest: Size | None = None) -> None:
        self.inner, self._max_disparity, self._largest = inner, max_disparity, largest
        self.scale, self.size, self.backend = inner.scale, None, inner.backend

    def tile_for(self, size: Size) -> Size:
        return self.inner.size or (tile_size(size, self._largest, self._max_disparity) if self._largest else size)

    def __call__(self, pair: StereoPair) -> StereoPair:
        size = self.tile_for(pair.size)
        if size == pair.size:
            return self.inner(pair)

        def upscaled(tile: Tile) -> StereoPair:
            return self.inner(pair.crop(tile.x, tile.y, *size).map(lambda view: mirrored(view, size)))

        parts = ((tile, upscaled(tile)) for tile in tiles(pair.size, size, self._max_disparity))
        return joined(parts, pair.size, self.scale)

    def start(self, pair: StereoPair) -> Callable[[], StereoPair]:
        return started(self.inner, pair) if self.tile_for(pair.size) == pair.size else super().start(pair)

    def close(self) -> None:
        self.inner.close()
