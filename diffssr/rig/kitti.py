"""KITTI's calib_cam_to_cam.txt. Cameras 02 and 03 are the colour pair."""

from __future__ import annotations

import numpy as np

from diffssr.core.pair import Size
from diffssr.rig.geometry import Lens, Rig, RigCamera, RigError, check_size, numbers


def read(text: str, size: Size) -> Rig:
    fields = {key.strip(): rest.split() for key, _, rest in (line.partition(":") for line in text.splitlines())}
    rectified_size = Size(*map(int, numbers(fields["S_rect_02"], 2)))
    if not 0 < min(rectified_size) <= max(rectified_size) <= 2 * max(size):
        raise RigError(f"its rectified size of {rectified_size} does not fit views of {size}")
    if size != rectified_size:
        check_size(fields["S_02"], size)
    origin, cameras = numbers(fields["P_rect_02"], 3, 4)[0, 3], []
    for eye in ("02", "03"):
        projection = numbers(fields[f"P_rect_{eye}"], 3, 4)
        projection[:, 3] = projection[0, 3] - origin, 0, 0  # the file's offsets are from camera 00
        if size == rectified_size:  # as the benchmark's images are
            cameras.append(RigCamera(Lens(projection[:, :3].copy(), np.zeros(5)), np.eye(3), projection))
        else:
            lens = Lens(numbers(fields[f"K_{eye}"], 3, 3), numbers(fields[f"D_{eye}"]))
            cameras.append(RigCamera(lens, numbers(fields[f"R_rect_{eye}"], 3, 3), projection))
    return Rig(cameras[0], cameras[1], rectified_size)
