"""From the entries of rig files to a `Geometry`: which two cameras, what places them, and in which unit."""

from __future__ import annotations

import logging
import math
import re
from dataclasses import replace

import numpy as np

from diffssr.core.pair import Size
from diffssr.rig import keys, stella, zed
from diffssr.rig.containers import Document
from diffssr.rig.geometry import (
    Eye,
    Geometry,
    Matrix,
    Remark,
    RigError,
    from_pose,
    from_projections,
    in_file,
)
from diffssr.rig.keys import Fields
from diffssr.rig.lenses import at_size, lens_of, matrix_of, stated_size
from diffssr.rig.poses import pose_between, rotation_of

log = logging.getLogger(__name__)

# By a key that only they have.
OTHER_FORMATS = {
    "value0": "a Basalt calibration",
    "cameradata": "a DepthAI calibration",
    "world2leftrot": "a RealSense calibration table",
}
# What a file may state once for all its cameras.
COMMON = (
    *("size", "width", "height", "image width", "image height", *keys.POSSIBLE_SIZES),
    *("model", "distortion model", "fisheye"),
)
# A file with none of these adds nothing to a rig.
GEOMETRIC = (
    *("matrix", "fx", "projection", "distortion", "rotation", "translation", "baseline", "focal baseline"),
    *("left to right", "right to left", "from previous", "from body", "to body"),
)
MAX_METRES, MIN_MILLIMETRES = 1.5, 30  # a baseline between them may be in centimetres, or in squares
MIN_METRES = 0.002  # an endoscope's is longer
UNITS = {"m|met(er|re)s?": 1, "cm|centimet(er|re)s?": 0.01, "mm|millimet(er|re)s?": 0.001}
SEVERAL_FILES = "If it comes in two files, give --rig twice, left first"


def assemble(
    files: list[list[Document]], size: Size, choice: tuple[str, ...] = (), *, rectified: bool = False
) -> Geometry:
    """For views of `size`. `choice` names the left and the right camera. `rectified` is of the views."""
    loose, named = keys.sort([_in_ordinary_names(documents, size, file) for file, documents in enumerate(files)])
    rectified = rectified or any("rect" in name.lower() for name in choice)
    try:
        return _geometry(_cameras(loose, named), Fields().joined(*loose), size, choice, rectified)
    except RigError as error:
        used = {fields.file(role) for fields in (*loose, *named.values()) for role in GEOMETRIC}
        idle = [file for file in range(len(files)) if file not in used]
        if error.file is None and 0 < len(idle) < len(files):
            with in_file(idle[0]):
                raise RigError("it has no camera matrix and no pose under a known name") from error
        raise


def is_kitti(files: list[list[Document]]) -> bool:
    """Whether it has KITTI's four cameras, of which 0 and 1 are the grey pair and 2 and 3 the colour pair."""
    return _are_kitti([fields for _, fields in sorted(keys.sort(files)[1].items())])


def _are_kitti(cameras: list[Fields]) -> bool:
    return [camera.name for camera in cameras if "projection" in camera] == list("0123") and len(cameras) == 4


def _in_ordinary_names(documents: list[Document], size: Size, file: int) -> list[Document]:
    names = {keys.squashed(part) for document in documents for key in document for part in key}
    with in_file(file):
        if other := next((OTHER_FORMATS[name] for name in OTHER_FORMATS if name in names), None):
            raise RigError(f"it is {other}, which is not read: give a Kalibr, ROS camera_info or OpenCV file")
        return [stella.translated(zed.for_size(document, size)) for document in documents]


def _geometry(cameras: list[Fields], shared: Fields, size: Size, choice: tuple[str, ...], rectified: bool) -> Geometry:
    left, right = _named(cameras, choice) if choice else _likeliest(cameras, size)
    pose = pose_between(cameras, left, right, shared)
    # ROS, Kalibr, KITTI and ORB-SLAM count in metres. OpenCV's T is in whatever unit the board was measured in.
    in_opencv_units = any(role in fields for fields in (shared, right) for role in ("translation", "left to right"))
    projects = left is not right and "projection" in left and "projection" in right
    if projects and (pose is None or rectified):
        geometry, metres = _projected(left, right, size, rectified), pose is None or not in_opencv_units
    elif pose is None:
        geometry, metres = _parallel(left, right, shared, size)
    elif rectified and "rectified matrix" in left:
        geometry = Geometry(_once_rectified(left, size), _once_rectified(right, size), size, warps=False)
        geometry, metres = geometry.with_baseline(math.hypot(*pose[:3, 3])), True
    else:
        geometry = from_pose(lens_of(left, size), lens_of(right, size), pose[:3, :3].copy(), pose[:3, 3].copy(), size)
        metres = not in_opencv_units
    return _in_metres(geometry, shared, metres)


def _once_rectified(fields: Fields, size: Size) -> Eye:
    matrix = at_size(fields, matrix_of(fields, "rectified matrix"), size)
    return Eye.already_rectified(np.c_[matrix, np.zeros(3)], _rectification(fields))


def _rectification(fields: Fields) -> Matrix:
    roles = [role for role in ("rectification", "rotation") if role in fields]
    return rotation_of(fields, roles[0]) if roles and fields.numbers(roles[0]).any() else np.eye(3)


def _cameras(loose: list[Fields], named: dict[str, Fields]) -> list[Fields]:
    """In order, left first. A file that names none is itself a camera, as ROS's and EuRoC's are."""
    ordered = [named[name] for name in sorted(named, key=lambda name: (name.isdigit(), name.zfill(3)))]
    for roles in (("matrix", "fx"), ("projection",)):
        found = _having(ordered, roles)
        rest = [fields for fields in ordered if fields.name.isdigit() and fields not in found]
        if len(found) < 2:
            found = _having(loose, roles) + found
        if len(found) == len(rest) == 2:  # as mtxL and mtxR beside P1 and P2
            found = [camera.joined(more) for camera, more in zip(found, rest, strict=True)]
        if found:
            found = [replace(camera, name=camera.name or str(i)) for i, camera in enumerate(found)]
            return [camera.joined(*loose, roles=COMMON) for camera in found]
    raise RigError(
        "it has no camera matrix under a known name, such as K1, mtx_left or camera_matrix, so it is not an OpenCV, "
        "ROS, Kalibr, EuRoC, ORB-SLAM, stella_vslam, OKVIS, VINS, ZED, DSEC, KITTI or Middlebury rig. "
        f"Remap tables alone give no geometry. {SEVERAL_FILES}"
    )


def _having(candidates: list[Fields], roles: tuple[str, ...]) -> list[Fields]:
    return [fields for fields in candidates if any(role in fields for role in roles)]


def _named(cameras: list[Fields], choice: tuple[str, ...]) -> tuple[Fields, Fields]:
    by_name = {camera.name: camera for camera in cameras}
    left, right = (by_name.get(keys.camera_name(name)) for name in choice)
    if left is None or right is None or left is right:
        raise RigError(f"{','.join(choice)} are not two of its cameras, which are {', '.join(by_name)}")
    return left, right


def _likeliest(cameras: list[Fields], size: Size) -> tuple[Fields, Fields]:
    """Of several cameras, those of the views' size, and of those the two that are called left and right."""
    if len(cameras) <= 2:
        return cameras[0], cameras[-1]
    fitting = [camera for camera in cameras if np.array_equal(stated_size(camera), size)]  # type: ignore[arg-type]
    fitting = fitting if len(fitting) >= 2 else cameras
    lefts, rights = (
        [camera for camera in fitting if re.search(side, " ".join([camera.name, *camera.texts("label")]).lower())]
        for side in ("left|infra1", "right|infra2")
    )
    labelled = len(lefts) == len(rights) == 1 and lefts != rights
    left, right = lefts + rights if labelled else cameras[2:] if _are_kitti(cameras) else fitting[:2]
    names = [camera.name for camera in cameras]
    example = names[1:3] if left is cameras[0] else names[:2]
    log.log(
        logging.INFO if labelled or len(fitting) == 2 else logging.WARNING,
        "The rig has %d cameras (%s), and %s and %s are used. To choose, add them to its name, as in --rig FILE:%s.",
        *(len(cameras), ", ".join(names), left.name, right.name, ",".join(example)),
    )
    return left, right


def _projected(left: Fields, right: Fields, size: Size, rectified: bool) -> Geometry:
    """From cameras that give their own rectification."""
    output = size
    if "rectified size" in left:  # KITTI's, whose benchmarks hold images of that size
        output = Size(*map(int, left.numbers("rectified size", 2)))
        if not 0 < min(output) <= max(output) <= 2 * max(size):
            raise RigError(f"its rectified size of {output} does not fit views of {size}")

    def eye(fields: Fields) -> Eye:
        with in_file(fields.file("projection")):
            projection = fields.numbers("projection", 12).reshape(3, 4)
            rotation = _rectification(fields)
            if "rectified size" in fields and size == output:
                return Eye.already_rectified(projection, rotation)
            if rectified or not ("matrix" in fields or "fx" in fields):
                return Eye.already_rectified(at_size(fields, projection, size), rotation)
            return Eye(lens_of(fields, size), rotation, at_size(fields, projection, size))

    geometry = from_projections(eye(left), eye(right), output)
    if all("rectified size" in fields and "translation" in fields for fields in (left, right)):
        # DrivingStereo's half-size files halve the focal length in P, and leave Tx as it was.
        apart = math.dist(left.numbers("translation", 3), right.numbers("translation", 3))
        if 1.5 * apart < geometry.baseline < 10 * apart:
            log.info("The rig's P has a baseline of %.3f and its T one of %.3f. T is used.", geometry.baseline, apart)
            return geometry.with_baseline(apart)
    return geometry


def _parallel(left: Fields, right: Fields, shared: Fields, size: Size) -> tuple[Geometry, bool]:
    """From a baseline alone, which describes rectified views. Also whether it is known to be in metres."""
    has_baseline = "baseline" in shared or "focal baseline" in shared
    if left is right and not has_baseline:
        raise RigError(f"it describes one camera. {SEVERAL_FILES}")
    lenses = [lens_of(camera, size, needs_distortion=False) for camera in (left, right)]
    if not has_baseline or any(lens.fisheye or lens.distortion.any() for lens in lenses):
        raise RigError(f"it has two lenses, but no rotation R and translation T between them. {SEVERAL_FILES}")
    given = "baseline" in shared
    baseline = shared.number("baseline") if given else shared.number("focal baseline") / lenses[0].matrix[0, 0]
    first, second = (Eye.already_rectified(np.c_[lens.matrix, np.zeros(3)]) for lens in lenses)
    geometry = Geometry(first, second, size, warps=False).with_baseline(abs(baseline))
    key = keys.squashed(shared.key("baseline")) if given else "m"
    if key.endswith("mm"):
        return geometry.with_baseline(geometry.baseline / 1000), True
    return geometry, key.endswith(("m", "stereob"))


def _in_metres(geometry: Geometry, shared: Fields, should_be: bool) -> Geometry:
    """`should_be` is whether the format counts in metres. Boards get measured in other units all the same."""
    length = geometry.baseline
    for pattern, metres in UNITS.items():
        if any(re.fullmatch(pattern, text.lower()) for text in shared.texts("unit")):
            return geometry.with_baseline(length * metres)
    in_squares = not should_be and any(re.fullmatch(r"1\.?0*", text) for text in shared.texts("square"))
    if length >= MIN_MILLIMETRES:
        remark = f"The rig's baseline of {length:.1f} is read as millimetres."
        return replace(
            geometry.with_baseline(length / 1000), remark=Remark(logging.WARNING if should_be else logging.INFO, remark)
        )
    if length < MIN_METRES:
        return replace(
            geometry, remark=Remark(logging.WARNING, f"The rig's baseline of {length:.2g} m is unusually short.")
        )
    if should_be:
        remark = f"The rig's baseline of {length:.1f} m is unusually long."
        return replace(geometry, remark=Remark(logging.WARNING, remark)) if length > MAX_METRES else geometry
    if length > MAX_METRES or in_squares:
        remark = f"The rig's baseline of {length:.3g} is in no clear unit, so there is no camera_info."
        return replace(geometry, metric=False, remark=Remark(logging.WARNING, remark))
    return replace(geometry, remark=Remark(logging.INFO, f"The rig's baseline of {length:.3g} is read as metres."))
