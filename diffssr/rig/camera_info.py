"""ROS's description of a camera: `CameraInfo` messages in, `camera_info` files out."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from diffssr.core.files import atomic_write, refuse_overwrite
from diffssr.core.pair import Size
from diffssr.rig.geometry import Matrix

log = logging.getLogger(__name__)

FILES = ("left.yaml", "right.yaml", "rotations.yaml")


def message_fields(message: Any) -> dict[str, Any]:
    """Of a message from rclpy, rospy or rosbags. ROS 1 names the matrices in capitals."""
    fields: dict[str, Any] = {
        name: list(getattr(message, name if hasattr(message, name) else name.upper())) for name in "dkrp"
    }
    fields |= {name: getattr(message, name) for name in ("width", "height", "distortion_model")}
    fields |= {name: getattr(message, name, 1) for name in ("binning_x", "binning_y")}
    roi = getattr(message, "roi", None)
    return fields | {"roi": {name: getattr(roi, name, 0) for name in ("x_offset", "y_offset", "width", "height")}}


class InfoFolder:
    """Holds the `camera_info` files of one run, which describe its first pair. It never overwrites a rig's files."""

    def __init__(self, folder: Path, rig_files: Sequence[Path]) -> None:
        for name in FILES:
            refuse_overwrite(folder / name, *rig_files)
        self._folder = folder
        self._first: tuple[Size, tuple[Matrix, Matrix] | None] | None = None
        self._warned = False

    def describe(
        self,
        projections: tuple[Matrix, Matrix] | None,
        size: Size,
        rotations: tuple[Matrix, Matrix] | None,
        model: str | None,
    ) -> None:
        """Call it for each output pair. Without `projections` nothing is written."""
        if self._first is None:
            self._first = size, projections
            if projections:
                write_camera_info(self._folder, projections, size, rotations, model)
            elif (self._folder / FILES[0]).exists():
                log.warning("The camera_info in %s is from an earlier run, and does not describe this.", self._folder)
            return
        first_size, first = self._first
        if projections and first and not self._warned and not (size == first_size and np.allclose(projections, first)):
            self._warned = True
            log.warning(
                "The camera_info in %s is for the first pair, of %s, and not for a later one of %s, whose geometry "
                "differs. Run each size or region by itself.",
                *(self._folder, first_size, size),
            )


def write_camera_info(
    folder: Path,
    projections: tuple[Matrix, Matrix],
    size: Size,
    rotations: tuple[Matrix, Matrix] | None = None,
    model: str | None = None,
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
        _write(folder / f"{eye}.yaml", fields | ({"upscaled_by": Path(model).name} if model else {}))
    if rotations is not None:
        fields = {"left": _block(rotations[0]), "right": _block(rotations[1])}
        _write(folder / FILES[2], fields, "# For each eye, X_rectified = R X_camera\n")


def _block(matrix: Matrix) -> dict[str, Any]:
    return {"rows": matrix.shape[0], "cols": matrix.shape[1], "data": matrix.flatten().tolist()}


def _write(path: Path, fields: dict[str, Any], heading: str = "") -> None:
    with atomic_write(path) as draft:
        draft.write_text(heading + yaml.safe_dump(fields, sort_keys=False, default_flow_style=None))
