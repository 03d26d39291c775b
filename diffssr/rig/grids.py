"""A rig as sampling grids, with which a network works on the sensor's own pixels and its result is rectified."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from diffssr.core.pair import Floats, Size, StereoPair
from diffssr.rig.geometry import Eye, Geometry, Matrix, intrinsics, scaling

SUPPORT = 2  # raw pixels that bicubic sampling reads around a point
MULTIPLE = 8  # a network would pad to it, and real pixels serve better
NEWTON_STEPS = 3
LATTICE = 65  # a lens's map is smooth, so this many points a side find its extent


class Grids(NamedTuple):
    """Named as a graph's inputs are."""

    rectify_grid: Floats
    restore_grid: Floats
    output_grid: Floats


def raw_geometry(rig: Any, raw: Size) -> Any:  # TRANSITION
    return getattr(rig, "rig", rig).plan(raw).warp


def shrunk(geometry: Geometry, scale: int) -> Geometry:
    """For raw views that were shrunk by `scale`. Its rectified views are as much smaller, less any odd pixels."""
    size = Size(*(max(side // scale, 1) for side in geometry.size))
    whole = geometry.cropped(0, 0, size.width * scale, size.height * scale)
    return seen_through(whole.scaled(size), [scaling(1 / scale, 1 / scale)] * 2)


shrunk_rig = shrunk  # TRANSITION


def work_size(geometry: Geometry, raw: Size, slack: int = 0) -> Size:
    """The least size that holds both the rectified views and the part of each raw view that they come from."""
    bounds = [_bounds(camera, geometry.size, raw) for camera in geometry.cameras]
    needed = np.max([high - low for low, high in bounds], axis=0) + slack
    sides = zip(geometry.size, needed.tolist(), raw, strict=True)
    return Size(*(max(own, min(math.ceil(need / MULTIPLE) * MULTIPLE, most)) for own, need, most in sides))


@dataclass(frozen=True)
class Patch:
    """One pass of a network: a part of each raw view, and the rectified rectangle that it gives.

    Both start at the top left of a picture of `size`, and are mirrored out to fill it.
    """

    geometry: Geometry  # its lenses count from the corners
    corners: tuple[tuple[int, int], ...]  # of each eye's part, in its raw view
    seen: Size  # of those parts
    size: Size

    @classmethod
    def of(cls, geometry: Geometry, raw: Size, size: Size) -> Patch:
        """For a rig whose rectified views fit in `size`."""
        seen, corners = np.minimum(raw, size), []
        for camera in geometry.cameras:
            low, high = _bounds(camera, geometry.size, raw)
            x, y = ((low + high - seen) // 2).clip(0, raw - seen).tolist()
            corners.append((x, y))
        moved = seen_through(geometry, [intrinsics(1, 1, -x, -y) for x, y in corners])
        return cls(moved, tuple(corners), Size(*seen.tolist()), size)

    def cut(self, pair: StereoPair, scale: int = 1) -> StereoPair:
        """The network's input from a raw pair, or the same from a pair that is `scale` times as large."""
        views = []
        for view, (x, y) in zip(pair.views, self.corners, strict=True):
            part = view[y * scale : (y + self.seen.height) * scale, x * scale : (x + self.seen.width) * scale]
            views.append(mirrored(part, self.size, scale))
        return StereoPair(*views)

    def places(self, scale: int) -> list[Floats]:
        """For each eye, the (x, y) in the upscaled input of each upscaled rectified pixel."""
        geometry = self.geometry.scaled(Size(self.geometry.size.width * scale, self.geometry.size.height * scale))
        last = np.array(self.seen, np.float32) * scale - 1
        cameras = seen_through(geometry, [scaling(scale, scale)] * 2).cameras
        return [_places(camera, geometry.size).clip(0, last) for camera in cameras]

    def grids(self, scale: int) -> Grids:
        bordered = self.geometry.cropped(-1, -1, self.geometry.size.width + 2, self.geometry.size.height + 2)
        last = np.array(self.geometry.size, np.float32) - 1
        restore = [(_inverse(_places(c, bordered.size), self.seen) - 1).clip(0, last) for c in bordered.cameras]
        return Grids(self._grid(self.places(1), 1), self._grid(restore, 1), self._grid(self.places(scale), scale))

    def _grid(self, places: list[Floats], scale: int) -> Floats:
        sides = np.array(self.size, np.float32) * scale
        return np.stack([mirrored((2 * eye + 1) / sides - 1, self.size, scale) for eye in places])


def remapped(pair: StereoPair, places: list[Floats], interpolation: int = cv2.INTER_CUBIC) -> StereoPair:
    """What a graph does with its output grid, on the CPU."""
    views = zip(pair.views, places, strict=True)
    border = cv2.BORDER_REPLICATE
    return StereoPair(*(cv2.remap(view, at, None, interpolation, borderMode=border) for view, at in views))  # type: ignore[arg-type]


def seen_through(geometry: Geometry, changes: list[Matrix]) -> Geometry:
    """The rig of raw views whose pixel coordinates were changed, each eye's by a 3x3 matrix."""
    left, right = (
        replace(camera, lens=replace(camera.lens, matrix=change @ camera.lens.matrix))
        for camera, change in zip(geometry.cameras, changes, strict=True)
    )
    return replace(geometry, left=left, right=right)


def _places(camera: Eye, size: Size) -> Floats:
    """[H, W, 2]. A rational lens can have a pole."""
    return np.nan_to_num(cv2.merge(camera.maps(size)), copy=False, nan=-1, posinf=1e6, neginf=-1e6)


def _bounds(camera: Eye, size: Size, raw: Size) -> tuple[Matrix, Matrix]:
    """The corners of the raw pixels that a rectified view reads."""
    spread = np.diag([*((LATTICE - 1) / max(side - 1, 1) for side in size), 1])
    lattice = replace(camera, projection=spread @ camera.projection)
    maps = [np.nan_to_num(axis, copy=False) for axis in lattice.maps(Size(LATTICE, LATTICE))]
    low, high = (np.array([pick(axis) for axis in maps]).clip(0, np.array(raw) - 1) for pick in (np.min, np.max))
    return np.maximum(low.astype(int) - SUPPORT, 0), np.minimum(high.astype(int) + SUPPORT + 2, raw)


def mirrored(image: Matrix, size: Size, scale: int = 1) -> Matrix:
    """Padded below and to the right, out to `scale` times `size`."""
    below, beside = size.height * scale - image.shape[0], size.width * scale - image.shape[1]
    padding = ((0, below), (0, beside), (0, 0))[: image.ndim]
    return np.pad(image, padding, "symmetric") if below or beside else image


def _inverse(places: Floats, raw: Size) -> Floats:
    """For each raw pixel, where `places` points at it; or for one that it misses, a place on the nearby border.

    The map itself is inverted, so every lens model is served. OpenCV's iteration diverges on wide ones.
    """
    height, width, _ = places.shape
    x, y = np.moveaxis(np.rint(places.clip(-1, max(raw))).astype(np.int32), -1, 0)
    inside = (x >= 0) & (x < raw.width) & (y >= 0) & (y < raw.height)
    if not inside.any():
        return np.zeros((raw.height, raw.width, 2), np.float32)
    source = np.full(raw[::-1], -1, np.int32)
    source[y[inside], x[inside]] = np.flatnonzero(inside)
    # Each raw pixel starts from the nearest one that a rectified pixel fell on.
    holes = (source < 0).astype(np.uint8)
    _, nearest = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    start = source[source >= 0][nearest.astype(int) - 1]
    (b, d), (a, c) = (slope.reshape(-1, 2).T[:, start] for slope in np.gradient(places, axis=(0, 1)))
    determinant = np.where(np.abs(area := a * d - b * c) > 1e-6, area, np.float32(np.inf))
    u, v = (start % width).astype(np.float32), (start // width).astype(np.float32)
    own_x, own_y = np.arange(raw.width, dtype=np.float32), np.arange(raw.height, dtype=np.float32)[:, None]
    for _ in range(NEWTON_STEPS):
        at = cv2.remap(places, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        dx, dy = own_x - at[..., 0], own_y - at[..., 1]
        u = (u + (d * dx - b * dy) / determinant).clip(0, width - 1)
        v = (v + (a * dy - c * dx) / determinant).clip(0, height - 1)
    return np.stack([u, v], -1)
