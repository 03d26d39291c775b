"""Raw pairs to rectified, upscaled ones. The network comes first: resampling destroys the aliasing that it needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from diffssr.core.pair import StereoPair
from diffssr.core.runner import Runner, started
from diffssr.rig.grids import Patch, remapped
from diffssr.rig.plan import Tiling, Warp
from diffssr.rig.tiles import joined

KEPT_BYTES = 3 * 10**8  # of all the tiles' grids. Past it they are made again for each pair


class RectifyingRunner(Runner):
    """For raw views of one size. An `inner` that takes grids rectifies by itself; after any other, OpenCV does."""

    def __init__(self, inner: Any, warp: Warp, tiling: Tiling, *, grids: bool) -> None:
        self.scale, self.size, self.backend = inner.scale, warp.seen, inner.backend
        self._inner, self._warp, self._takes_grids = inner, warp, grids
        self.tiles, self._patches = tiling.tiles, tiling.patches
        each = 16 * math.prod(tiling.work) * (2 + self.scale**2)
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
        wait = started(self._inner, patch.cut(pair))

        def finish() -> StereoPair:
            if not self._takes_grids:
                return remapped(wait(), sampling)
            part = wait().crop(0, 0, *(side * self.scale for side in patch.geometry.size))
            return part.map(np.ascontiguousarray)

        return finish

    def start(self, pair: StereoPair) -> Callable[[], StereoPair]:
        if len(self.tiles) == 1:
            return self._begin(0, pair)
        parts = ((tile, self._begin(i, pair)()) for i, tile in enumerate(self.tiles))
        whole = joined(parts, self._warp.geometry.size, self.scale)
        return lambda: whole

    def __call__(self, pair: StereoPair) -> StereoPair:
        return self.start(pair)()
