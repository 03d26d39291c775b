"""Whether a pair really is rectified, left first, judged from matched features."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.rig.geometry import Matrix
from diffssr.rig.plan import Plan
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig

log = logging.getLogger(__name__)

MIN_MATCHES, MAX_ROW_ERROR = 15, 1.5
MANY_FEATURES = 300  # two views of one scene then match in far more than the fewest places
WINDOW = (1280, 720)  # of the centre: enough to judge by, at a cost that does not grow
MAX_CROSSED = 0.8  # the share of matches beyond infinity, where no real point lies
MIN_SLOPE, MIN_FOREGROUND = 2, 0.02  # in pixels of disparity from top to bottom; as a share of the picture


@dataclass(frozen=True)
class Alignment:
    state: Literal["ok", "rows apart", "swapped", "too little texture"]
    row_error: float | None = None  # the median, in pixels of the rectified views before any resize
    cause: str = ""
    remedy: str = ""

    @property
    def warning(self) -> str | None:
        return f"{self.cause} {self.remedy}" if self.state in ("rows apart", "swapped") else None


@dataclass(frozen=True)
class _Matches:
    views: list[Any]  # in grey
    row_error: float
    rows: Matrix
    disparities: Matrix  # 0 at infinity

    @property
    def crossed(self) -> float:
        return float(np.mean(self.disparities < -1))


def judge(raw: StereoPair, rig: RigFiles = None, *, swap: bool | None = False) -> Alignment:
    """Judge a raw pair as `rig` rectifies it. `swap` is whether --swap was given, or None if there is none."""
    plan = Rig.of(rig).unframed().plan(raw.size)
    if (found := _measure(raw, plan)) is None:
        cause = "The views have too little texture to tell whether they are rectified."
        return Alignment("too little texture", None, cause, "Point the camera at a scene with detail.")
    row_error, aligned = found.row_error, found.row_error <= MAX_ROW_ERROR
    if aligned and (found.crossed < MAX_CROSSED or (not plan.geometry and _converges(found))):
        return Alignment("ok", row_error)
    other = _measure(StereoPair(raw.right, raw.left), plan) if aligned or plan.geometry else None
    if other and other.row_error <= MAX_ROW_ERROR and other.crossed < 1 - MAX_CROSSED:
        remedy = {True: "Take --swap away.", False: "Add --swap.", None: "Exchange the two views."}[swap]
        return Alignment("swapped", row_error, "The eyes are swapped: the right view comes first.", remedy)
    if aligned:
        cause = "The rows agree, but the scene lies beyond infinity, so the rig's cameras are in the wrong order."
        remedy = "Exchange both the views and the rig's cameras, or make a new rig with `diffssr rig`."
        return Alignment("swapped", row_error, cause, remedy)
    cause = f"The views' rows are {row_error:.1f} px apart, so one cannot help the other."
    return Alignment("rows apart", row_error, cause, _remedy(raw, plan))


def _remedy(raw: StereoPair, plan: Plan) -> str:
    """For rows that are apart."""
    if plan.geometry is None:
        return "They are not rectified: give --rig with the camera's file, or make one with `diffssr rig`."
    if plan.warp and (found := _measure(raw, Rig().plan(raw.size))) and found.row_error <= MAX_ROW_ERROR:
        return "Their rows agree without the rig, so they are rectified already: leave out --rig, or give raw views."
    return "The rig does not fit this camera: check that it is this camera's file, or make one with `diffssr rig`."


def fitted(rig: Rig, first: StereoPair) -> Rig:
    """The reading of a rig's files that suits this footage, where its size alone does not tell."""
    if rig.cameras is None or not rig.files:
        return rig
    if (cameras := rig.cameras.suiting(first)) is not rig.cameras:
        rig = rig.with_cameras(cameras)
    if rig.unframed().plan(first.size).warp and judge(first).state == "ok" and judge(first, rig).state == "rows apart":
        passing = rig.with_cameras(replace(cameras, rectified=True))
        with suppress(DiffssrError):  # its files may not describe rectified views of this size
            if not passing.plan(first.size).warp:
                log.warning("The views are already rectified, so they keep their pixels and take the rig's geometry.")
                return passing
    return rig


def _measure(raw: StereoPair, plan: Plan) -> _Matches | None:
    """None if there is too little texture to tell."""
    pair = plan.apply(raw)
    x, y = (max(side - most, 0) // 2 for side, most in zip(pair.size, WINDOW, strict=True))
    pair = pair.crop(x, y, *WINDOW)
    if min(pair.size) < 16:
        return None
    views = [cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in (pair.left, pair.right)]
    _, matches = _matched(views)
    if len(matches) < MIN_MATCHES:
        return None
    left, right = np.array(matches).transpose(1, 2, 0)
    row_error = float(np.median(apart := np.abs(left[1] - right[1])))
    true = apart <= max(row_error, MAX_ROW_ERROR)  # a match that is far off its row is a false one
    geometry = plan.geometry
    infinity = geometry.left.projection[0, 2] - geometry.right.projection[0, 2] if geometry else 0
    return _Matches(views, row_error, left[1, true], (left[0] - right[0])[true] - infinity)


def _matched(views: list[Any]) -> tuple[int, list[Any]]:
    """How many features the plainer of two grey views has, and where each match lies in both."""
    sift = cv2.SIFT.create(1000)
    (points, features), (other_points, other_features) = (sift.detectAndCompute(view, None) for view in views)
    if (count := min(len(points), len(other_points))) < MIN_MATCHES:
        return count, []
    nearest = cv2.BFMatcher().knnMatch(features, other_features, k=2)
    distinct = (best for best, second in nearest if best.distance < 0.7 * second.distance)
    return count, [(points[match.queryIdx].pt, other_points[match.trainIdx].pt) for match in distinct]


def are_unrelated(views: Sequence[Any]) -> bool:
    """Whether two pictures are full of detail and share almost none. They may have any depth, in grey or RGB."""
    planes = (np.atleast_3d(view)[..., view.ndim - 2] for view in views)
    count, matches = _matched([cv2.convertScaleAbs(plane, alpha=255 / max(int(plane.max()), 1)) for plane in planes])
    return count >= MANY_FEATURES and len(matches) < MIN_MATCHES


def _converges(found: _Matches) -> bool:
    """Whether disparities are negative because the views converge, as a 3D film's do, and not from swapped eyes."""
    # The lower part of a picture is as a rule the nearer, and so has the greater disparity.
    upper, _, lower = np.array_split(found.disparities[np.argsort(found.rows)], 3)
    if abs(slope := np.median(lower) - np.median(upper)) > MIN_SLOPE:
        return bool(slope > 0)
    # Else look for a subject at the screen or before it. It may be too smooth to have features.
    least = max(int(np.percentile(found.disparities, 10)) - 4, -found.views[0].shape[1] // 4)
    count = 16 * (-least // 16 + 2)
    if found.views[0].shape[1] < 2 * count:
        return False
    matcher = cv2.StereoBM.create(count, 11)
    matcher.setMinDisparity(least)
    matcher.setSpeckleWindowSize(100)
    matcher.setSpeckleRange(16)
    return bool(np.mean(matcher.compute(found.views[0], found.views[1]) > -16) > MIN_FOREGROUND)  # in 16ths of a pixel
