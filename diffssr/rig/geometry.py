"""Lenses, the pose between them, and the rectification that follows."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.pair import Size

log = logging.getLogger(__name__)

Matrix = NDArray[Any]  # of float64
# Of a rectified view's focal length to its lens's. OpenCV's estimate leaves this range when it fails.
ZOOMS = (0.6, 1.25)
MIN_FOCAL = 1e-3
MAX_STATED_ZOOM = 2  # a file's own rectification is kept up to here


class RigError(ValueError):
    """What is wrong with a rig. Whoever knows its files adds their names."""

    file: int | None = None  # which of the files is at fault, if only one is


@contextmanager
def in_file(file: int | None) -> Iterator[None]:
    """Blame this file for a RigError that has no file yet."""
    try:
        yield
    except RigError as error:
        if error.file is None:
            error.file = file
        raise


def intrinsics(fx: float, fy: float, cx: float, cy: float) -> Matrix:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


@dataclass(frozen=True)
class Lens:
    matrix: Matrix
    distortion: Matrix
    fisheye: bool = False

    def __post_init__(self) -> None:
        if self.matrix.diagonal().min() <= MIN_FOCAL:
            raise RigError("a focal length is 0, so the camera was never calibrated")
        if len(self.distortion) not in ((4,) if self.fisheye else (4, 5, 8, 12, 14)):
            raise RigError(f"{len(self.distortion)} distortion coefficients do not fit its lens model")


@dataclass(frozen=True)
class Eye:
    lens: Lens
    rotation: Matrix  # that rectifies the views that we are given
    projection: Matrix  # 3x4, of the rectified view
    turned: Matrix | None = None  # the rotation that rectified them before they reached us

    def __post_init__(self) -> None:
        check_rotation(self.rotation)
        if self.turned is not None:
            check_rotation(self.turned)
        if not (np.isfinite(self.projection).all() and self.projection[[0, 1, 2], [0, 1, 2]].min() > MIN_FOCAL):
            raise RigError("its lenses and pose give no rectified view")

    @classmethod
    def already_rectified(cls, projection: Matrix, turned: Matrix | None = None) -> Eye:
        return cls(Lens(projection[:, :3].copy(), np.zeros(5)), np.eye(3), projection, turned)

    def maps(self, size: Size) -> tuple[Any, Any]:
        """For each pixel of a rectified view of `size`, its x and y in the raw view."""
        make = cv2.fisheye.initUndistortRectifyMap if self.lens.fisheye else cv2.initUndistortRectifyMap
        return make(self.lens.matrix, self.lens.distortion, self.rotation, self.projection[:, :3], size, cv2.CV_32FC1)

    def warps(self) -> bool:
        same = np.allclose(self.rotation, np.eye(3)) and np.allclose(self.lens.matrix, self.projection[:, :3])
        return bool(self.lens.fisheye or self.lens.distortion.any() or not same)


@dataclass
class Remark:
    """What was assumed about the baseline's unit. It is logged once."""

    level: int
    text: str
    told: bool = field(default=False, repr=False)

    def tell(self) -> None:
        if not self.told:
            self.told = True
            log.log(self.level, "%s To set it, give --baseline in mm.", self.text)


@dataclass(frozen=True)
class Geometry:
    """Two cameras, for raw views of one size."""

    left: Eye
    right: Eye
    size: Size  # of the rectified views
    metric: bool = True  # whether the baseline is known to be in metres
    warps: bool = True  # False if the views come rectified, so that at most a crop and a resize are left
    remark: Remark | None = None

    @property
    def baseline(self) -> float:
        return float(-self.right.projection[0, 3] / self.right.projection[0, 0])

    @property
    def rotations(self) -> tuple[Matrix, Matrix]:
        """For each eye, X_rectified = R X_camera."""
        left, right = (camera.rotation if camera.turned is None else camera.turned for camera in self.cameras)
        return left.copy(), right.copy()

    @property
    def cameras(self) -> tuple[Eye, Eye]:
        return self.left, self.right

    def with_baseline(self, metres: float) -> Geometry:
        projection = self.right.projection.copy()
        projection[0, 3] = -projection[0, 0] * metres
        return replace(self, right=replace(self.right, projection=projection), metric=True, remark=None)

    def cropped(self, x: int, y: int, width: int, height: int) -> Geometry:
        return self._moved(intrinsics(1, 1, -x, -y), Size(width, height))

    def scaled(self, size: Size) -> Geometry:
        return self._moved(scaling(size.width / self.size.width, size.height / self.size.height), size)

    def _moved(self, by: Matrix, size: Size) -> Geometry:
        left, right = (replace(camera, projection=by @ camera.projection) for camera in self.cameras)
        return replace(self, left=left, right=right, size=size)


def scaling(x: float, y: float) -> Matrix:
    """Scaling keeps pixel edges in place, and pixel centres are what the matrices count."""
    return intrinsics(x, y, (x - 1) / 2, (y - 1) / 2)


def reprojection(left: Matrix, right: Matrix) -> Matrix:
    """OpenCV's Q from two projections: it takes (x, y, disparity, 1) to a point in the rectified left view's frame."""
    (fx, _, cx, _), (_, fy, cy, _), _ = left
    inverse = -right[0, 0] / right[0, 3]
    return np.array(
        [[1, 0, 0, -cx], [0, fx / fy, 0, -cy * fx / fy], [0, 0, 0, fx], [0, 0, inverse, (right[0, 2] - cx) * inverse]]
    )


def from_pose(left: Lens, right: Lens, rotation: Matrix, shift: Matrix, size: Size) -> Geometry:
    """From X_right = rotation X_left + shift. The views are zoomed, within limits, until every pixel is valid."""
    check_rotation(rotation)
    if abs(shift[0]) <= np.abs(shift[1:]).max():
        raise RigError("its cameras are not side by side")
    if np.trace(rotation) < 1:
        raise RigError("its cameras face over 90 degrees apart")
    if left.fisheye != right.fisheye:
        raise RigError("one lens is a fisheye and the other is not")
    if shift[0] > 0:
        log.info("The rig's first camera stands on the right, so it serves for the right view.")
        left, right, rotation, shift = right, left, rotation.T, -rotation.T @ shift
    given = (left.matrix, left.distortion, right.matrix, right.distortion, size, rotation, shift.reshape(3, 1))
    view = _own_view(left, right)
    if left.fisheye:
        r1, r2, *_ = cv2.fisheye.stereoRectify(*given, cv2.CALIB_ZERO_DISPARITY)
    else:
        r1, r2, estimate, *_ = cv2.stereoRectify(*given, flags=cv2.CALIB_ZERO_DISPARITY, alpha=0)
        # OpenCV undistorts the border, where a fitted polynomial may have no inverse. For a fisheye it often has none.
        centred = np.abs((estimate[:2, 2] - view[:2, 2]) / size).max() < 0.2
        if centred and ZOOMS[0] < estimate[0, 0] / view[0, 0] < ZOOMS[1]:
            view = np.asarray(estimate)
    geometry = Geometry(Eye(left, np.asarray(r1), view), Eye(right, np.asarray(r2), view), size)
    return _finished(geometry, float(np.linalg.norm(shift)))


def from_projections(left: Eye, right: Eye, size: Size) -> Geometry:
    """From cameras that state their own rectification. Their offsets may count from any point on the baseline."""
    offsets = [camera.projection[0, 3] / camera.projection[0, 0] for camera in (left, right)]
    if offsets[0] < offsets[1] <= 0:  # the right camera was given first
        left, right, offsets = right, left, offsets[::-1]
    elif offsets[0] < offsets[1]:
        log.warning(
            "The right camera's Tx, P[0, 3], is positive, and should be -fx * baseline. Reading it as a slip of the "
            "sign. If that camera really stands on the left, give it first."
        )
    views = [np.c_[camera.projection[:, :3], np.zeros(3)] for camera in (left, right)]
    own = _own_view(left.lens, right.lens)
    if (zoom := views[0][0, 0] / own[0, 0]) > MAX_STATED_ZOOM:
        log.warning("The rig's rectification zooms in %.1f times. Keeping the lens's field of view instead.", zoom)
        views = [own, own]
    geometry = Geometry(replace(left, projection=views[0]), replace(right, projection=views[1]), size)
    return _finished(geometry, abs(offsets[0] - offsets[1]))


def _finished(geometry: Geometry, baseline: float) -> Geometry:
    return replace(geometry.with_baseline(baseline), warps=any(camera.warps() for camera in geometry.cameras))


def _own_view(left: Lens, right: Lens) -> Matrix:
    """The projection that keeps the lenses' focal length and centre."""
    focal, centre = min(left.matrix[1, 1], right.matrix[1, 1]), (left.matrix[:2, 2] + right.matrix[:2, 2]) / 2
    return np.c_[intrinsics(focal, focal, *centre), np.zeros(3)]


def check_rotation(rotation: Matrix) -> None:
    if not np.abs(rotation @ rotation.T - np.eye(3)).max() <= 1e-2 or np.linalg.det(rotation) < 0:
        raise RigError("its rotation matrix is not a rotation")
