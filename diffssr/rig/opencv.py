"""OpenCV's YAML and XML, which have no standard keys and no stated unit."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from diffssr.core.files import atomic_write
from diffssr.core.pair import Size
from diffssr.rig.geometry import Lens, Matrix, Rig, RigError, check_size, from_pose, numbers

log = logging.getLogger(__name__)

MATRIX, DISTORTION = "m|k|cm|mtx|cameramatrix|intrinsics?", "d|dist|distcoeffs?|distortion|distortioncoeff(icient)?s"
EYES = ("1|l|left", "2|r|right")
MAX_METRES, MIN_MILLIMETRES = 1.5, 30  # a baseline between them may be in centimetres, or in squares


def read(texts: list[str], size: Size) -> Rig:
    """One file, or intrinsics and extrinsics apart."""
    fields = {key: value for text in texts for key, value in _fields(text).items()}

    def find(pattern: str, what: str) -> Any:
        keys = [key for key in fields if re.fullmatch(pattern, key)]
        if len(keys) != 1:
            raise RigError(
                f"it has {' and '.join(keys) or 'no key'} for {what}. If it comes in two files, give --rig twice"
            )
        return fields[keys[0]]

    def lens(eye: str) -> Lens:
        matrix, distortion = (
            numbers(find(f"({kind})({eye})|({eye})({kind})", f"{what}{eye[0]}"))
            for kind, what in ((MATRIX, "the camera matrix M"), (DISTORTION, "the distortion D"))
        )
        model = str(fields.get("distortionmodel", ""))
        if len(distortion) == 4 and not model and eye == EYES[0]:
            log.warning("Reading 4 coefficients as k1 k2 p1 p2. For a fisheye, add `distortion_model: equidistant`.")
        return Lens(matrix.reshape(3, 3), distortion, model in ("equidistant", "fisheye"))

    left, right = map(lens, EYES)
    if "imagewidth" in fields:
        check_size([fields["imagewidth"], fields["imageheight"]], size)
    elif stated := [fields[key] for key in ("imagesize", "size", "resolution") if key in fields]:
        check_size(stated[0], size)
    elif np.abs(left.matrix[:2, 2] / size - 0.5).max() > 0.15:
        raise RigError(f"its image centre is far from that of {size} views, so it was calibrated at another size")
    rotation = numbers(find("r|rot|rotation(matrix)?", "the rotation R"))
    rotation = np.asarray(cv2.Rodrigues(rotation)[0]) if rotation.size == 3 else rotation.reshape(3, 3)
    shift = numbers(find("t|trans|translation(vector)?", "the translation T"), 3)
    baseline = float(np.linalg.norm(shift))
    if baseline >= MIN_MILLIMETRES:
        log.info("The rig file gives no unit: reading its baseline of %.1f as millimetres.", baseline)
        shift /= 1000
    return replace(from_pose(left, right, rotation, shift, size), metric=not MAX_METRES < baseline < MIN_MILLIMETRES)


def _fields(text: str) -> dict[str, Any]:
    if not text.startswith(("%YAML", "<")):
        text = "%YAML:1.0\n" + re.sub(r"(?m)^%YAML.*", "", text)
    storage = cv2.FileStorage(text + "\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    fields: dict[str, Any] = {}
    root = storage.root()
    for key in root.keys():  # noqa: SIM118
        node, name = root.getNode(key), re.sub("[^a-z0-9]", "", key.lower())
        if node.isMap():
            node = node.getNode("data")  # not `mat()`, which allocates whatever size the file claims
        items = [node.at(i) for i in range(min(node.size(), 17))] if node.isSeq() else None
        if items is not None:
            fields[name] = [item.real() if item.isReal() or item.isInt() else np.nan for item in items]
        else:
            fields[name] = node.string() if node.isString() else node.real()
    return fields


def write(path: Path, left: Lens, right: Lens, rotation: Matrix, shift: Matrix, size: Size) -> None:
    kind = ".xml" if path.suffix.lower() == ".xml" else ".yml"
    storage = cv2.FileStorage(kind, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.writeComment("X_right = R X_left + T, in metres")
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
