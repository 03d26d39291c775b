"""From the entries of rig files to a `Rig`: find two cameras, their lenses, and what places one beside the other."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import cv2
import numpy as np

from diffssr.core.pair import Size
from diffssr.rig import keys, zed
from diffssr.rig.containers import Document
from diffssr.rig.geometry import (
    Lens,
    Matrix,
    Rig,
    RigCamera,
    RigError,
    check_rotation,
    from_pose,
    from_projections,
    intrinsics,
    scaling,
)
from diffssr.rig.keys import Fields

log = logging.getLogger(__name__)

FISHEYE = r"(pinhole|opencv)?(equi(distant)?|fisheye)|kannalabrandt\d?|kb4"
ORDINARY = r"|none|plumbbob|rational(polynomial)?|(pinhole)?radtan|radialtangential|brown(conrady)?|opencv|pinhole"
UNSUPPORTED = r"omni.*|ds(none)?|doublesphere|e?ucm.*|mei|fov|scaramuzza|ocam.*|equirectangular"
# By a key that only they have.
OTHER_FORMATS = {
    "value0": "a Basalt calibration",
    "cameradata": "a DepthAI calibration",
    "world2leftrot": "a RealSense calibration table",
}
# What a file may state once for all its cameras.
COMMON = ("size", "width", "height", "image width", "image height", "model", "distortion model", "fisheye")
MAX_METRES, MIN_MILLIMETRES = 1.5, 30  # a baseline between them may be in centimetres, or in squares
UNITS = {"m|met(er|re)s?": 1, "cm|centimet(er|re)s?": 0.01, "mm|millimet(er|re)s?": 0.001}
SEVERAL_FILES = "If it comes in two files, give --rig twice, left first"


def assemble(documents: list[Document], size: Size, choice: tuple[str, ...] = (), *, rectified: bool = False) -> Rig:
    """The rig for raw views of `size`. `choice` names the left and the right camera; `rectified` is of the views."""
    names = {keys.squashed(part) for document in documents for key in document for part in key}
    if other := next((OTHER_FORMATS[name] for name in OTHER_FORMATS if name in names), None):
        raise RigError(f"it is {other}, which is not read: give a Kalibr, ROS camera_info or OpenCV file")
    loose, named = keys.sort([zed.for_size(document, size) for document in documents])
    cameras, shared = _cameras(loose, named), Fields().joined(*loose)
    left, right = _chosen(cameras, choice)
    # ROS, Kalibr, KITTI and ORB-SLAM count in metres. OpenCV's T is in whatever unit the board was measured in.
    if (pose := _pose(cameras, left, right, shared)) is not None:
        rig = from_pose(_lens(left, size), _lens(right, size), pose[:3, :3].copy(), pose[:3, 3].copy(), size)
        metres = not any(role in fields for fields in (shared, right) for role in ("translation", "left to right"))
    elif left is not right and "projection" in left and "projection" in right:
        rig, metres = _projected(left, right, size, rectified), True
    else:
        rig, metres = _parallel(left, right, shared, size)
    return _in_metres(rig, shared, metres)


def _cameras(loose: list[Fields], named: dict[str, Fields]) -> list[Fields]:
    """In order, left first. A file that names none is itself a camera, as ROS's and EuRoC's are."""
    ordered = [named[name] for name in sorted(named, key=lambda name: (name.isdigit(), name.zfill(2)))]
    for roles in (("matrix", "fx"), ("projection",)):
        found = [fields for fields in ordered if any(role in fields for role in roles)]
        rest = [fields for fields in ordered if fields.name.isdigit() and fields not in found]
        if len(found) < 2:
            # A dump of a topic says the same many times.
            own = [f for i, f in enumerate(loose) if any(role in f for role in roles) and f not in loose[:i]]
            found = own + found
        if len(found) == len(rest) == 2:  # as mtxL and mtxR beside P1 and P2
            found = [camera.joined(more) for camera, more in zip(found, rest, strict=True)]
        if found:
            found = [replace(camera, name=camera.name or str(i)) for i, camera in enumerate(found)]
            return [camera.joined(*loose, roles=COMMON) for camera in found]
    raise RigError(
        "it has no camera matrix under a known name, such as K1, mtx_left or camera_matrix, so it is not an OpenCV, "
        f"ROS, Kalibr, EuRoC, ORB-SLAM, ZED, KITTI or Middlebury rig. {SEVERAL_FILES}"
    )


def _chosen(cameras: list[Fields], choice: tuple[str, ...]) -> tuple[Fields, Fields]:
    by_name = {camera.name: camera for camera in cameras}
    if choice:
        left, right = (by_name.get(keys.camera_name(name)) for name in choice)
        if left is None or right is None or left is right:
            raise RigError(f"{','.join(choice)} are not two of its cameras, which are {', '.join(by_name)}")
        return left, right
    if len(cameras) <= 2:
        return cameras[0], cameras[-1]
    lefts, rights = (
        [camera for camera in cameras if re.search(side, " ".join([camera.name, *camera.texts("label")]).lower())]
        for side in ("left|infra1", "right|infra2")
    )
    is_kitti = list(by_name) == list("0123") and "projection" in cameras[0]  # whose colour pair is the last
    labelled = len(lefts) == len(rights) == 1 and lefts != rights
    left, right = lefts + rights if labelled else cameras[2:] if is_kitti else cameras[:2]
    log.log(
        logging.INFO if labelled else logging.WARNING,
        "The rig has %d cameras (%s), and %s and %s are used. To choose, add them to its name, as in --rig FILE:%s.",
        *(len(cameras), ", ".join(by_name), left.name, right.name, "0,1" if is_kitti else ",".join([*by_name][1:3])),
    )
    return left, right


def _pose(cameras: list[Fields], left: Fields, right: Fields, shared: Fields) -> Matrix | None:
    """The 4x4 matrix that carries points from the left camera's frame to the right's, if the rig gives one."""
    if left is right:
        return None
    if "translation" in shared:
        return _rigid(shared)
    if "left to right" in shared:
        return _transform(shared, "left to right")
    if "right to left" in shared:
        return np.linalg.inv(_transform(shared, "right to left"))

    def chained(camera: Fields) -> Matrix:
        links = [_transform(link, "from previous") for link in cameras[1 : cameras.index(camera) + 1]]
        return reduce(np.matmul, reversed(links), np.eye(4))

    into: Callable[[Fields], Matrix]  # a camera's frame, from one that both share
    if all("from previous" in camera for camera in cameras[1:]):
        into = chained
    elif all("from body" in camera or "to body" in camera for camera in (left, right)):
        into = _from_body
    elif "translation" in right and "projection" not in right:
        into = lambda camera: _rigid(camera) if "translation" in camera else np.eye(4)  # noqa: E731
    else:
        return None
    return into(right) @ np.linalg.inv(into(left))


def _from_body(camera: Fields) -> Matrix:
    return _transform(camera, "from body") if "from body" in camera else np.linalg.inv(_transform(camera, "to body"))


def _transform(fields: Fields, role: str) -> Matrix:
    rows = fields.numbers(role, 12, 16)[:12].reshape(3, 4)
    check_rotation(rows[:, :3])
    return np.vstack([rows, (0, 0, 0, 1)])


def _rigid(fields: Fields) -> Matrix:
    return np.vstack([np.c_[_rotation(fields, "rotation"), fields.numbers("translation", 3)], (0, 0, 0, 1)])


def _rotation(fields: Fields, role: str) -> Matrix:
    values = fields.numbers(role, 3, 9)
    check_rotation(rotation := values.reshape(3, 3) if values.size == 9 else np.asarray(cv2.Rodrigues(values)[0]))
    return rotation


def _projected(left: Fields, right: Fields, size: Size, rectified: bool) -> Rig:
    """From cameras that give their own rectification."""
    output = size
    if "rectified size" in left:  # KITTI's, whose benchmarks hold images of that size
        output = Size(*map(int, left.numbers("rectified size", 2)))
        if not 0 < min(output) <= max(output) <= 2 * max(size):
            raise RigError(f"its rectified size of {output} does not fit views of {size}")

    def camera(fields: Fields) -> RigCamera:
        projection = fields.numbers("projection", 12).reshape(3, 4)
        roles = [role for role in ("rectification", "rotation") if role in fields]
        rotation = _rotation(fields, roles[0]) if roles and fields.numbers(roles[0]).any() else np.eye(3)
        if "rectified size" in fields and size == output:
            return RigCamera.already_rectified(projection, rotation)
        if rectified or not ("matrix" in fields or "fx" in fields):
            return RigCamera.already_rectified(_sized(fields, projection, size), rotation)
        return RigCamera(_lens(fields, size), rotation, _sized(fields, projection, size))

    return from_projections(camera(left), camera(right), output)


def _parallel(left: Fields, right: Fields, shared: Fields, size: Size) -> tuple[Rig, bool]:
    """From a baseline alone, which describes rectified views. Also whether it is known to be in metres."""
    has_baseline = "baseline" in shared or "focal baseline" in shared
    if left is right and not has_baseline:
        raise RigError(f"it describes one camera, or two that are the same and have no baseline. {SEVERAL_FILES}")
    lenses = [_lens(camera, size, needs_distortion=False) for camera in (left, right)]
    if not has_baseline or any(lens.fisheye or lens.distortion.any() for lens in lenses):
        raise RigError(f"it has two lenses, but no rotation R and translation T between them. {SEVERAL_FILES}")
    given = "baseline" in shared
    baseline = shared.number("baseline") if given else shared.number("focal baseline") / lenses[0].matrix[0, 0]
    first, second = (RigCamera.already_rectified(np.c_[lens.matrix, np.zeros(3)]) for lens in lenses)
    rig = Rig(first, second, size, warps=False).with_baseline(abs(baseline))
    key = keys.squashed(shared.key("baseline")) if given else "m"
    if key.endswith("mm"):
        return rig.with_baseline(rig.baseline / 1000), True
    return rig, key.endswith(("m", "stereob"))


def _lens(fields: Fields, size: Size, *, needs_distortion: bool = True) -> Lens:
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
    return replace(lens, matrix=_sized(fields, matrix, size))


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


def _sized(fields: Fields, matrix: Matrix, size: Size) -> Matrix:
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


def _in_metres(rig: Rig, shared: Fields, should_be: bool) -> Rig:
    """`should_be` is whether the format counts in metres. Boards get measured in other units all the same."""
    length = rig.baseline
    for pattern, metres in UNITS.items():
        if any(re.fullmatch(pattern, text.lower()) for text in shared.texts("unit")):
            return rig.with_baseline(length * metres)
    in_squares = not should_be and any(re.fullmatch(r"1\.?0*", text) for text in shared.texts("square"))
    if length >= MIN_MILLIMETRES:
        remark = f"The rig's baseline of {length:.1f} is read as millimetres."
        return replace(
            rig.with_baseline(length / 1000), remark=(logging.WARNING if should_be else logging.INFO, remark)
        )
    if should_be:
        remark = f"The rig's baseline of {length:.1f} m is unusually long."
        return replace(rig, remark=(logging.WARNING, remark)) if length > MAX_METRES else rig
    if length > MAX_METRES or in_squares:
        remark = f"The rig's baseline of {length:.3g} is in no clear unit, so there is no camera_info."
        return replace(rig, metric=False, remark=(logging.WARNING, remark))
    return replace(rig, remark=(logging.INFO, f"The rig's baseline of {length:.3g} is read as metres."))
