"""The messages that are published or recorded for a pair."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels
from diffssr.rig.geometry import Matrix
from diffssr.ros.serialising import HEADER, IMAGE, INFO, build, serialise, serialise_image

FRAME = "left_camera_optical_frame"  # for pictures that come with no frame_id of their own


def stamp(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def header(ns: int, frame_id: str) -> Any:
    if not 0 <= ns < 2**31 * 10**9:
        raise DiffssrError(f"A ROS stamp cannot hold the time {ns / 1e9:g} s. Give times from 0 to the year 2038.")
    time = build("builtin_interfaces/msg/Time", sec=ns // 10**9, nanosec=ns % 10**9)
    return build(HEADER, stamp=time, frame_id=frame_id)


def rectified(
    views: tuple[Pixels, Pixels], ns: int, frame_id: str, projections: tuple[Matrix, Matrix] | None
) -> Iterator[tuple[str, bytes]]:
    """The type and the bytes for each of `topics.OUTPUTS`.

    Both eyes get the left camera's stamp and frame_id. The right projection holds the offset between them already.
    """
    shared = header(ns, frame_id)
    for view, projection in zip(views, projections or (None, None), strict=True):
        yield IMAGE, serialise_image(shared, view)
        yield INFO, serialise(_camera_info(shared, view, projection))


def untouched(view: Pixels, ns: int, frame_id: str, info: Any | None) -> Iterator[tuple[str, bytes]]:
    """One eye of a raw recording, with the CameraInfo that it came with, if any."""
    own = header(ns, frame_id)
    yield IMAGE, serialise_image(own, view)
    yield INFO, serialise(replace(info, header=own) if info else _camera_info(own, view, None))


def _camera_info(header: Any, view: Pixels, projection: Matrix | None) -> Any:
    """Without a projection the matrices are all zeros, which is how ROS says "not calibrated"."""
    p = np.zeros((3, 4)) if projection is None else np.asarray(projection, np.float64)
    return build(
        INFO,
        header=header,
        height=view.shape[0],
        width=view.shape[1],
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=p[:, :3].ravel(),
        r=np.eye(3).ravel() * p[2, 2],
        p=p.ravel(),
        binning_x=0,
        binning_y=0,
        roi=build("sensor_msgs/msg/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False),
    )
