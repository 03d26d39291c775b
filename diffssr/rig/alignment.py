"""Whether a pair really is rectified, left first, judged from matched features."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np

from diffssr.core.pair import StereoPair
from diffssr.rig.rectifier import Rectifier

log = logging.getLogger(__name__)

MIN_MATCHES, MAX_ROW_ERROR = 15, 1.5
WINDOW = (1280, 720)  # of the centre: enough to judge by, at a cost that does not grow
# The share of matches beyond infinity at which the eyes count as swapped. A rig says where infinity is. Without
# one the views may converge, as a 3D film's do, and then all but the foreground has a negative disparity.
MAX_CROSSED, MAX_CROSSED_WITHOUT_RIG = 0.8, 0.97


@dataclass(frozen=True)
class Verdict:
    state: Literal["ok", "rows apart", "swapped", "too little texture"]
    row_error: float | None = None  # the median, in pixels of the rectified views before any resize
    cause: str = ""
    remedy: str = ""

    @property
    def warning(self) -> str | None:
        return f"{self.cause} {self.remedy}" if self.state in ("rows apart", "swapped") else None


def check(raw: StereoPair, rectifier: Rectifier | None = None, *, swap: bool | None = False) -> Verdict:
    """`judge`, and log its warning."""
    verdict = judge(raw, rectifier, swap=swap)
    if verdict.warning:
        log.warning("%s", verdict.warning)
    return verdict


def judge(raw: StereoPair, rectifier: Rectifier | None = None, *, swap: bool | None = False) -> Verdict:
    """Judge a raw pair as `rectifier` rectifies it. `swap` is whether --swap was given, or None if there is none."""
    rectifier = (rectifier or Rectifier()).unframed()
    if (found := _measure(raw, rectifier)) is None:
        cause = "The views have too little texture to tell whether they are rectified."
        return Verdict("too little texture", None, cause, "Point the camera at a scene with detail.")
    row_error, crossed = found
    aligned = row_error <= MAX_ROW_ERROR
    if aligned and crossed < (MAX_CROSSED if rectifier.has_rig else MAX_CROSSED_WITHOUT_RIG):
        return Verdict("ok", row_error)
    other = _measure(StereoPair(raw.right, raw.left), rectifier) if rectifier.has_rig else (row_error, 1 - crossed)
    if other and other[0] <= MAX_ROW_ERROR and other[1] < 1 - MAX_CROSSED:
        remedy = {True: "Take --swap away.", False: "Add --swap.", None: "Exchange the two views."}[swap]
        if not rectifier.has_rig:
            remedy += " Ignore this for a 3D film whose whole scene lies behind the screen."
        return Verdict("swapped", row_error, "The eyes are swapped: the right view comes first.", remedy)
    if aligned:
        cause = "The rows agree, but the scene lies beyond infinity, so the rig's cameras are in the wrong order."
        remedy = "Exchange both the views and the rig's cameras, or make a new rig with `diffssr rig`."
        return Verdict("swapped", row_error, cause, remedy)
    remedy = (
        "The rig does not fit this camera: check that it is this camera's file, or make one with `diffssr rig`."
        if rectifier.has_rig
        else "They are not rectified: give --rig with the camera's file, or make one with `diffssr rig`."
    )
    cause = f"The views' rows are {row_error:.1f} px apart, so one cannot help the other."
    return Verdict("rows apart", row_error, cause, remedy)


def _measure(raw: StereoPair, rectifier: Rectifier) -> tuple[float, float] | None:
    """The median row error, and the share of matches beyond infinity. None if there is too little texture to tell."""
    pair, rig = rectifier(raw), rectifier.rig_for(raw.size)
    x, y = (max(side - most, 0) // 2 for side, most in zip(pair.size, WINDOW, strict=True))
    pair = pair.crop(x, y, *WINDOW)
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
    across, down = np.array([np.subtract(points[m.queryIdx].pt, other_points[m.trainIdx].pt) for m in matches]).T
    row_error = float(np.median(np.abs(down)))
    infinity = rig.left.projection[0, 2] - rig.right.projection[0, 2] if rig else 0
    # A match that is far off its row is a false one.
    return row_error, float(np.mean(across[np.abs(down) <= max(row_error, MAX_ROW_ERROR)] < infinity - 1))


def diagnose(raw: StereoPair, rectify: Callable[[StereoPair], StereoPair], *, has_rig: bool) -> tuple[Any, str | None]:
    verdict = judge(raw, rectify if isinstance(rectify, Rectifier) else None)
    return None if verdict.row_error is None else verdict, verdict.warning
