"""The pictures that the preview serves."""

from __future__ import annotations

import cv2
import numpy as np

from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.core.runner import Runner

DISPARITY_WIDTH = 480  # enough to judge a rig by, at a cost that does not grow
ENCODINGS = {".jpg": (cv2.IMWRITE_JPEG_QUALITY, 92), ".png": (cv2.IMWRITE_PNG_COMPRESSION, 1)}


class QuickBicubic(Runner):
    """OpenCV's, as a user without a model would upscale. The benchmarks' exact one is too slow to keep up."""

    def __init__(self, scale: int) -> None:
        self.scale, self.size, self.backend = scale, None, "bicubic"

    def __call__(self, pair: StereoPair) -> StereoPair:
        return _resized(pair, Size(*(side * self.scale for side in pair.size)), cv2.INTER_CUBIC)


def sheet(*rows: StereoPair) -> Pixels:
    return np.vstack([np.hstack([pair.left, pair.right]) for pair in rows])


def encoded(rgb: Pixels, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), ENCODINGS[suffix])[1].tobytes()


def disparity(pair: StereoPair) -> tuple[Pixels, float]:
    """The left view's disparity in colour, black where nothing matches along the row, and the share that matches."""
    width = min(pair.size.width, DISPARITY_WIDTH)
    pair = _resized(pair, Size(width, max(pair.size.height * width // pair.size.width, 1)), cv2.INTER_AREA)
    most = 16 * (width // 64 + 1)
    # Padded, as the matcher leaves out its first `most` columns.
    left, right = (
        np.pad(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), ((0, 0), (most + 8, 0))) for view in (pair.left, pair.right)
    )
    matcher = cv2.StereoSGBM.create(
        0, most, 5, 200, 800, disp12MaxDiff=1, uniquenessRatio=15, speckleWindowSize=200, speckleRange=1
    )
    found = matcher.compute(left, right)[:, -width:] / 16
    levels = (255 * np.sqrt(found.clip(0) / most)).astype(np.uint8)  # the root spreads the far scene over more colours
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1]
    return np.where((found >= 0)[..., None], colours, 0).astype(np.uint8), float(np.mean(found >= 0))


def _resized(pair: StereoPair, size: Size, interpolation: int) -> StereoPair:
    views = (cv2.resize(view, size, interpolation=interpolation) for view in (pair.left, pair.right))
    return StereoPair(*(np.asarray(view, np.uint8) for view in views))
