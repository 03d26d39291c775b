"""Where a rig file places one camera beside the other, in each of the ways that formats say it."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import cv2
import numpy as np

from diffssr.rig.geometry import Matrix, check_rotation, in_file
from diffssr.rig.keys import Fields


def pose_between(cameras: list[Fields], left: Fields, right: Fields, shared: Fields) -> Matrix | None:
    """The 4x4 matrix that carries points from the left camera's frame to the right's, if the rig gives one."""
    if left is right:
        return None
    if "translation" in shared:
        return _rigid(shared)
    if "left to right" in shared:
        return _transform(shared, "left to right")
    if "right to left" in shared:
        return np.linalg.inv(_transform(shared, "right to left"))

    def chained(camera: Fields) -> Matrix:
        links = [_transform(link, _link_role(link)) for link in cameras[1 : cameras.index(camera) + 1]]
        return reduce(np.matmul, reversed(links), np.eye(4))

    into: Callable[[Fields], Matrix]  # a camera's frame, from one that both share
    if all(_link_role(camera) in camera for camera in cameras[1:]):
        into = chained
    elif all("from body" in camera or "to body" in camera for camera in (left, right)):
        into = _from_body
    elif "translation" in right and "projection" not in right:
        into = lambda camera: _rigid(camera) if "translation" in camera else np.eye(4)  # noqa: E731
    else:
        return None
    return into(right) @ np.linalg.inv(into(left))


def _link_role(camera: Fields) -> str:
    return "from previous" if "from previous" in camera else "numbered link"


def _from_body(camera: Fields) -> Matrix:
    return _transform(camera, "from body") if "from body" in camera else np.linalg.inv(_transform(camera, "to body"))


def _transform(fields: Fields, role: str) -> Matrix:
    rows = fields.numbers(role, 12, 16)[:12].reshape(3, 4)
    with in_file(fields.file(role)):
        check_rotation(rows[:, :3])
    return np.vstack([rows, (0, 0, 0, 1)])


def _rigid(fields: Fields) -> Matrix:
    return np.vstack([np.c_[rotation_of(fields, "rotation"), fields.numbers("translation", 3)], (0, 0, 0, 1)])


def rotation_of(fields: Fields, role: str) -> Matrix:
    values = fields.numbers(role, 3, 9)
    rotation = values.reshape(3, 3) if values.size == 9 else np.asarray(cv2.Rodrigues(values)[0])
    with in_file(fields.file(role)):
        check_rotation(rotation)
    return rotation
