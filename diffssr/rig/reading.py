"""From rig files to a `Rig`."""

from __future__ import annotations

import configparser
import re
from pathlib import Path

import cv2
import yaml

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.rig import kitti, opencv, robotics, zed
from diffssr.rig.geometry import Rig, RigError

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
