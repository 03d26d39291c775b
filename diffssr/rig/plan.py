"""`Plan`: what a rig does to raw views of one size. It gives their pixels, projections, tiles and grids."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.rig.framing import Roi
from diffssr.rig.geometry import Geometry, Matrix, reprojection, scaling
from diffssr.rig.grids import Patch, seen_through, work_size
from diffssr.rig.tiles import Tile, even_tile, tile_size, tiles

# A region's work is sized at this many positions along each axis, with slack in pixels for those between them.
POSITIONS, SLACK = 5, 2


class Warp(NamedTuple):
    """How the framed views come from raw views that were first shrunk to `seen`."""

    geometry: Geometry
    seen: Size


class Tiling(NamedTuple):
    """The passes of a network over raw views. Each patch gives its tile of the framed views."""

    work: Size  # of the network's input
    tiles: list[Tile]
    patches: list[Patch]


@dataclass(frozen=True, eq=False)
class Plan:
    """Made by `Rig.plan`. The framed views are the raw ones rectified, then cropped, then resized."""

    raw: Size
    whole: Geometry | None  # of the rectified views before the crop, or None without cameras
    roi: Roi | None
    resize: Size | None

    def __post_init__(self) -> None:
        roi, size = self.roi, self._rectified_size
        if roi and (roi.x + roi.width > size.width or roi.y + roi.height > size.height):
            raise DiffssrError(f"The region {roi} reaches outside the {size} views. Give an X,Y,W,H inside them.")

    @property
    def size(self) -> Size:
        """Of the framed views."""
        return self.resize or self._cropped_size

    @cached_property
    def geometry(self) -> Geometry | None:
        """Of the framed views."""
        return self._cropped and self._cropped.scaled(self.size)

    def apply(self, pair: StereoPair, interpolation: int = cv2.INTER_LINEAR) -> StereoPair:
        """The framed views of a raw pair."""
        if self._maps:
            views = zip(pair.views, self._maps, strict=True)
            pair = StereoPair(*(_remapped(view, maps, interpolation) for view, maps in views))
        elif self.roi:
            pair = pair.crop(*self.roi)
        return resized(pair, self.size)

    def projections(self, size: Size) -> tuple[Matrix, Matrix] | None:
        """Each eye's P in metres, for framed views that were scaled to `size`. None if the baseline is unknown."""
        if (geometry := self._metric()) is None:
            return None
        by = scaling(size.width / self.size.width, size.height / self.size.height)
        return by @ geometry.left.projection, by @ geometry.right.projection

    def Q(self, size: Size) -> Matrix | None:
        projections = self.projections(size)
        return None if projections is None else reprojection(*projections)

    @property
    def baseline(self) -> float | None:
        geometry = self._metric()
        return geometry.baseline if geometry else None

    @property
    def rotations(self) -> tuple[Matrix, Matrix] | None:
        return self.whole.rotations if self.whole else None

    @cached_property
    def warp(self) -> Warp | None:
        """None if the views need at most a crop and a resize.

        A resize that shrinks the result shrinks the raw views as much, since it is asked for to save work.
        """
        if self.geometry is None or not self.geometry.warps:
            return None
        sides = zip(self.raw, self.size, self._cropped_size, strict=True)
        seen = Size(*(max(round(side * min(new / old, 1)), 1) for side, new, old in sides))
        shrinking = scaling(seen.width / self.raw.width, seen.height / self.raw.height)
        return Warp(seen_through(self.geometry, [shrinking] * 2), seen)

    @cached_property
    def work(self) -> Size:
        """The size of a network that gives the framed views in one pass, wherever the region is moved."""
        if self.warp is None:
            return self.size
        if self.roi is None:
            return work_size(*self.warp)
        spare = np.subtract(self._rectified_size, self._cropped_size)
        columns, rows = np.linspace(0, spare, POSITIONS, dtype=int).T.tolist()
        moved = [replace(self, roi=self.roi._replace(x=x, y=y)).warp for x in set(columns) for y in set(rows)]
        return _enclosing([work_size(*warp, slack=SLACK) for warp in moved if warp])

    def is_moved(self, other: Plan) -> bool:
        """Whether both plans warp a region of one size, so that one network serves both."""
        return bool(self.roi and self.warp and other.warp and (self.raw, self.size) == (other.raw, other.size))

    def tiling(self, largest: Size, max_disparity: int, *, fixed: bool) -> Tiling:
        """The fewest passes over views that warp.

        The network's size is `largest` if it is `fixed`. Otherwise it takes any size up to that width and area.
        """
        assert self.warp
        if not fixed and self.work.width <= largest.width and math.prod(self.work) <= math.prod(largest):
            largest, fixed = self.work, True
        tile, need = _fitting_tile(self.warp, largest, max_disparity, fixed=fixed)
        work = largest if fixed else need
        places = tiles(self.size, tile, max_disparity)
        parts = [_part(self.warp.geometry, place, tile) for place in places]
        return Tiling(work, places, [Patch.of(part, self.warp.seen, work) for part in parts])

    @property
    def _rectified_size(self) -> Size:
        return self.whole.size if self.whole else self.raw

    @property
    def _cropped_size(self) -> Size:
        return Size(self.roi.width, self.roi.height) if self.roi else self._rectified_size

    @cached_property
    def _cropped(self) -> Geometry | None:
        return self.whole.cropped(*self.roi) if self.whole and self.roi else self.whole

    @cached_property
    def _maps(self) -> list[tuple[Any, Any]]:
        geometry = self._cropped
        return [camera.maps(geometry.size) for camera in geometry.cameras] if geometry and geometry.warps else []

    def _metric(self) -> Geometry | None:
        geometry = self.geometry
        if geometry and geometry.remark:
            geometry.remark.tell()  # the unit matters only to those who ask for the geometry
        return geometry if geometry and geometry.metric else None


def resized(pair: StereoPair, size: Size) -> StereoPair:
    if pair.size == size:
        return pair
    return pair.map(lambda view: cv2.resize(view, size, interpolation=cv2.INTER_AREA))


def _fitting_tile(warp: Warp, largest: Size, max_disparity: int, *, fixed: bool) -> tuple[Size, Size]:
    """The largest tile whose raw pixels the network can take, and the size that they need."""
    size = warp.geometry.size
    limit = largest if fixed else tile_size(size, largest, max_disparity)
    for attempt in itertools.count():
        tile = Size(even_tile(size.width, limit.width, max_disparity), even_tile(size.height, limit.height, 0))
        parts = [_part(warp.geometry, place, tile) for place in tiles(size, tile, max_disparity)]
        need = _enclosing([work_size(part, warp.seen) for part in parts])
        width = min(need.width, largest.width)
        allowed = largest if fixed else Size(width, math.prod(largest) // width)
        shares = [min(most / side, 1) for most, side in zip(allowed, need, strict=True)]
        if min(shares) == 1 or tile == (1, 1):
            break
        if attempt > 2:  # a turned or bent row grows taller with its length, so both sides must shrink
            shares = [min(*shares, 0.9)] * 2
        limit = Size(*(max(int(side * share), 1) for side, share in zip(tile, shares, strict=True)))
    return tile, need


def _part(geometry: Geometry, place: Tile, tile: Size) -> Geometry:
    width = min(tile.width, geometry.size.width - place.x)
    height = min(tile.height, geometry.size.height - place.y)
    return geometry.cropped(place.x, place.y, width, height)


def _enclosing(sizes: list[Size]) -> Size:
    return Size(*map(max, zip(*sizes, strict=True)))


def _remapped(view: Pixels, maps: tuple[Any, Any], interpolation: int) -> Pixels:
    if view.ndim == 2:
        return np.asarray(cv2.remap(view, *maps, interpolation, borderMode=cv2.BORDER_REPLICATE), np.uint8)
    # OpenCV remaps four channels up to twice as fast as three, conversions included.
    wide = cv2.remap(cv2.cvtColor(view, cv2.COLOR_RGB2RGBA), *maps, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.cvtColor(wide, cv2.COLOR_RGBA2RGB), np.uint8)
