"""ROS's description of a camera: `CameraInfo` messages in, `camera_info` files out."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from diffssr.core.files import atomic_write
from diffssr.core.pair import Size
from diffssr.rig.geometry import Matrix

FILES = ("left.yaml", "right.yaml", "rotations.yaml")
OTHER_SIZE = "The camera_info in %s is for the first pair, of %s, and not for those of %s. Run each size by itself."


def message_fields(message: Any) -> dict[str, Any]:
    """Of a message from rclpy, rospy or rosbags. ROS 1 names the matrices in capitals."""
    fields = {name: list(getattr(message, name if hasattr(message, name) else name.upper())) for name in "dkrp"}
    fields |= {name: getattr(message, name) for name in ("width", "height", "distortion_model")}
    return fields | {name: getattr(message, name, 1) for name in ("binning_x", "binning_y")}


def write_camera_info(
    folder: Path, projections: tuple[Matrix, Matrix], size: Size, rotations: tuple[Matrix, Matrix] | None = None
) -> None:
    """`FILES`, for views that are already rectified. The rotations stand apart, or ROS would apply them again."""
    for eye, projection in zip(("left", "right"), projections, strict=True):
        fields = {
            "image_width": size.width,
            "image_height": size.height,
            "camera_name": eye,
            "camera_matrix": _block(projection[:, :3]),
            "distortion_model": "plumb_bob",
            "distortion_coefficients": _block(np.zeros((1, 5))),
            "rectification_matrix": _block(np.eye(3)),
            "projection_matrix": _block(projection),
        }
        _write(folder / f"{eye}.yaml", fields)
    if rotations is not None:
        fields = {"left": _block(rotations[0]), "right": _block(rotations[1])}
        _write(folder / FILES[2], fields, "# For each eye, X_rectified = R X_camera\n")


def _block(matrix: Matrix) -> dict[str, Any]:
    return {"rows": matrix.shape[0], "cols": matrix.shape[1], "data": matrix.flatten().tolist()}


def _write(path: Path, fields: dict[str, Any], heading: str = "") -> None:
    with atomic_write(path) as draft:
        draft.write_text(heading + yaml.safe_dump(fields, sort_keys=False, default_flow_style=None))
