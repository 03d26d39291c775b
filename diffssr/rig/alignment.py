"""Whether a pair really is rectified, judged from matched features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from diffssr.core.pair import StereoPair

MIN_MATCHES, MAX_ROW_ERROR = 15, 1.5
WINDOW = (1280, 720)  # of the centre: enough to judge by, at a cost that does not grow


@dataclass(frozen=True)
class Alignment:
    row_error: float  # the median, in pixels
    crossed: float  # the share of matches that lie to the right in the right view, where no real point does


def measure(pair: StereoPair) -> Alignment | None:
    """None if there is too little texture to tell."""
    pair = pair.crop(*(max(side - most, 0) // 2 for side, most in zip(pair.size, WINDOW, strict=True)), *WINDOW)  # type: ignore[call-arg]
    if min(pair.size) < 16:
        return None
    sift = cv2.SIFT.create(1000)
    (points, features), (other_points, other_features) = (
        sift.detectAndCompute(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), None) for view in (pair.left, pair.right)
    )
    if min(len(points), len(other_points)) < MIN_MATCHES:
        return None
    matches = [a for a, b in cv2.BFMatcher().knnMatch(features, other_features, k=2) if a.distance < 0.7 * b.distance]
    if len(matches) < MIN_MATCHES:
        return None
    offsets = np.array([np.subtract(points[m.queryIdx].pt, other_points[m.trainIdx].pt) for m in matches])
    return Alignment(float(np.median(np.abs(offsets[:, 1]))), float(np.mean(offsets[:, 0] < -1)))


def diagnose(
    raw: StereoPair, rectify: Callable[[StereoPair], StereoPair], *, has_rig: bool
) -> tuple[Alignment | None, str | None]:
    """The alignment once rectified, and a warning if it is bad."""
    found = measure(rectify(raw))
    if found is None or (found.row_error <= MAX_ROW_ERROR and found.crossed < 0.8):
        return found, None
    swapped = measure(rectify(StereoPair(raw.right, raw.left)))
    if swapped and swapped.row_error <= MAX_ROW_ERROR and swapped.crossed < 0.2:
        return found, "The eyes are swapped: the right view comes first. Add --swap, or take it away."
    remedy = (
        "The rig does not fit this camera: check that it is this camera's file, or make one with `diffssr rig`."
        if has_rig
        else "They are not rectified: give --rig with the camera's file, or make one with `diffssr rig`."
    )
    return found, f"The views' rows are {found.row_error:.1f} px apart, so one cannot help the other. {remedy}"
