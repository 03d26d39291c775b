"""A simulated stereo camera, and sheets of tags to put before it."""

import cv2
import numpy as np

from diffssr import Rectifier
from diffssr.core.pair import Size, StereoPair
from diffssr.data.degradation import Degradation
from diffssr.rig.rig import Rig

FAULTS = Degradation(blur=0.5, noise=3)
TAGS = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
PITCH, COLUMNS, ROWS = 36, 7, 4  # of a sheet's tags; the pitch is in the camera's pixels
SHEET = Size(PITCH * COLUMNS + 20, PITCH * ROWS + 16)


class SimulatedCamera:
    """A mild lens, with the eyes turned about a degree apart. `size` is that of its raw views."""

    def __init__(self, size):
        matrix = np.array([[400, 0, (size.width - 1) / 2], [0, 400, (size.height - 1) / 2], [0, 0, 1]])
        lens = matrix, np.array([-0.08, 0.02, 0, 0])
        self.rig = Rectifier.from_matrices(*lens, *lens, cv2.Rodrigues((0.012, 0.006, 0.01))[0], (-0.1, 0, 0))
        x, y = np.meshgrid(*((np.arange(2 * side) - 0.5) / 2 for side in size))
        points = np.dstack([x, y]).reshape(-1, 1, 2)
        self._maps = [
            np.float32(2 * cv2.undistortPoints(points, *lens, R=eye.rotation, P=eye.projection[:, :3]) + 0.5).reshape(
                *x.shape, 2
            )
            for eye in Rig.of(self.rig).plan(size).geometry.cameras
        ]

    def shoot(self, scene, rng):
        """The raw pair that a scene gives. The scene is rectified, and twice the camera's size."""
        views = (
            cv2.remap(view, source, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)
            for view, source in zip(scene.stacked(), self._maps, strict=True)
        )
        return FAULTS.apply(StereoPair(*views), 2, rng)[0]


def tag_sheet(side, rng):
    """A scene of AprilTags at random angles, and their numbers. `side` is a tag's, in the camera's pixels."""
    fine, numbers = 8, rng.choice(500, COLUMNS * ROWS, replace=False)
    sheet = np.full((SHEET.height * fine, SHEET.width * fine), 255, np.uint8)
    for i, number in enumerate(numbers):
        centre = (np.array([i % COLUMNS, i // COLUMNS]) + 0.5) * PITCH + (10, 8) + rng.uniform(-1, 1, 2)
        place = cv2.getRotationMatrix2D((31.5, 31.5), rng.uniform(0, 360), side * fine / 64)
        place[:, 2] += centre * fine - 31.5
        tag = cv2.aruco.generateImageMarker(TAGS, int(number), 64)
        cv2.warpAffine(tag, place, sheet.shape[::-1], sheet, cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT)
    views = (np.roll(sheet, -shift, 1) for shift in (0, int(rng.integers(2 * fine, 4 * fine))))
    shrunk = (cv2.resize(view, (2 * SHEET.width, 2 * SHEET.height), interpolation=cv2.INTER_AREA) for view in views)
    return StereoPair(*(np.uint8(40 + view * 0.65) for view in shrunk)), set(numbers)
