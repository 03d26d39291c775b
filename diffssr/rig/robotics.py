"""The YAML rig files of robotics: ROS camera_info, Kalibr's camchain and EuRoC's sensor.yaml."""

from __future__ import annotations

import logging
import re
from typing import Any

import numpy as np
import yaml

from diffssr.core.pair import Size
from diffssr.rig.geometry import (
    Lens,
    Matrix,
    Rig,
    RigCamera,
    RigError,
    check_size,
    from_pose,
    from_projections,
    intrinsics,
    numbers,
)

log = logging.getLogger(__name__)

IS_FISHEYE = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "radial-tangential", "none"), False),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), True),
}


def read(texts: list[str], size: Size) -> Rig:
    # OpenCV's "%YAML:1.0" line is not YAML.
    files = [yaml.safe_load(re.sub(r"(?m)^%YAML.*", "", text)) for text in texts]
    files = [file if isinstance(file, dict) else {} for file in files]
    if len(files) == 1 and "cam0" in files[0]:
        return _kalibr(files[0]["cam0"], files[0]["cam1"], size)
    for key, reader in (("projection_matrix", ros), ("T_BS", _euroc)):
        if all(key in file for file in files):
            if len(files) != 2:
                raise RigError("this format has one file for each camera: give --rig twice, left first")
            return reader(files, size)
    raise RigError("it is not an OpenCV, ROS camera_info, Kalibr, EuRoC, ZED or KITTI file")


def _lens(matrix: Matrix, model: Any, coefficients: Any) -> Lens:
    if not isinstance(model, str) or model not in IS_FISHEYE:
        raise RigError(
            f"its distortion model `{model if isinstance(model, str) else '?'}` is not one of {', '.join(IS_FISHEYE)}"
        )
    distortion = numbers(coefficients or [0] * 4)
    # ROS pads a fisheye's four coefficients with a zero.
    return Lens(
        matrix, distortion[:4] if IS_FISHEYE[model] and not distortion[4:].any() else distortion, IS_FISHEYE[model]
    )


def _pinhole(camera: dict[str, Any], size: Size) -> Lens:
    if (model := camera["camera_model"]) != "pinhole":
        raise RigError(
            f"its camera model `{model if isinstance(model, str) else '?'}` is not supported: "
            "use pinhole-radtan or pinhole-equi"
        )
    check_size(camera["resolution"], size)
    coefficients = camera["distortion_coeffs" if "distortion_coeffs" in camera else "distortion_coefficients"]
    return _lens(intrinsics(*numbers(camera["intrinsics"], 4)), camera["distortion_model"], coefficients)


def _pose(value: Any) -> Matrix:
    return numbers(value["data"] if isinstance(value, dict) else value, 4, 4)


def _between(left: Lens, right: Lens, pose: Any, size: Size) -> Rig:
    return from_pose(left, right, pose[:3, :3].copy(), pose[:3, 3].copy(), size)


def _kalibr(left: dict[str, Any], right: dict[str, Any], size: Size) -> Rig:
    lenses = _pinhole(left, size), _pinhole(right, size)
    if "T_cn_cnm1" in right:
        return _between(*lenses, _pose(right["T_cn_cnm1"]), size)
    from_imu = [
        _pose(c["T_cam_imu"]) if "T_cam_imu" in c else np.linalg.inv(_pose(c["T_imu_cam"])) for c in (left, right)
    ]
    return _between(*lenses, from_imu[1] @ np.linalg.inv(from_imu[0]), size)


def _euroc(files: list[Any], size: Size) -> Rig:
    left, right = files
    pose = np.linalg.inv(_pose(right["T_BS"])) @ _pose(left["T_BS"])
    return _between(_pinhole(left, size), _pinhole(right, size), pose, size)


def ros(files: list[Any], size: Size) -> Rig:
    cameras = []
    for file in files:
        matrix = numbers(file["camera_matrix"]["data"], 3, 3)
        lens = _lens(matrix, file.get("distortion_model") or "plumb_bob", file["distortion_coefficients"]["data"])
        check_size([file["image_width"], file["image_height"]], size)
        rotation, projection = file["rectification_matrix"]["data"], file["projection_matrix"]["data"]
        cameras.append(RigCamera(lens, numbers(rotation, 3, 3), numbers(projection, 3, 4)))
    return from_projections(cameras[0], cameras[1], size)


def of_messages(messages: list[dict[str, Any]], size: Size, *, rectified: bool) -> Rig:
    cameras = []
    for fields in messages:
        check_size([fields["width"], fields["height"]], size)
        rotation, projection = numbers(fields["r"], 3, 3), numbers(fields["p"], 3, 4)
        if rectified:
            cameras.append(RigCamera.already_rectified(projection, rotation))
        else:
            lens = _lens(numbers(fields["k"], 3, 3), fields["distortion_model"] or "plumb_bob", fields["d"])
            cameras.append(RigCamera(lens, rotation, projection))
    return from_projections(cameras[0], cameras[1], size)


from diffssr.rig.camera_info import write_camera_info as write_camera_info  # noqa: E402
