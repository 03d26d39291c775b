"""From a stereo camera's two CameraInfo messages to a rig, as drivers really fill them in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.rig.rig import Rig

FX, TX, FY, CY = 0, 3, 5, 6  # places in P


def is_calibrated(info: Any) -> bool:
    return bool(info.k[0] or info.p[FX])


def describes(info: Any, size: Size) -> bool:
    """Whether pictures of `size` are those of `info`: whole or, by REP 104, cropped to its roi and then binned."""
    return size in _sizes(info, info) + _sizes(info, info.roi)


def _sizes(info: Any, window: Any) -> list[Size]:
    binned = Size(window.width // max(info.binning_x, 1), window.height // max(info.binning_y, 1))
    return [Size(window.width, window.height), binned]


def fingerprint(info: Any) -> tuple[Any, ...]:
    """Equal for two messages that differ only in their headers."""
    matrices = (getattr(info, name).tobytes() for name in "dkrp")
    return info.width, info.height, info.binning_x, info.binning_y, info.roi, info.distortion_model, *matrices


def rig_of(infos: Sequence[Any], size: Size, *, rectified: bool, baseline_mm: float | None) -> Rig:
    """An error says why the messages describe no stereo rig for views of `size`."""
    if not all(map(is_calibrated, infos)):
        raise DiffssrError("Its matrices are all zeros, so the camera was never calibrated.")
    # Some drivers, such as the ZED's for its raw topics, put each lens's own matrix in P.
    if not np.allclose(infos[0].p[[FX, FY, CY]], infos[1].p[[FX, FY, CY]], atol=0.1):
        raise DiffssrError("The two projections differ, so the eyes were not calibrated as a stereo pair.")
    left, right = (replace(info, p=info.p.copy()) for info in infos)
    if size not in _sizes(left, left) and (lower := right.roi.y_offset - left.roi.y_offset):
        if rectified:
            raise DiffssrError("The eyes are cropped at different heights. Give both one roi.y_offset in the driver.")
        right.p[CY] += lower  # so that both are rectified into the left eye's rows
    if left.p[TX] < 0 and right.p[TX] == 0:  # an OAK's driver counts from the right camera, with this sign
        left.p[TX], right.p[TX] = 0, left.p[TX]
    rig = Rig.of(Rig.of_camera_info(left, right, rectified=rectified), baseline_mm=baseline_mm)
    rig.plan(size)
    return rig


def with_offset(info: Any, metres: float) -> Any:
    """For a camera that is `metres` right of the left one, and whose message has a lens without distortion but no P."""
    projection = np.c_[info.k.reshape(3, 3), [-info.k[0] * metres, 0, 0]]
    return replace(info, p=projection.ravel(), r=np.eye(3).ravel(), distortion_model="plumb_bob")
