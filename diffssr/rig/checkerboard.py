"""Calibrating a rig from pairs that show a checkerboard."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import atomic_write
from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.rig.geometry import Lens, Matrix

log = logging.getLogger(__name__)

MIN_VIEWS, MAX_ERROR = 8, 1.0
MIN_MOVE = 0.03  # of the image's width, between two kept poses
K3_GAIN = 0.9  # of the error without it
MIN_TILT = np.radians(10)  # boards that all face one way leave the focal length open


@dataclass(frozen=True)
class BoardCalibration:
    views: int
    reprojection_error: float  # RMS, in pixels
    baseline_mm: float


def calibrate(pairs: Iterable[StereoPair], board: Size, square_mm: float, output: Path, views: int) -> BoardCalibration:
    if min(board) < 3 or max(board) > 100 or not 0 < square_mm < 1e5 or views < MIN_VIEWS:
        raise DiffssrError(
            f"--board counts inner corners, 3 to 100 a side; --square is positive; --views is {MIN_VIEWS} or more."
        )
    found, size = _collect(pairs, board, views)
    if len(found) < MIN_VIEWS:
        raise DiffssrError(
            f"Both eyes saw a {board} board in {len(found)} distinct poses, and {MIN_VIEWS} are needed. "
            "--board counts inner corners, not squares. Hold the whole board in both views, and move it between shots."
        )
    grid = np.zeros((board.width * board.height, 3), np.float32)
    grid[:, :2] = np.mgrid[: board.width, : board.height].T.reshape(-1, 2) * square_mm / 1000
    points, eyes = [grid] * len(found), [[pair[eye] for pair in found] for eye in (0, 1)]
    # k3 runs wild beyond where the board has been, so it is fitted only if the lens needs it.
    plain, full = (_fit(points, eyes, size, flags) for flags in (cv2.CALIB_FIX_K3, 0))
    error, k1, d1, k2, d2, rotation, shift, *_ = full if full[0] < K3_GAIN * plain[0] else plain
    if error > MAX_ERROR:
        raise CheckError(
            f"The fit is {error:.1f} px off, over {MAX_ERROR:g}. Use a flat board and hold it still for each shot. "
            "For a fisheye lens, calibrate with Kalibr."
        )
    if shift.flat[0] > 0:
        raise DiffssrError(
            "The eyes are swapped: the right view comes first. Add --swap, or take it away, here and when streaming."
        )
    left, right = (Lens(np.asarray(k), np.ravel(d)) for k, d in ((k1, d1), (k2, d2)))
    _write(output, left, right, np.asarray(rotation), np.asarray(shift).reshape(3, 1), size)
    return BoardCalibration(len(found), float(error), 1000 * float(np.linalg.norm(shift)))


def _fit(points: list[Any], eyes: list[list[Any]], size: Size, flags: int) -> tuple[Any, ...]:
    none: Any = None
    (_, k1, d1, turns, _), (_, k2, d2, *_) = (
        cv2.calibrateCamera(points, eye, size, none, none, flags=flags) for eye in eyes
    )
    normals = np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns])
    if np.abs(normals @ normals.T).min() > np.cos(MIN_TILT):
        raise CheckError("The board faced the same way in every shot, which leaves the focal length open. Tilt it.")
    flags |= cv2.CALIB_USE_INTRINSIC_GUESS
    return cv2.stereoCalibrate(points, eyes[0], eyes[1], k1, d1, k2, d2, size, flags=flags)


def _collect(pairs: Iterable[StereoPair], board: Size, views: int) -> tuple[list[tuple[Any, Any]], Size]:
    found: list[tuple[Any, Any]] = []
    size = Size(0, 0)
    for pair in pairs:
        if found and pair.size != size:
            raise DiffssrError(f"The views change size from {size} to {pair.size}. Give pairs from one camera mode.")
        size, left = pair.size, _corners(pair.left, board)
        if left is None or any(np.abs(left - seen).mean() < MIN_MOVE * size.width for seen, _ in found):
            continue
        if (right := _corners(pair.right, board)) is None:
            continue
        # A board looks the same after half a turn, so the two eyes may number it from opposite ends.
        found.append((left, right if np.sum((left[-1] - left[0]) * (right[-1] - right[0])) > 0 else right[::-1].copy()))
        log.info("Board %d of %d. Move it, tilt it, and reach the corners of the picture.", len(found), views)
        if len(found) == views:
            break
    return found, size


def _corners(view: Pixels, board: Size) -> Any:
    grey = cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)
    seen, corners = cv2.findChessboardCornersSB(grey, board)
    if not seen:
        return None
    grid = corners.reshape(board.height, board.width, 2)
    spacing = min(np.linalg.norm(np.diff(grid, axis=axis), axis=-1).min() for axis in (0, 1))
    reach = int(np.clip(spacing / 3, 2, 11))  # the search must not reach the next corner
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-3)
    return cv2.cornerSubPix(grey, corners.reshape(-1, 1, 2), (reach, reach), (-1, -1), stop)


def _write(path: Path, left: Lens, right: Lens, rotation: Matrix, shift: Matrix, size: Size) -> None:
    kind = path.suffix.lower() if path.suffix.lower() in (".xml", ".json") else ".yml"
    storage = cv2.FileStorage(kind, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("convention", "X_right is R X_left + T")  # not a comment, which JSON lacks
    storage.write("unit", "m")
    storage.write("image_width", size.width)
    storage.write("image_height", size.height)
    matrices = {
        "M1": left.matrix,
        "D1": left.distortion,
        "M2": right.matrix,
        "D2": right.distortion,
        "R": rotation,
        "T": shift,
    }
    for key, matrix in matrices.items():
        storage.write(key, np.atleast_2d(matrix))
    with atomic_write(path) as draft:
        draft.write_text(storage.releaseAndGetString())
