"""One camera's lens from its entries in a rig file, once it is known to be of the views' size."""

from __future__ import annotations

import logging
import re
from dataclasses import replace

import numpy as np

from diffssr.core.pair import Size
from diffssr.rig import keys
from diffssr.rig.geometry import Lens, Matrix, RigError, intrinsics, scaling
from diffssr.rig.keys import Fields

log = logging.getLogger(__name__)

FISHEYE = r"(pinhole|opencv)?(equi(distant)?|fisheye)|kannalabrandt\d?|kb4"
ORDINARY = r"|none|plumbbob|rational(polynomial)?|(pinhole)?radtan|radialtangential|brown(conrady)?|opencv|pinhole"
UNSUPPORTED = r"omni.*|ds(none)?|doublesphere|e?ucm.*|mei|fov|scaramuzza|ocam.*|equirectangular"


def lens_of(fields: Fields, size: Size, *, needs_distortion: bool = True) -> Lens:
    model = _is_fisheye(fields)
    if "matrix" in fields:
        values = fields.numbers("matrix", 4, 9)
        matrix = values.reshape(3, 3) if values.size == 9 else intrinsics(*values)
    else:
        matrix = intrinsics(*map(fields.number, ("fx", "fy", "cx", "cy")))
    if matrix[2, :2].any():
        raise RigError("its camera matrix is transposed, as MATLAB's is: convert it with stereoParametersToOpenCV")
    coefficients = [name for name in ("k1", "k2", "k3", "k4", "k5", "k6") if name in fields]
    if "distortion" in fields:
        distortion = fields.numbers("distortion")
        if model is None and keys.squashed(fields.key("distortion")).endswith("fe"):  # as Stereolabs' tool names it
            model = True
        if model is None and len(distortion) == 4 and distortion.any():
            log.warning("Reading 4 coefficients as k1 k2 p1 p2. For a fisheye, add `distortion_model: equidistant`.")
        # ROS pads a fisheye's four coefficients with a zero, and gives none for a perfect lens.
        if model and not distortion[4:].any():
            distortion = distortion[:4]
        distortion = distortion if len(distortion) else np.zeros(4)
    elif model or ("k4" in fields and "p1" not in fields and "p2" not in fields):
        model, distortion = True, np.array([fields.number(name) for name in coefficients])
    elif coefficients:
        rest = (fields.number(name) if name in fields else 0 for name in ("p1", "p2", "k3", "k4", "k5", "k6"))
        distortion = np.array([fields.number("k1"), fields.number("k2"), *rest])
    elif needs_distortion and "none" not in map(keys.squashed, fields.texts("distortion model")):
        raise RigError(f"it has no distortion for camera {fields.name} under a known name, such as D1 or dist_left")
    else:
        distortion = np.zeros(5)
    lens = Lens(matrix, distortion, bool(model))
    return replace(lens, matrix=at_size(fields, matrix, size))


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


def at_size(fields: Fields, matrix: Matrix, size: Size) -> Matrix:
    """A camera's or a projection's matrix, once it is known to be of views of `size`."""

    def off_centre(sides: Matrix) -> float:
        return float(np.abs(matrix[:2, 2] / np.maximum(sides, 1) - 0.5).max())

    if "image width" not in fields and "size" in fields:
        # It may be an array's shape, with the height first.
        stated = fields.numbers("size", 2, 3)[:2]
        stated = stated[::-1] if tuple(stated) != size and off_centre(stated[::-1]) < off_centre(stated) else stated
    elif "image width" in fields or "width" in fields:
        prefix = "image " if "image width" in fields else ""
        stated = np.array([fields.number(prefix + side) for side in ("width", "height")])
    elif off_centre(np.array(size)) > 0.15:
        raise RigError(f"its image centre is far from that of {size} views, so it was calibrated at another size")
    else:
        return matrix
    if tuple(stated) == size:
        return matrix
    binning = np.array([max(fields.number(role), 1) if role in fields else 1 for role in ("binning x", "binning y")])
    if tuple(stated // binning) == size:
        return scaling(*(1 / binning)) @ matrix
    raise RigError(
        f"it was calibrated at {stated[0]:.0f}x{stated[1]:.0f} and the views are {size}. Sensor modes crop "
        "differently, so it cannot be scaled: capture at its size, or calibrate at this one"
    )
