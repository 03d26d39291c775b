"""What each entry of a rig file means, and to which camera it belongs. Few formats share their names for things."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from diffssr.rig.containers import Document, Key
from diffssr.rig.geometry import Matrix, RigError, in_file

# Each role's names, in small letters and without punctuation. A camera's name or number may stand on either side.
LISTS = {
    "matrix": "[mk]|cm|(cam(era)?|intrinsics?)?(matrix|mat|mtx)(intrinsics?)?|intrinsics?(param(eter)?s)?",
    "distortion": "dc?|kc|dist(ortion)?(coe?ff?(ic?i?ent)?s?|param(eter)?s|matrix|mtx|vector)?",
    "rectification": "rrect|rect(if(y|ication))?(matrix|trans(form)?)?",
    "projection": "p(rect)?|proj(ection)?(matrix|mats?)?",
    "rotation": "r(vec(tor)?|mat(rix)?)?|om|r?rot(ation)?(matrix|mat|vector|of)?",
    "translation": "t(vec(tor)?|mat(rix)?)?|trns|trans(lation)?(matrix|vector|vec|of)?",
    # Poses, by the way in which they carry points.
    "left to right": "rt|extrinsics?(matrix)?",
    "right to left": "tc1c2|tlr",
    "from previous": "tcncnm1",
    "from body": "tcam(imu|body)|tcb|tsb",
    "to body": "t(imu|body)(cam|sensor)|tbs|tbc|tsc|bodyt",
    "size": "s|(image|img|frame)?(size|resolution)|(image|img|frame)(shape|dim(ension)?s?)|dim",
    "focal lengths": "focallengths?",
    "principal point": "principalpoint",
    "rectified size": "srect",
}
SCALARS = {
    "fx": "f[xu]|mu",
    "fy": "f[yv]|mv",
    "cx": "c[xu]|u0|ppx",
    "cy": "c[yv]|v0|ppy",
    **{name: name for name in ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2", "width", "height")},
    "image width": "(image|img|frame)w(idth)?",
    "image height": "(image|img|frame)h(eight)?",
    "binning x": "binningx",
    "binning y": "binningy",
    "baseline": "baseline(mm?)?|stereob",
    "focal baseline": "bf|focalxbaseline",
    "square": "square(size|length)",
}
TEXTS = {
    "distortion model": "dist(ortion)?(model|type)",
    "model": "(camera|lens|projection)?(model|type)|modeltype",
    "fisheye": "(is|use)?fisheye",
    "label": "(camera)?(name|location)|rostopic|topic|frameid",
    "unit": "(length|translation)?units?",
}
# Lists of two numbers, which other formats give one by one.
PAIRS = {"focal lengths": ("fx", "fy"), "principal point": ("cx", "cy")}
EXTENT = "(res|resolution|size|dim(ension)?s?|pixels)"
PIXELS = "((in)?(px|pix|pixels?))?"
PICTURE = "(i|im|in|input|src|source|cam|camera|calib|raw|video|capture|view)?"
# Any other name that may be of the pictures' size. Such an entry counts only if the image centre agrees with it.
POSSIBLE_SIZES = {
    "possible width": f".*(width|cols|columns|{EXTENT}[xw]){PIXELS}|{PICTURE}w|nx|x{EXTENT}",
    "possible height": f".*(height|rows|lines|{EXTENT}[yh]){PIXELS}|{PICTURE}h|ny|y{EXTENT}",
    "possible size": f".*({EXTENT}|shape|wh|hw){PIXELS}",
}
OTHER_PICTURES = (
    "new|out|rect|resize|scale|crop|display|screen|view(er|port)|preview|map|window|depth|board|pattern|target"
)
# The part of the sensor that a ROS camera reads out (REP 104).
SENSOR_ROI = ("roi xoffset", "roi yoffset", "roi width", "roi height")
CAMERA = r"(?:cam(?:era)?)?(left|right|[lr]|\d{1,3})(?:cam(?:era)?)?"
NOT_CAMERAS = "roi|imu(param.*)?|viewer|.*(board|pattern|target|grid|lidar|window).*"


class Entry(NamedTuple):
    key: str
    words: list[str]
    file: int  # its place among the rig's files


@dataclass
class Fields:
    """The entries of one camera, or those of a document that name none. Only those that are read are checked."""

    name: str = ""
    entries: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))

    def __contains__(self, role: str) -> bool:
        return bool(self.entries.get(role))

    def joined(self, *others: Fields, roles: tuple[str, ...] | None = None) -> Fields:
        """With those of the others' roles that it lacks."""
        more = Fields(self.name)
        for other in others:
            for role, found in other.entries.items():
                more.entries[role] += found if roles is None or role in roles else []
        more.entries.update({role: found for role, found in self.entries.items() if found})
        return more

    def key(self, role: str) -> str:
        return self.entries[role][0].key

    def file(self, *roles: str) -> int | None:
        """The one file that holds these roles, or None."""
        files = {entry.file for role in roles for entry in self.entries.get(role, ())}
        return files.pop() if len(files) == 1 else None

    def texts(self, role: str) -> list[str]:
        return [" ".join(entry.words) for entry in self.entries.get(role, ())]

    def numbers(self, role: str, *counts: int) -> Matrix:
        if role not in self:
            raise RigError(f"it has no {role}{self.name and f' for camera {self.name}'}")
        arrays = []
        for key, words, file in self.entries[role]:
            with in_file(file):
                arrays.append(parsed(key, words, *counts))
            if not np.array_equal(arrays[-1], arrays[0]):
                raise RigError(f"it gives two values for one {role}, as {self.key(role)} and {key}")
        return arrays[0]

    def number(self, role: str) -> float:
        return float(self.numbers(role, 1)[0])


def parsed(key: str, words: list[str], *counts: int) -> Matrix:
    try:
        array = np.array([float(word) for word in words])
    except ValueError:
        array = np.array([np.nan])
    shown = f"{key} is `{','.join(words)[:80]}`"
    if not (np.abs(array) < 1e9).all():
        raise RigError(f"{shown}, which is not all finite numbers")
    if counts and len(array) not in counts:
        wanted = "one number, with a decimal point" if counts == (1,) else f"{' or '.join(map(str, counts))} numbers"
        raise RigError(f"{shown}, and should be {wanted}")
    return array


def squashed(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text.lower())


def sort(files: list[list[Document]]) -> tuple[list[Fields], dict[str, Fields]]:
    """Each document's entries that name no camera, and each named camera's."""
    loose: list[Fields] = []
    named: dict[str, Fields] = {}
    for file, documents in enumerate(files):
        for document in documents:
            own = Fields()
            for role, camera, entry in _entries(document, file):
                fields = named.setdefault(camera, Fields(camera)) if camera else own
                fields.entries[role].append(entry)
            if own not in loose:  # a dump of a topic says the same many times
                loose.append(own)
    return loose, named


def _entries(document: Document, file: int) -> Iterator[tuple[str, str, Entry]]:
    """The role and the camera of each entry that means something."""
    for key, given in document.items():
        sides = re.fullmatch(r"(\d+) ?[xX*\u00d7] ?(\d+)", " ".join(given))
        words = list(sides.groups()) if sides else given
        if meaning := _meaning(key, words):
            role, camera = meaning
            name = ".".join(key).removeprefix("_.")
            if role in PAIRS:
                yield PAIRS[role][0], camera, Entry(name, words[:1], file)
                yield PAIRS[role][1], camera, Entry(name, words[1:], file)
            else:
                yield role, camera, Entry(name, words, file)


def camera_name(text: str) -> str:
    """One spelling of `L`, `cam02` and the like."""
    name = match[1] if (match := re.fullmatch(CAMERA, squashed(text).replace("camrect", "cam"))) else text
    return str(int(name)) if match and name.isdigit() else {"l": "left", "r": "right"}.get(name, name)


def _meaning(key: Key, words: list[str]) -> tuple[str, str] | None:
    *parents, leaf = (squashed(part[:100]) for part in key)
    if parents[-1:] == ["roi"] and f"roi {leaf}" in SENSOR_ROI:
        return f"roi {leaf}", _parents_camera(parents)
    if any(re.fullmatch(NOT_CAMERAS, parent) for parent in parents):
        return None
    if len(words) == 9 and re.fullmatch(r"cam\d", leaf):  # Middlebury's
        return "matrix", camera_name(leaf)
    if parents and re.fullmatch(r"camrect\d", parents[-1]):  # DSEC lists each camera again, as it is once rectified
        return ("rectified matrix", camera_name(parents[-1])) if leaf == "cameramatrix" else None
    if parents == ["extrinsics"] and (link := re.fullmatch(r"t(\d)(\d)", leaf)) and int(link[1]) == int(link[2]) + 1:
        return "numbered link", link[1]  # DSEC's T_10 leads from camera 0 to camera 1
    # K1 is a camera's matrix and k1 a coefficient: the count of values tells which. A decimal comma makes two.
    roles = (SCALARS if len(words) in (1, 2) else {}) | (LISTS if len(words) != 1 else {}) | TEXTS
    full_name = "".join(parents[-1:]) + leaf
    found = _role(full_name, roles) or _role(leaf, roles)
    if not found and not re.search(OTHER_PICTURES, full_name):
        found = _role(leaf, POSSIBLE_SIZES)
    return found and (found[0], found[1] or _parents_camera(parents))


def _role(name: str, roles: dict[str, str]) -> tuple[str, str] | None:
    """The role that a name has, and the camera that the name includes, if any."""
    name = re.sub("^stereo(?!b$)|stereo$|^relative|(?<=left)fe$|(?<=right)fe$", "", name)
    for pattern in ("(?:{})", f"{CAMERA}(?:{{}})", f"(?:{{}})(?P<after>{CAMERA})"):
        for role, names in roles.items():
            if match := re.fullmatch(pattern.replace("{}", names), name):
                camera = match[1] if pattern.startswith(CAMERA) else match.groupdict().get("after")
                return role, camera_name(camera) if camera else ""
    return None


def _parents_camera(parents: list[str]) -> str:
    for parent in reversed(parents):
        if len(sides := re.findall("left|right", parent)) == 1:
            return str(sides[0])
        if match := re.fullmatch(r"(?:cam[a-z]*)?(\d{1,3}|[lr])", parent):
            return camera_name(match[1])
    return ""
