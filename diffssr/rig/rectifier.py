"""From rig files to rectified pairs and their projection matrices."""

from __future__ import annotations

import configparser
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.rig import kitti, opencv, robotics, zed
from diffssr.rig.geometry import Matrix, Rig, RigError

log = logging.getLogger(__name__)

RigFiles = PathLike | Sequence[PathLike]
MAX_BYTES = 10**8 // 2  # some OpenCV files hold their remap tables
PARSE_ERRORS = (ValueError, TypeError, AttributeError, OSError, SystemError, RecursionError, OverflowError)


def read_rig(files: list[Path], size: Size) -> Rig:
    """The rig for raw views of `size`. The format is told from the content."""
    try:
        texts = [file.read_text("utf-8-sig").strip() for file in files]
        if not all(texts):
            raise RigError("it is empty")
        if any("opencv-matrix" in text for text in texts):
            return opencv.read(texts, size)
        if max(map(len, texts)) > 10**5:
            raise RigError("it is over 100 kB and not an OpenCV file")
        if len(texts) == 1 and re.search(r"(?im)^\s*\[stereo\]", texts[0]):
            return zed.read(texts[0], size)
        if len(texts) == 1 and "P_rect_02" in texts[0]:
            return kitti.read(texts[0], size)
        return robotics.read(texts, size)
    except KeyError as error:
        cause = f"it lacks {error}"
    except RigError as error:
        cause = str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except (*PARSE_ERRORS, yaml.YAMLError, configparser.Error, cv2.error) as error:
        # OpenCV puts its own source file ahead of the reason.
        reason = " ".join(str(error.__cause__ or error).rpartition("error: ")[2].split())
        cause = f"it is malformed ({reason[:200]})"
    raise DiffssrError(f"Cannot use the rig {' and '.join(map(str, files))}: {cause}. `diffssr rig` makes a new one.")


class Rectifier:
    """Rectifies raw pairs by an OpenCV, ROS, Kalibr, EuRoC, ZED or KITTI rig. With no files, pairs pass through.

    `baseline_mm` sets the scale of a file whose unit is unknown.
    """

    def __init__(self, files: RigFiles = (), *, baseline_mm: float | None = None) -> None:
        paths = [files] if isinstance(files, (str, os.PathLike)) else files
        self.files = [existing_file(path, "a rig file", MAX_BYTES) for path in paths]
        if baseline_mm is not None and not (baseline_mm > 0 and self.files):
            raise DiffssrError("--baseline is a positive length in millimetres, and goes with --rig.")
        self._baseline_mm, self._size = baseline_mm, Size(0, 0)
        self._rig: Rig | None = None
        self._maps: list[tuple[Any, Any]] = []

    def rig_for(self, size: Size) -> Rig | None:
        """The geometry for raw views of `size`, or None without a rig."""
        if self.files and size != self._size:
            self._rig, self._size, self._maps = read_rig(self.files, size), size, []
            if not self._rig.metric and self._baseline_mm is None:
                log.warning(
                    "The rig's baseline is in no clear unit, so there is no camera_info. Give --baseline in mm."
                )
        return self._rig

    def __call__(self, pair: StereoPair) -> StereoPair:
        if (rig := self.rig_for(pair.size)) is None:
            return pair
        self._maps = self._maps or [camera.maps(rig.size) for camera in (rig.left, rig.right)]
        return StereoPair(*map(_remapped, (pair.left, pair.right), self._maps))

    def projections(self, size: Size) -> tuple[Matrix, Matrix] | None:
        """The 3x4 matrices, in metres, of the last rectified pair once scaled to `size`. None if they are unknown."""
        rig = self._rig
        if rig is None or not (rig.metric or self._baseline_mm):
            return None
        sx, sy = size.width / rig.size.width, size.height / rig.size.height
        # Scaling keeps pixel edges in place, and pixel centres are what the matrices count.
        scaling = np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])
        left, right = scaling @ rig.left.projection, scaling @ rig.right.projection
        if self._baseline_mm:
            right[0, 3] = left[0, 3] - right[0, 0] * self._baseline_mm / 1000
        return left, right


def _remapped(view: Pixels, maps: tuple[Any, Any]) -> Pixels:
    # OpenCV remaps four channels up to twice as fast as three, conversions included.
    wide = cv2.remap(cv2.cvtColor(view, cv2.COLOR_RGB2RGBA), *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.cvtColor(wide, cv2.COLOR_RGBA2RGB), np.uint8)
