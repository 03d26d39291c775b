"""`Rectifier`: the public face of a `Rig`, which answers for the last pair. Our own code passes the `Rig`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
from numpy.typing import ArrayLike

from diffssr.core.files import PathLike
from diffssr.core.pair import Size, StereoPair
from diffssr.rig.framing import RoiLike, SizeLike
from diffssr.rig.geometry import Matrix
from diffssr.rig.plan import Plan
from diffssr.rig.rig import Rig


class Rectifier:
    """Call it with a raw pair to get that pair rectified, then cropped, then resized.

    Its geometry (`projections`, `Q`, `baseline`, `rotations`) is that of the last pair's size. It is None before
    the first pair, and without a rig.

    Args:
        files: A rig file, or two where each camera has its own, left first. With none, nothing is rectified.
            `FILE:A,B` chooses two of a file's cameras.
        baseline_mm: The distance between the cameras, in place of the rig's. Needed if its unit is unclear.
        roi: The part of the rectified views to keep, as `"X,Y,W,H"` or a tuple.
        resize: The size to scale that part to, as `"WxH"` or a tuple.
    """

    def __init__(
        self,
        files: RigFiles = (),
        *,
        baseline_mm: float | None = None,
        roi: RoiLike | None = None,
        resize: SizeLike | None = None,
    ) -> None:
        self.rig = Rig.of(files, baseline_mm=baseline_mm).framed(roi, resize)

    @classmethod
    def from_matrices(
        cls,
        K1: ArrayLike,
        D1: ArrayLike,
        K2: ArrayLike,
        D2: ArrayLike,
        R: ArrayLike,
        T: ArrayLike,
        *,
        size: SizeLike | None = None,
        fisheye: bool = False,
    ) -> Rectifier:
        """From the results of `cv2.stereoCalibrate`.

        Args:
            K1: The left camera's 3x3 matrix.
            D1: Its distortion coefficients, in OpenCV's order.
            K2: The right camera's matrix.
            D2: Its distortion coefficients.
            R: The rotation in X_right = R X_left + T, as a matrix or a rotation vector.
            T: The translation, in metres.
            size: The size that was calibrated. Views of another are then refused.
            fisheye: Whether the coefficients are those of `cv2.fisheye`.
        """
        given = {"K1": K1, "D1": D1, "K2": K2, "D2": D2, "R": R, "T": T, "fisheye": fisheye, "unit": "m"}
        stated = {} if size is None else Size.of(size)._asdict()
        return cls(Rig.of_entries(given | stated))

    @classmethod
    def from_camera_info(cls, left: Any, right: Any, *, rectified: bool = False) -> Rectifier:
        """From `sensor_msgs/CameraInfo` messages of ROS 1 or 2.

        Args:
            left: The left camera's message, from rclpy, rospy or rosbags.
            right: The right camera's.
            rectified: Whether the views are already rectified, as on an `image_rect` topic. They then pass through.
        """
        return cls(Rig.of_camera_info(left, right, rectified=rectified))

    def __call__(self, pair: StereoPair, *, interpolation: int = cv2.INTER_LINEAR) -> StereoPair:
        """Rectify, crop and resize.

        Args:
            pair: The raw views.
            interpolation: OpenCV's, for rectifying. `cv2.INTER_LANCZOS4` is slower and keeps more detail.
        """
        return self.rig.rectify(pair, interpolation=interpolation)

    def projections(self, size: SizeLike) -> tuple[Matrix, Matrix] | None:
        """Each eye's 3x4 matrix, in metres, as ROS's P. None also if the baseline's unit is unknown.

        Args:
            size: What the pair has been scaled to, such as the size of the model's output.
        """
        return self._last.projections(Size.of(size)) if self._last else None

    def Q(self, size: SizeLike) -> Matrix | None:
        """The 4x4 matrix with which `cv2.reprojectImageTo3D` turns disparities into metres.

        Args:
            size: As in `projections`.
        """
        return self._last.Q(Size.of(size)) if self._last else None

    @property
    def baseline(self) -> float | None:
        """In metres."""
        return self._last.baseline if self._last else None

    @property
    def rotations(self) -> tuple[Matrix, Matrix] | None:
        """For each eye, the 3x3 R in X_rectified = R X_camera."""
        return self._last.rotations if self._last else None

    @property
    def _last(self) -> Plan | None:
        """The rig's cache also knows of the pairs that went through a runner or a stream with this Rectifier."""
        return self.rig.cache[0][1] if self.rig.cache else None


RigFiles = PathLike | Sequence[PathLike] | Rectifier | Rig | None
