"""From the entries of rig files to a `Geometry`: which two cameras, what places them, and in which unit."""

from __future__ import annotations

import logging
import re
from dataclasses import replace

import numpy as np

from diffssr.core.pair import Size
from diffssr.rig import keys, zed
from diffssr.rig.containers import Document
from diffssr.rig.geometry import (
    Eye,
    Geometry,
    Remark,
    RigError,
    from_pose,
    from_projections,
)
from diffssr.rig.keys import Fields
from diffssr.rig.lenses import at_size, lens_of
from diffssr.rig.poses import pose_between, rotation_of

log = logging.getLogger(__name__)

# By a key that only they have.
OTHER_FORMATS = {
    "value0": "a Basalt calibration",
    "cameradata": "a DepthAI calibration",
    "world2leftrot": "a RealSense calibration table",
}
# What a file may state once for all its cameras.
COMMON = ("size", "width", "height", "image width", "image height", "model", "distortion model", "fisheye")
MAX_METRES, MIN_MILLIMETRES = 1.5, 30  # a baseline between them may be in centimetres, or in squares
MIN_METRES = 0.002  # an endoscope's is longer
UNITS = {"m|met(er|re)s?": 1, "cm|centimet(er|re)s?": 0.01, "mm|millimet(er|re)s?": 0.001}
SEVERAL_FILES = "If it comes in two files, give --rig twice, left first"


def assemble(
    documents: list[Document], size: Size, choice: tuple[str, ...] = (), *, rectified: bool = False
) -> Geometry:
    """The rig for raw views of `size`. `choice` names the left and the right camera; `rectified` is of the views."""
    names = {keys.squashed(part) for document in documents for key in document for part in key}
    if other := next((OTHER_FORMATS[name] for name in OTHER_FORMATS if name in names), None):
        raise RigError(f"it is {other}, which is not read: give a Kalibr, ROS camera_info or OpenCV file")
    loose, named = keys.sort([zed.for_size(document, size) for document in documents])
    cameras, shared = _cameras(loose, named), Fields().joined(*loose)
    left, right = _chosen(cameras, choice)
    # ROS, Kalibr, KITTI and ORB-SLAM count in metres. OpenCV's T is in whatever unit the board was measured in.
    if (pose := pose_between(cameras, left, right, shared)) is not None:
        geometry = from_pose(lens_of(left, size), lens_of(right, size), pose[:3, :3].copy(), pose[:3, 3].copy(), size)
        metres = not any(role in fields for fields in (shared, right) for role in ("translation", "left to right"))
    elif left is not right and "projection" in left and "projection" in right:
        geometry, metres = _projected(left, right, size, rectified), True
    else:
        geometry, metres = _parallel(left, right, shared, size)
    return _in_metres(geometry, shared, metres)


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
        f"ROS, Kalibr, EuRoC, ORB-SLAM, ZED, KITTI or Middlebury rig. Remap tables alone give no geometry. "
        f"{SEVERAL_FILES}"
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


def _projected(left: Fields, right: Fields, size: Size, rectified: bool) -> Geometry:
    """From cameras that give their own rectification."""
    output = size
    if "rectified size" in left:  # KITTI's, whose benchmarks hold images of that size
        output = Size(*map(int, left.numbers("rectified size", 2)))
        if not 0 < min(output) <= max(output) <= 2 * max(size):
            raise RigError(f"its rectified size of {output} does not fit views of {size}")

    def camera(fields: Fields) -> Eye:
        projection = fields.numbers("projection", 12).reshape(3, 4)
        roles = [role for role in ("rectification", "rotation") if role in fields]
        rotation = rotation_of(fields, roles[0]) if roles and fields.numbers(roles[0]).any() else np.eye(3)
        if "rectified size" in fields and size == output:
            return Eye.already_rectified(projection, rotation)
        if rectified or not ("matrix" in fields or "fx" in fields):
            return Eye.already_rectified(at_size(fields, projection, size), rotation)
        return Eye(lens_of(fields, size), rotation, at_size(fields, projection, size))

    return from_projections(camera(left), camera(right), output)


def _parallel(left: Fields, right: Fields, shared: Fields, size: Size) -> tuple[Geometry, bool]:
    """From a baseline alone, which describes rectified views. Also whether it is known to be in metres."""
    has_baseline = "baseline" in shared or "focal baseline" in shared
    if left is right and not has_baseline:
        raise RigError(f"it describes one camera, or two that are the same and have no baseline. {SEVERAL_FILES}")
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
