"""Simulated rigs, and what they would record of a rectified pair."""

import cv2
import numpy as np

from diffssr.core.pair import Size, StereoPair
from diffssr.rig.geometry import Eye, Geometry, Lens, intrinsics

# The focal length as a share of the width, the distortion, and whether it is a fisheye's.
LENSES = {
    "mild": (1.25, (-0.08, 0.02, 0, 0), False),
    "wide": (0.61, (-0.28, 0.07, 0, 0), False),
    "rational": (0.55, (0.6, -0.05, 0.001, -0.001, 0, 0.95, 0.05, 0), False),
    "fisheye": (0.47, (-0.01, 0.02, -0.01, 0.002), True),
}
TURNS = ((0.006, -0.005, 0.007), (-0.005, 0.004, -0.008))  # each eye's, about 0.6 degrees


def simulated_rig(kind, size, rectified=None):
    """For raw views of `size`. The rectified ones keep their focal length and centre."""
    share, distortion, fisheye = LENSES[kind]
    focal, rectified = share * size[0], Size(*(rectified or size))
    lens, view = (intrinsics(focal, focal, (w - 1) / 2, (h - 1) / 2) for w, h in (size, rectified))
    cameras = (
        Eye(
            Lens(lens, np.array(distortion, float), fisheye),
            cv2.Rodrigues(np.array(turn))[0],
            np.c_[view, [-0.1 * focal * eye, 0, 0]],
        )
        for eye, turn in enumerate(TURNS)
    )
    return Geometry(*cameras, rectified)


def rectified_places(camera, size):
    """[H, W, 2]: each raw pixel's place in the rectified view, by OpenCV and so apart from the code under test."""
    points = np.stack(np.meshgrid(*map(np.arange, size)), -1).astype(float).reshape(-1, 1, 2)
    given = points, camera.lens.matrix, camera.lens.distortion
    view = {"R": camera.rotation, "P": camera.projection[:, :3]}
    if camera.lens.fisheye:
        places = cv2.fisheye.undistortPoints(*given, **view)
    else:
        undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 5 merged the two
        places = undistort(*given, **view, criteria=(cv2.TERM_CRITERIA_COUNT, 60, 0))
    return places.reshape(size[1], size[0], 2).astype(np.float32)


def recorded(scene, rig, size=None, corner=(0, 0)):
    """The raw pair whose rectified views lie at `corner` in `scene`."""
    views = zip((scene.left, scene.right), rig.cameras, strict=True)
    places = ((view, rectified_places(camera, size or rig.size) + np.float32(corner)) for view, camera in views)
    return StereoPair(*(cv2.remap(*eye, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT) for eye in places))
