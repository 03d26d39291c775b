"""What each entry of a rig file means, and to which camera it belongs. Few formats share their names for things."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from diffssr.rig.containers import Document, Key
from diffssr.rig.geometry import Matrix, RigError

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
    "to body": "t(imu|body)(cam|sensor)|tbs|tbc|bodyt",
    "size": "s|(image|img|frame)?(size|resolution)|(image|img|frame)shape|dim",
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
    "label": "(camera)?name|rostopic|topic|frameid",
    "unit": "(length|translation)?units?",
}
CAMERA = r"(?:cam(?:era)?)?(left|right|[lr]|\d{1,2})(?:cam(?:era)?)?"
NOT_CAMERAS = "roi|imu|viewer|.*(board|pattern|target|grid|lidar|window).*"


@dataclass
class Fields:
    """The entries of one camera, or those of a document that name none. Only those that are read are checked."""

    name: str = ""
    entries: dict[str, list[tuple[str, list[str]]]] = field(default_factory=lambda: defaultdict(list))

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
        return self.entries[role][0][0]

    def texts(self, role: str) -> list[str]:
        return [" ".join(words) for _, words in self.entries.get(role, ())]

    def numbers(self, role: str, *counts: int) -> Matrix:
        if role not in self:
            raise RigError(f"it has no {role}{self.name and f' for camera {self.name}'}")
        arrays = [parsed(key, words, *counts) for key, words in self.entries[role]]
        for (key, _), array in zip(self.entries[role], arrays, strict=True):
            if not np.array_equal(array, arrays[0]):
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


def sort(documents: list[Document]) -> tuple[list[Fields], dict[str, Fields]]:
    """Each document's entries that name no camera, and each named camera's."""
    loose, named = [Fields() for _ in documents], dict[str, Fields]()
    for own, document in zip(loose, documents, strict=True):
        for key, words in document.items():
            if meaning := _meaning(key, words):
                role, camera = meaning
                fields = named.setdefault(camera, Fields(camera)) if camera else own
                words = re.split("(?<=\\d)x", words[0]) if role == "size" and len(words) == 1 else words
                fields.entries[role].append((".".join(key).removeprefix("_."), words))
    return loose, named


def camera_name(text: str) -> str:
    """One spelling of `L`, `cam02` and the like."""
    name = match[1] if (match := re.fullmatch(CAMERA, squashed(text))) else text
    return str(int(name)) if match and name.isdigit() else {"l": "left", "r": "right"}.get(name, name)


def _meaning(key: Key, words: list[str]) -> tuple[str, str] | None:
    *parents, leaf = (squashed(part[:100]) for part in key)
    if any(re.fullmatch(NOT_CAMERAS, parent) for parent in parents):
        return None
    if len(words) == 9 and re.fullmatch(r"cam\d", leaf):  # Middlebury's
        return "matrix", camera_name(leaf)
    # K1 is a camera's matrix and k1 a coefficient: the count of values tells which. A decimal comma makes two.
    is_list = len(words) != 1 or bool(re.fullmatch(r"\d+x\d+", words[0]))
    roles = (SCALARS if len(words) in (1, 2) else {}) | (LISTS if is_list else {}) | TEXTS
    for name in ("".join(parents[-1:]) + leaf, leaf):
        name = re.sub("^stereo(?!b$)|stereo$|^relative|(?<=left)fe$|(?<=right)fe$", "", name)
        for pattern in ("(?:{})", f"{CAMERA}(?:{{}})", f"(?:{{}})(?P<after>{CAMERA})"):
            for role, names in roles.items():
                if match := re.fullmatch(pattern.replace("{}", names), name):
                    camera = match[1] if pattern.startswith(CAMERA) else match.groupdict().get("after")
                    return role, camera_name(camera) if camera else _parents_camera(parents)
    return None


def _parents_camera(parents: list[str]) -> str:
    for parent in reversed(parents):
        if len(sides := re.findall("left|right", parent)) == 1:
            return str(sides[0])
        if match := re.fullmatch(r"(?:cam[a-z]*)?(\d{1,2}|[lr])", parent):
            return camera_name(match[1])
    return ""
