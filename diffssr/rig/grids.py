"""A rig as sampling grids, with which a network works on the sensor's own pixels and its result is rectified."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from diffssr.core.pair import Floats, Size, StereoPair
from diffssr.rig.geometry import Eye, Geometry, Matrix, intrinsics, scaling

SUPPORT = 2  # raw pixels that bicubic sampling reads around a point
MULTIPLE = 8  # a network would pad to it, and real pixels serve better
NEWTON_STEPS = 3
MAX_STEP = 8
RIM = 2  # knots beyond each edge, so that the edge is interpolated too
BOUND_POINTS = 65  # a lens's map is smooth, so this many points a side find its extent


class Grids(NamedTuple):
    """Named as a graph's inputs are."""

    rectify_grid: Floats
    restore_grid: Floats
    output_grid: Floats


def shrunk(geometry: Geometry, scale: int) -> Geometry:
    """For raw views that were shrunk by `scale`. Its rectified views are as much smaller, less any odd pixels."""
    size = Size(*(max(side // scale, 1) for side in geometry.size))
    whole = geometry.cropped(0, 0, size.width * scale, size.height * scale)
    return seen_through(whole.scaled(size), [scaling(1 / scale, 1 / scale)] * 2)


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
        size, step = self.geometry.size, self._step
        upscaled = Size(size.width * scale, size.height * scale)
        knots = [(_knots(eye, size, step) + 0.5) * scale - 0.5 for eye in self.geometry.cameras]
        last = np.array(self.seen) * scale - 1
        return [np.ascontiguousarray(_filled_in(eye, step * scale, upscaled, 0 * last, last)) for eye in knots]

    def grids(self, scale: int) -> Grids:
        rectified, step = self.geometry.size, self._step
        knots = [_knots(eye, rectified, step) for eye in self.geometry.cameras]
        # The inverse is found between the two lattices, and then counted in pixels again.
        raw_knots = _lattice_size(self.seen, step)
        inverse = [(_inverse((eye + 0.5) / step - 0.5 + RIM, raw_knots) - RIM + 0.5) * step - 0.5 for eye in knots]
        return Grids(
            self._grid(knots, rectified, self.seen, 1),
            self._grid(inverse, self.seen, rectified, 1),
            self._grid(knots, rectified, self.seen, scale),
        )

    @property
    def _step(self) -> int:
        """Pixels between the knots. A lens bends by about 1 / focal length, so the error stays near 0.01 px."""
        focal = min(min(eye.lens.matrix[0, 0], eye.projection[0, 0]) for eye in self.geometry.cameras)
        return min(max(int(math.sqrt(focal) / 5), 1), MAX_STEP)

    def _grid(self, knots: list[Matrix], size: Size, source: Size, scale: int) -> Floats:
        """For a picture of `size` that samples one of `source`, both upscaled by `scale`. It runs from -1 to 1."""
        sides = np.array(self.size, np.float32)
        low, high = 1 / scale / sides - 1, (2 * np.array(source) - 1 / scale) / sides - 1
        width, height = (side * scale for side in size)
        grid = np.empty((2, self.size.height * scale, self.size.width * scale, 2), np.float32)
        for padded, eye in zip(grid, knots, strict=True):
            part = _filled_in((2 * eye + 1) / sides - 1, self._step * scale, Size(width, height), low, high)
            cv2.copyMakeBorder(part, 0, len(padded) - height, 0, padded.shape[1] - width, cv2.BORDER_REFLECT, padded)
        return grid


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


def _lattice_size(size: Size, step: int) -> Size:
    return Size(*(math.ceil(side / step) + 2 * RIM for side in size))


def _knots(camera: Eye, size: Size, step: int) -> Floats:
    """[rows, columns, 2]: the raw (x, y) at the centre of each square of `step` rectified pixels, and on a rim."""
    to_lattice = intrinsics(1, 1, RIM, RIM) @ scaling(1 / step, 1 / step)
    maps = replace(camera, projection=to_lattice @ camera.projection).maps(_lattice_size(size, step))
    return np.nan_to_num(cv2.merge(maps), copy=False, nan=-1).clip(-1e6, 1e6)  # a rational lens can have a pole


def _filled_in(knots: Matrix, step: int, size: Size, low: Matrix, high: Matrix) -> Floats:
    """A value for each pixel of `size`, from `low` to `high`. Interpolating costs far less than the lens model."""
    fine: Matrix = cv2.resize(knots, None, fx=step, fy=step)
    part: Floats = fine[RIM * step :, RIM * step :][: size.height, : size.width]
    for axis in (0, 1):
        if knots[..., axis].min() < low[axis] or knots[..., axis].max() > high[axis]:
            np.clip(part[..., axis], float(low[axis]), float(high[axis]), out=part[..., axis])
    return part


def _bounds(camera: Eye, size: Size, raw: Size) -> tuple[Matrix, Matrix]:
    """The corners of the raw pixels that a rectified view reads."""
    spread = np.diag([*((BOUND_POINTS - 1) / max(side - 1, 1) for side in size), 1])
    lattice = replace(camera, projection=spread @ camera.projection)
    maps = [np.nan_to_num(axis, copy=False) for axis in lattice.maps(Size(BOUND_POINTS, BOUND_POINTS))]
    low, high = (np.array([pick(axis) for axis in maps]).clip(0, np.array(raw) - 1) for pick in (np.min, np.max))
    return np.maximum(low.astype(int) - SUPPORT, 0), np.minimum(high.astype(int) + SUPPORT + 2, raw)


def mirrored(image: Matrix, size: Size, scale: int = 1) -> Matrix:
    """Padded below and to the right, out to `scale` times `size`."""
    below, beside = size.height * scale - image.shape[0], size.width * scale - image.shape[1]
    padding = ((0, below), (0, beside), (0, 0))[: image.ndim]
    return np.pad(image, padding, "symmetric") if below or beside else image


def _inverse(places: Matrix, raw: Size) -> Floats:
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
        u, v = np.rint(32 * u) / 32, np.rint(32 * v) / 32  # OpenCV samples at 32nds of a pixel
        at = cv2.remap(places, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        dx, dy = own_x - at[..., 0], own_y - at[..., 1]
        u = (u + (d * dx - b * dy) / determinant).clip(0, width - 1)
        v = (v + (a * dy - c * dx) / determinant).clip(0, height - 1)
    return np.stack([u, v], -1)
