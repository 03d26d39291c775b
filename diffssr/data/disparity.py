"""OpenCV's semi-global matcher, with one set of parameters for training targets and for scoring depth."""

from __future__ import annotations

import math

import cv2
import numpy as np

from diffssr.core.pair import Floats, StereoPair

BLOCK = 5


def disparity(pair: StereoPair, max_disparity: float) -> Floats:
    """The left view's disparity in pixels, up to `max_disparity`; NaN where there is no sure match."""
    count = 16 * math.ceil(max_disparity / 16)
    matcher = cv2.StereoSGBM.create(
        numDisparities=count,
        blockSize=BLOCK,
        P1=8 * 3 * BLOCK**2,
        P2=32 * 3 * BLOCK**2,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # SGBM skips as many columns on the left as it searches.
    left, right = (np.pad(view, ((0, 0), (count, 0), (0, 0))) for view in (pair.left, pair.right))
    found = matcher.compute(left, right)[:, count:] / 16
    return np.where(found < 0, np.nan, found).astype(np.float32)
