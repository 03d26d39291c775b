"""One camera's lens from its entries in a rig file, once it is known to be of the views' size."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from itertools import product

import numpy as np

from diffssr.core.pair import Size
from diffssr.rig import keys
from diffssr.rig.geometry import Lens, Matrix, RigError, in_file, intrinsics, scaling
from diffssr.rig.keys import Fields

log = logging.getLogger(__name__)

FISHEYE = r"(pinhole|opencv)?(equi(distant)?|fisheye)|kannalabrandt\d?|kb4"
ORDINARY = r"|none|plumbbob8?|rational(polynomial)?|(pinhole)?radtan|radialtangential8?|brown(conrady)?|opencv|pinhole"
UNSUPPORTED = r"omni.*|ds(none)?|doublesphere|e?ucm.*|mei|fov|scaramuzza|ocam.*|equirectangular"
INTRINSICS = ("fx", "fy", "cx", "cy")
MAX_OFF_CENTRE = 0.15  # of a side, between the image centre and the middle of the picture


def lens_of(fields: Fields, size: Size, *, needs_distortion: bool = True) -> Lens:
    with in_file(fields.file("matrix", "fx")):
        fisheye = _is_fisheye(fields)
        matrix = matrix_of(fields, "matrix") if "matrix" in fields else intrinsics(*map(fields.number, INTRINSICS))
        lens = Lens(matrix, *_distortion(fields, fisheye, needs_distortion))
        return replace(lens, matrix=at_size(fields, matrix, size))


def matrix_of(fields: Fields, role: str) -> Matrix:
    values = fields.numbers(role, 4, 9)
    matrix = values.reshape(3, 3) if values.size == 9 else intrinsics(*values)
    if matrix[2, :2].any():
        raise RigError("its camera matrix is transposed, as MATLAB's is: convert it with stereoParametersToOpenCV")
    return matrix


def _distortion(fields: Fields, fisheye: bool | None, needed: bool) -> tuple[Matrix, bool]:
    """The coefficients in OpenCV's order, and whether they are a fisheye's."""
    if "distortion" in fields:
        return _listed_distortion(fields, fisheye)
    coefficients = [name for name in ("k1", "k2", "k3", "k4", "k5", "k6") if name in fields]
    if fisheye or ("k4" in fields and "p1" not in fields and "p2" not in fields):
        return np.array([fields.number(name) for name in coefficients]), True
    if coefficients:
        rest = (fields.number(name) if name in fields else 0 for name in ("p1", "p2", "k3", "k4", "k5", "k6"))
        return np.array([fields.number("k1"), fields.number("k2"), *rest]), False
    if needed and "none" not in map(keys.squashed, fields.texts("distortion model")):
        raise RigError(f"it has no distortion for camera {fields.name} under a known name, such as D1 or dist_left")
    return np.zeros(5), False


def _listed_distortion(fields: Fields, fisheye: bool | None) -> tuple[Matrix, bool]:
    distortion = fields.numbers("distortion")
    if fisheye is None and keys.squashed(fields.key("distortion")).endswith("fe"):  # as Stereolabs' tool names it
        fisheye = True
    if fisheye is None and len(distortion) == 4 and distortion.any():
        log.warning("Reading 4 coefficients as k1 k2 p1 p2. For a fisheye, add `distortion_model: equidistant`.")
    # ROS pads a fisheye's four coefficients with a zero, and gives none for a perfect lens.
    if fisheye and not distortion[4:].any():
        distortion = distortion[:4]
    return (distortion if len(distortion) else np.zeros(4)), bool(fisheye)


def _is_fisheye(fields: Fields) -> bool | None:
    """None if the file does not say."""
    stated, models = fields.texts("distortion model"), fields.texts("model")
    for text in stated + models:
        name = keys.squashed(text)
        if re.fullmatch(UNSUPPORTED, name) or (text in stated and not re.fullmatch(f"{FISHEYE}|{ORDINARY}", name)):
            raise RigError(
                f"its lens model `{text[:40]}` is not supported: calibrate as a pinhole with radtan (plumb_bob), "
                "rational_polynomial or equidistant distortion"
            )
    flags = [text.lower() in ("1", "true", "yes") for text in fields.texts("fisheye")]
    if any(flags) or any(re.fullmatch(FISHEYE, keys.squashed(text)) for text in stated + models):
        return True
    return False if stated or flags else None


def stated_size(fields: Fields) -> Matrix | None:
    """Under one of the usual names. An array's shape has the height first."""
    if "image width" not in fields and "size" in fields:
        return fields.numbers("size", 2, 3)[:2]
    for prefix in ("image ", ""):
        if f"{prefix}width" in fields:
            return np.array([fields.number(prefix + side) for side in ("width", "height")])
    return None


def _possible_sizes(fields: Fields) -> list[Matrix]:
    """Pairs of numbers under any other name for a size. They may as well be of a board or of a sensor in mm."""

    def lists(role: str, *counts: int) -> list[list[float]]:
        texts = [text.split() for text in fields.texts(role) if re.fullmatch(r"(\d{1,9}(\.0*)?( |$))+", text)]
        return [[float(word) for word in words] for words in texts if len(words) in counts]

    sides = product(lists("possible width", 1), lists("possible height", 1))
    pairs = [np.array(numbers[:2]) for numbers in lists("possible size", 2, 3)]
    return [*(np.array(width + height) for width, height in sides), *pairs, *(pair[::-1] for pair in pairs)]


def at_size(fields: Fields, matrix: Matrix, size: Size) -> Matrix:
    """A camera's or a projection's matrix, once it is known to be of views of `size`."""

    def off_centre(sides: Matrix) -> float:
        return float(np.abs(matrix[:2, 2] / np.maximum(sides, 1) - 0.5).max())

    if (stated := stated_size(fields)) is not None:
        sizes = [stated, stated[::-1]] if "image width" not in fields and "size" in fields else [stated]
        if tuple(stated) == size:
            return matrix
    else:
        sizes = [sides for sides in _possible_sizes(fields) if off_centre(sides) <= MAX_OFF_CENTRE]
        if size in map(tuple, sizes) or (not sizes and off_centre(np.array(size)) <= MAX_OFF_CENTRE):
            return matrix
    if not sizes:
        raise RigError(f"its image centre is far from that of {size} views, so it was calibrated at another size")
    return _readout(fields, min(sizes, key=off_centre), size) @ matrix


def _readout(fields: Fields, stated: Matrix, size: Size) -> Matrix:
    """From the calibrated pixels to those of the views. A ROS camera may crop its sensor, and then bin it."""
    binning = np.array([max(fields.number(role), 1) if role in fields else 1 for role in ("binning x", "binning y")])
    x, y, *cropped = (fields.number(role) if role in fields else 0 for role in keys.SENSOR_ROI)
    if tuple(cropped // binning) == size:
        return scaling(*(1 / binning)) @ intrinsics(1, 1, -x, -y)
    if tuple(stated // binning) == size:
        return scaling(*(1 / binning))
    raise RigError(
        f"it was calibrated at {stated[0]:.0f}x{stated[1]:.0f} and the views are {size}. Sensor modes crop "
        "differently, so it cannot be scaled: capture at its size, or calibrate at this one"
    )
