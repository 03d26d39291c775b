"""Lenses, the pose between them, and the rectification that follows."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.pair import Size

log = logging.getLogger(__name__)

Matrix = NDArray[Any]  # of float64
CROSSED = "The rig's first camera is the one on the right. Give the views left first, or add --swap."


class RigError(ValueError):
    """What is wrong with a rig. Whoever knows its files adds their names."""


def numbers(values: Any, *shape: int) -> Matrix:
    """A parsed list, or list of rows, as finite numbers. Nothing deeper is expanded: YAML aliases can be huge."""
    rows = [row if isinstance(row, (list, np.ndarray)) else [row] for row in values]
    array = np.array([float(value) for row in rows[:17] for value in row[:17]])
    if not np.isfinite(array).all() or np.abs(array).max(initial=0) > 1e9:
        raise RigError("it holds a number that is not finite")
    return array.reshape(shape or -1)


def intrinsics(fx: float, fy: float, cx: float, cy: float) -> Matrix:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


@dataclass(frozen=True)
class Lens:
    matrix: Matrix
    distortion: Matrix
    fisheye: bool = False

    def __post_init__(self) -> None:
        if self.matrix[0, 0] <= 0 or self.matrix[1, 1] <= 0:
            raise RigError("a focal length is 0, so the camera was never calibrated")
        if len(self.distortion) not in ((4,) if self.fisheye else (4, 5, 8, 12, 14)):
            raise RigError(f"{len(self.distortion)} distortion coefficients do not fit its lens model")


@dataclass(frozen=True)
class RigCamera:
    lens: Lens
    rotation: Matrix  # that rectifies it
    projection: Matrix  # 3x4, of the rectified view

    def __post_init__(self) -> None:
        _check_rotation(self.rotation)
        if not (np.isfinite(self.projection).all() and self.projection[0, 0] > 0 and self.projection[1, 1] > 0):
            raise RigError("its lenses and pose give no rectified view")

    def maps(self, size: Size) -> tuple[Any, Any]:
        make = cv2.fisheye.initUndistortRectifyMap if self.lens.fisheye else cv2.initUndistortRectifyMap
        return make(self.lens.matrix, self.lens.distortion, self.rotation, self.projection[:, :3], size, cv2.CV_32FC1)


@dataclass(frozen=True)
class Rig:
    left: RigCamera
    right: RigCamera
    size: Size  # of the rectified views
    metric: bool = True  # whether the baseline is known to be in metres


def check_size(calibrated: Any, size: Size) -> None:
    width, height = numbers(calibrated, 2)
    if (width, height) != size:
        raise RigError(
            f"it was calibrated at {width:.0f}x{height:.0f} and the views are {size}. Sensor modes crop differently, "
            "so it cannot be scaled: capture at its size (and shrink with --resize), or calibrate at this one"
        )


def rectified(left: Lens, right: Lens, rotation: Matrix, shift: Matrix, size: Size, *, metric: bool = True) -> Rig:
    """From the pose X_right = rotation X_left + shift. The views are zoomed until every pixel is valid."""
    _check_rotation(rotation)
    if abs(shift[0]) <= np.abs(shift[1:]).max():
        raise RigError("its cameras are not side by side")
    if left.fisheye != right.fisheye:
        raise RigError("one lens is a fisheye and the other is not")
    if shift[0] > 0:
        log.warning(CROSSED)
        left, right, rotation, shift = right, left, rotation.T, -rotation.T @ shift
    given = (left.matrix, left.distortion, right.matrix, right.distortion, size, rotation, shift.reshape(3, 1))
    if left.fisheye:
        # OpenCV's estimate of a fisheye's new focal length fails for wide lenses, so the lens's own is kept.
        r1, r2, *_ = cv2.fisheye.stereoRectify(*given, cv2.CALIB_ZERO_DISPARITY)
        focal = min(left.matrix[1, 1], right.matrix[1, 1])
        p1 = np.c_[intrinsics(focal, focal, (size.width - 1) / 2, (size.height - 1) / 2), np.zeros(3)]
        p2 = p1.copy()
        p2[0, 3] = -focal * np.linalg.norm(shift)
    else:
        r1, r2, p1, p2, *_ = cv2.stereoRectify(*given, flags=cv2.CALIB_ZERO_DISPARITY, alpha=0)
    return Rig(RigCamera(left, np.asarray(r1), p1), RigCamera(right, np.asarray(r2), p2), size, metric)


def _check_rotation(rotation: Matrix) -> None:
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2) or np.linalg.det(rotation) < 0:
        raise RigError("its rotation matrix is not a rotation")
