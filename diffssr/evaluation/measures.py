"""What vision code gets from real frames, which have no ground truth.

The measures take rectified pairs. `zoom` is how many of a pair's pixels span one of the camera's. Windows, tolerances
and results are in the camera's pixels, so that pairs of different scales can be compared.
"""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.pair import Floats, Pixels, Size, StereoPair
from diffssr.data.samples import is_flat
from diffssr.rig.plan import resized

# Lengths are in the camera's pixels.
BLOCK, AGREEMENT = 5, 1  # the matcher's window, and how far the two views' disparities may differ
LEAST_DISPARITY, MAX_DISPARITY = -8, 128
MAX_ZOOM = 2  # above it the matcher's 16-bit costs would overflow
FEATURES, MIN_FEATURES = 500, 10
TRACKING_WINDOW, ROUND_TRIP = 15, 0.5
STILL = 0.25  # how far the features of a still camera move between two frames
FAINT = 2  # levels of fine detail, as a root mean square
READS_TAGS = hasattr(getattr(cv2, "aruco", None), "ArucoDetector")  # from OpenCV 4.7

Mask = NDArray[np.bool_]


def consistency(pair: StereoPair, zoom: int) -> float:
    """The share of the left view's pixels whose disparity the right view confirms, from 0 to 1."""
    if is_flat(pair):  # any disparity fits a blank picture
        return 0.0
    left, right = _grey(pair)
    if zoom > MAX_ZOOM:
        size = Size(*(side * MAX_ZOOM // zoom for side in pair.size))
        left, right = _grey(resized(pair, size))
        zoom = MAX_ZOOM
    forward = _disparity(left, right, zoom)
    backward = _disparity(right[:, ::-1], left[:, ::-1], zoom)[:, ::-1]
    width = forward.shape[1]
    columns = np.arange(width) - np.rint(np.nan_to_num(forward)).astype(np.int32)
    confirmed = np.take_along_axis(backward, columns.clip(0, width - 1), axis=1)
    inside = (columns >= 0) & (columns < width)
    return float(np.mean(inside & (np.abs(forward - confirmed) <= AGREEMENT * zoom)))


def _disparity(left: Any, right: Any, zoom: int) -> Floats:
    """OpenCV's SGBM, with its own filters off: they count in the pair's pixels, and so punish a larger pair."""
    least = LEAST_DISPARITY * zoom
    most = min(MAX_DISPARITY, left.shape[1] // zoom // 3)
    count = 16 * math.ceil((most - LEAST_DISPARITY) / 16) * zoom
    block = BLOCK * zoom | 1
    # A larger pair has longer paths and gentler gradients. Scaled so, bicubic scores close to its source.
    matcher = cv2.StereoSGBM.create(
        minDisparity=least,
        numDisparities=count,
        blockSize=block,
        P1=8 * block**2,
        P2=32 * block**2 * zoom**2,
        disp12MaxDiff=count,
        preFilterCap=30 // zoom,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # SGBM skips as many columns as it searches.
    padded = (np.pad(view, ((0, 0), (count, -least)), "edge") for view in (left, right))
    found = matcher.compute(*padded)[:, count:least] / 16
    return np.asarray(np.where(found < least, np.nan, found), np.float32)


def features(pair: StereoPair) -> Floats:
    """The corners of the left view that a visual odometry would track, as [N, 2]."""
    corners = cv2.goodFeaturesToTrack(_grey(pair)[0], FEATURES, 0.01, 10)
    return np.zeros((0, 2), np.float32) if corners is None else np.asarray(corners, np.float32).reshape(-1, 2)


def row_errors(pair: StereoPair, zoom: int, corners: Floats) -> Floats:
    """How far off its row each corner is tracked into the right view. NaN for one that is lost."""
    left, right = _grey(pair)
    matched = cv2.convertScaleAbs(right, alpha=left.mean() / max(right.mean(), 1))  # the eyes' exposures differ
    return np.abs(_motion(left, matched, zoom, corners)[:, 1])


def _motion(first: Any, second: Any, zoom: int, corners: Floats) -> Floats:
    """Each corner's shift by Lucas-Kanade. NaN where tracking back does not return to the corner."""
    if not len(corners):
        return corners
    start = (corners + 0.5) * zoom - 0.5
    settings: dict[str, Any] = {
        "winSize": (TRACKING_WINDOW * zoom,) * 2,
        "maxLevel": 4,
        "criteria": (cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_COUNT, 30, 0.01 * zoom),
        "minEigThreshold": 1e-4 / zoom**2,
    }
    there, found, _ = cv2.calcOpticalFlowPyrLK(first, second, start, start.copy(), **settings)
    back, found_back, _ = cv2.calcOpticalFlowPyrLK(second, first, there, there.copy(), **settings)
    tracked = np.logical_and(found, found_back).ravel() & (np.linalg.norm(back - start, axis=1) < ROUND_TRIP * zoom)
    return np.asarray(np.where(tracked[:, None], (there - start) / zoom, np.nan), np.float32)


def tags(pair: StereoPair) -> list[set[int]]:
    """The numbers of the AprilTags (36h11) that OpenCV reads in each view."""
    family = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    found = (cv2.aruco.ArucoDetector(family, parameters).detectMarkers(view)[1] for view in _grey(pair))
    return [set() if numbers is None else set(map(int, numbers.ravel())) for numbers in found]


def still_part(first: StereoPair, second: StereoPair) -> Mask | None:
    """Where nothing moved between two frames at the camera's size, as [2, H, W]. None if the camera moved."""
    before, after = _grey(first), _grey(second)
    if first.size != second.size or np.array_equal(before, after):  # a repeated frame cannot show flicker
        return None
    moved = np.linalg.norm(_motion(before[0], after[0], 1, features(first)), axis=1)
    if np.count_nonzero(moved < STILL) < max(len(moved) / 2, MIN_FEATURES):
        return None
    change = np.array(after, np.float32) - np.array(before)
    change -= np.median(change, axis=(1, 2), keepdims=True)  # the exposure may drift
    # Noise changes the picture about equally everywhere, so a much larger change is motion.
    energy = np.array([cv2.blur(view**2, (9, 9)) for view in change])
    return np.asarray(energy <= 3 * np.median(energy))


def flicker(frames: list[StereoPair], zoom: int = 1, where: Mask | None = None) -> float:
    """A pixel's standard deviation over frames of a still scene, in levels, as a root mean square."""
    views = np.array([_grey(pair) for pair in frames], np.float32)
    still = np.ones(views.shape[1:], bool) if where is None else where.repeat(zoom, 1).repeat(zoom, 2)
    pixels = views[:, still]
    pixels -= pixels.mean(axis=1, keepdims=True)  # the exposure may drift
    return float(np.sqrt(pixels.var(axis=0, ddof=1).mean()))


def texture_kept(frames: list[StereoPair], bicubic: list[StereoPair]) -> float:
    """The amplitude of faint detail in frames of a still scene, as a multiple of bicubic's.

    Only the detail that the frames share counts, so noise does not.
    """

    def detail(pair: StereoPair) -> Any:
        size = bicubic[0].size
        views = (cv2.resize(view.astype(np.float32), size, interpolation=cv2.INTER_LANCZOS4) for view in _grey(pair))
        return np.vstack([view - cv2.GaussianBlur(view, (0, 0), 2) for view in views])

    def shared(details: list[Any]) -> float:
        return float(sum((a * b)[faint].mean() for a, b in combinations(details, 2)))

    baseline = [detail(pair) for pair in bicubic]
    faint = cv2.dilate(cv2.blur(np.mean(baseline, 0) ** 2, (15, 15)), np.ones((15, 15))) < FAINT**2
    return math.sqrt(max(shared([detail(pair) for pair in frames]) / shared(baseline), 0))


def _grey(pair: StereoPair) -> list[Pixels]:
    return [np.ascontiguousarray(view) for view in pair.greyed().views]
