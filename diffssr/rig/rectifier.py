"""`Rectifier`: a rig as users give it and ask about it, before the views' size is known."""

from __future__ import annotations

import copy
import logging
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import ArrayLike

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.core.pair import Size, StereoPair
from diffssr.rig import containers
from diffssr.rig.camera_info import message_fields
from diffssr.rig.framing import Framing, Roi, resized_to
from diffssr.rig.geometry import Matrix, Rig, RigError, reprojection, scaling
from diffssr.rig.reading import assemble

log = logging.getLogger(__name__)

SizeLike = str | tuple[int, int]
RoiLike = str | tuple[int, int, int, int]
MAX_BYTES = 10**8  # some files hold their remap tables
BASELINES_MM = (0.1, 1e6)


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
        files: PathLike | Sequence[PathLike] = (),
        *,
        baseline_mm: float | None = None,
        roi: RoiLike | None = None,
        resize: SizeLike | None = None,
    ) -> None:
        paths = [os.fspath(path) for path in ([files] if isinstance(files, (str, os.PathLike)) else files)]
        choice: tuple[str, ...] = ()
        for i, path in enumerate(paths):
            if not os.path.exists(path) and (match := re.fullmatch(r"(.+):(\w+),(\w+)", path)):
                paths[i], choice = match[1], match.groups()[1:]
        self.files = [existing_file(path, "a rig file", MAX_BYTES) for path in paths]
        self._read: Callable[[Size], Rig] | None = partial(_of_files, self.files, choice) if self.files else None
        # Both are shared with framed copies, so that a rig is read and remarked on once.
        self._whole: dict[Size, Rig] = {}
        self._remarked: set[str] = set()
        self._set_baseline(baseline_mm)
        self._frame(roi, resize)

    @classmethod
    def of(cls, rig: RigFiles | Rig, *, baseline_mm: float | None = None) -> Rectifier:
        """Whatever a `rig=` argument holds, as a Rectifier.

        Args:
            rig: Rig files, or a Rectifier, which is not changed.
            baseline_mm: As in the constructor.
        """
        if isinstance(rig, Rig):  # one geometry, whatever the size
            geometry, rig = rig, cls()
            rig._read = partial(_fixed, geometry)
        if not isinstance(rig, Rectifier):
            return cls(rig, baseline_mm=baseline_mm)
        if baseline_mm is not None:
            rig = rig._copy(rig.roi, rig.resize)
            rig._set_baseline(baseline_mm)
        return rig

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
        made, stated = cls(), {} if size is None else Size.of(size)._asdict()
        made._read = partial(assemble, [containers.flattened(given | stated)])
        return made

    @classmethod
    def from_camera_info(cls, left: Any, right: Any, *, rectified: bool = False) -> Rectifier:
        """From `sensor_msgs/CameraInfo` messages of ROS 1 or 2.

        Args:
            left: The left camera's message, from rclpy, rospy or rosbags.
            right: The right camera's.
            rectified: Whether the views are already rectified, as on an `image_rect` topic. They then pass through.
        """
        made, cameras = cls(), {"left": message_fields(left), "right": message_fields(right)}
        made._read = partial(assemble, [containers.flattened(cameras)], rectified=rectified)
        return made

    def framed(self, roi: RoiLike | None = None, resize: SizeLike | None = None) -> Rectifier:
        """The same rig with another framing. This Rectifier is not changed.

        Args:
            roi: As in the constructor. None keeps the present one.
            resize: Likewise.
        """
        if roi is None and resize is None:
            return self
        return self._copy(self.roi if roi is None else roi, self.resize if resize is None else resize)

    def unframed(self) -> Rectifier:
        """The same rig with no crop and no resize."""
        return self._copy(None, None) if self.roi or self.resize else self

    @property
    def has_rig(self) -> bool:
        return self._read is not None

    def rig_for(self, size: SizeLike) -> Rig | None:
        """The geometry of the pairs that raw views of `size` become, or None without a rig."""
        return self._framing_for(size).framed

    def size_for(self, size: SizeLike) -> Size:
        """The size of the pairs that raw views of `size` become."""
        return self._framing_for(size).size

    def __call__(self, pair: StereoPair, *, interpolation: int = cv2.INTER_LINEAR) -> StereoPair:
        """Rectify, crop and resize.

        Args:
            pair: The raw views.
            interpolation: OpenCV's, for rectifying. `cv2.INTER_LANCZOS4` is slower and keeps more detail.
        """
        return self._framing_for(pair.size).apply(pair, interpolation)

    def projections(self, size: SizeLike) -> tuple[Matrix, Matrix] | None:
        """Each eye's 3x4 matrix, in metres, as ROS's P. None also if the baseline's unit is unknown.

        Args:
            size: What the pair has been scaled to, such as the size of the model's output.
        """
        size = size if isinstance(size, Size) else Size.of(size)
        if (rig := self._metric_rig()) is None:
            return None
        by = scaling(size.width / rig.size.width, size.height / rig.size.height)
        return by @ rig.left.projection, by @ rig.right.projection

    def Q(self, size: SizeLike) -> Matrix | None:
        """The 4x4 matrix with which `cv2.reprojectImageTo3D` turns disparities into metres.

        Args:
            size: As in `projections`.
        """
        return None if (projections := self.projections(size)) is None else reprojection(*projections)

    @property
    def baseline(self) -> float | None:
        """In metres."""
        return rig.baseline if (rig := self._metric_rig()) else None

    @property
    def rotations(self) -> tuple[Matrix, Matrix] | None:
        """For each eye, the 3x3 R in X_rectified = R X_camera."""
        return self._framing.framed.rotations if self._framing and self._framing.framed else None

    def _metric_rig(self) -> Rig | None:
        rig = self._framing.framed if self._framing else None
        # Only now: the unit matters to nobody who does not ask for the geometry.
        if rig and rig.remark and rig.remark[1] not in self._remarked:
            self._remarked.add(rig.remark[1])
            log.log(rig.remark[0], "%s To set it, give --baseline in mm.", rig.remark[1])
        return rig if rig and rig.metric else None

    def _copy(self, roi: RoiLike | None, resize: SizeLike | None) -> Rectifier:
        other = copy.copy(self)
        other._frame(roi, resize)
        return other

    def _frame(self, roi: RoiLike | None, resize: SizeLike | None) -> None:
        self.roi = None if roi is None else Roi.of(roi)
        self.resize = None if resize is None else resized_to(resize)
        self._framing: Framing | None = None

    def _set_baseline(self, millimetres: float | None) -> None:
        if millimetres is not None and not (BASELINES_MM[0] <= millimetres <= BASELINES_MM[1] and self.has_rig):
            raise DiffssrError("--baseline is a length in millimetres, from 0.1 to 1000000, and goes with --rig.")
        self._baseline_mm = millimetres

    def _framing_for(self, size: SizeLike) -> Framing:
        raw = size if isinstance(size, Size) else Size.of(size)
        if (framing := self._framing) is None or framing.raw != raw:
            # It is replaced whole, so that threads can share a Rectifier.
            self._framing = framing = Framing(raw, self._whole_rig(raw), self.roi, self.resize)
        return framing

    def _whole_rig(self, raw: Size) -> Rig | None:
        if self._read is None:
            return None
        try:
            rig = self._whole[raw] = self._whole.get(raw) or self._read(raw)
            if 1000 * rig.baseline < BASELINES_MM[0] and not self._baseline_mm:
                raise RigError("there is no baseline between its cameras: calibrate them as a stereo pair")
        except RigError as error:
            name = " and ".join(map(str, self.files)) or "that was given"
            raise DiffssrError(f"Cannot use the rig {name}: {error}. `diffssr rig` makes a new one.") from error
        return rig.with_baseline(self._baseline_mm / 1000) if self._baseline_mm else rig


RigFiles = PathLike | Sequence[PathLike] | Rectifier


def _fixed(rig: Rig, _: Size) -> Rig:
    return rig


def _of_files(files: list[Path], choice: tuple[str, ...], size: Size) -> Rig:
    return assemble([document for file in files for document in containers.load(file)], size, choice)
