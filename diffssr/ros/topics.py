"""What topic names say: which two are a stereo pair, whose CameraInfo is whose, and what is already rectified."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import takewhile

EYES = ("left", "right")
OUTPUTS = tuple(f"{eye}/{name}" for eye in EYES for name in ("image_rect", "camera_info"))
NODE = "diffssr"
_SIDE = re.compile(r"(?<![a-z])(left|right)(?![a-z])|Left|Right|(?<![A-Z])(LEFT|RIGHT)")
_PARTNERS = {"left": "right", "Left": "Right", "LEFT": "RIGHT"}
_NUMBERED_EYE = re.compile(r"(cam(era)?|infra(red)?|fisheye|(?<![a-z])ir|image)_?\d", re.IGNORECASE)
# Words that say what a topic carries, and not which camera it is from.
_CONTENT = {"image", "img", "camera", "cam", "info", "raw", "rect", "rectified", "compressed", "data"}
_COLOURS = {"color", "colour", "mono", "gray", "grey"}


def is_rectified(topic: str) -> bool:
    """image_rect, image_rect_color, rect/image, and RealSense's image_rect_raw."""
    return bool(re.search(r"(?<![a-z])rect(ified)?(?![a-z])", topic.lower()))


def is_own_output(topic: str) -> bool:
    return topic.endswith(tuple(f"/{NODE}/{name}" for name in OUTPUTS))


def is_one_eye(topic: str) -> bool:
    """left, right, cam0, infra1 and their like."""
    return bool(_SIDE.search(topic) or _NUMBERED_EYE.search(topic))


def stereo_pairs(topics: Collection[str]) -> dict[str, list[tuple[str, str]]]:
    """Each stereo camera's (left, right) topics: those that differ in `left`, or as cam0 and cam1 do."""
    cameras: dict[str, list[tuple[str, str]]] = {}
    rights = set[str]()
    for topic in sorted(topics):
        if topic in rights and _SIDE.search(topic):  # or /left_arm/infra2 would go with /right_arm/infra2
            continue
        for mark, other in _eye_marks(topic):
            if (partner := topic[: mark.start()] + other + topic[mark.end() :]) in topics:
                cameras.setdefault(topic[: mark.end()], []).append((topic, partner))
                rights.add(partner)
                break
    return cameras


def _eye_marks(topic: str) -> list[tuple[re.Match[str], str]]:
    """What may make it a left eye, likeliest first, each with what the right eye would have there."""
    numbers = [(n, f"{int(n[0]) + 1:0{len(n[0])}}") for n in re.finditer(r"[0-9]+", topic)][::-1]
    *_, side = None, *_SIDE.finditer(topic)
    if side is None:
        return numbers
    # In /right_wrist/infra1 the side is the robot's, and the number is the eye's.
    eyes = [eye.span() for eye in _NUMBERED_EYE.finditer(topic, side.end())]
    inner = [mark for mark in numbers if any(start <= mark[0].start() < end for start, end in eyes)]
    return inner + ([(side, _PARTNERS[side[0]]), *numbers] if side[0] in _PARTNERS else [])


def info_topic(image: str, infos: Collection[str]) -> str | None:
    """An image topic's CameraInfo: one that names the same camera, or else the nearest in a namespace above it."""

    def fit(info: str) -> tuple[bool, bool, bool, int]:
        stage = _stage(info)
        same_stage = stage == ("rect" if is_rectified(image) else "raw")
        return _camera(info) == _camera(image), same_stage, not stage, _shared(image, info)

    return max((info for info in sorted(infos) if _may_describe(info, image)), key=fit, default=None)


def _may_describe(info: str, image: str) -> bool:
    if _stage(info) == "rect" and not is_rectified(image):
        return False  # it lacks the lens's distortion
    namespace = info[: info.rfind("/") + 1]
    if f"{image}/".startswith(namespace):
        return all(word in _words(image) for word in _words(info) if word in EYES or word.isdigit())
    # A ZED keeps its raw pictures in a namespace of their own, such as left_raw, with their own CameraInfo.
    apart = "raw" in _words(image.partition("/image")[0].rpartition("/")[2]) and _stage(info) != "raw"
    return _camera(info) == _camera(image) and not (apart and "/image" in image)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)]


def _stage(topic: str) -> str:
    return "rect" if is_rectified(topic) else "raw" if "raw" in _words(topic) else ""


def _camera(topic: str) -> list[str]:
    """The words that tell one camera from another. `color` does so in color/image, but not in image_color."""
    parts = [_words(part) for part in topic.split("/")]
    return [
        word for words in parts for word in words if word not in _CONTENT | (_COLOURS if "image" in words else set())
    ]


def info_topics(images: tuple[str, ...], infos: Collection[str]) -> tuple[str, ...]:
    """Each eye's CameraInfo, for two image topics or for one that holds both views. Empty unless both have one."""
    if len(images) == 2:
        left, right = (info_topic(image, infos) for image in images)
        return (left, right) if left and right and left != right else ()
    pairs = [pair for camera in stereo_pairs(infos).values() for pair in camera]
    return max(pairs, key=lambda pair: _shared(images[0], pair[0])) if pairs else ()


def no_info(images: tuple[str, ...], infos: Collection[str]) -> str:
    """Why `info_topics` found none, for a warning."""
    name = " and ".join(images)
    if not infos:
        return f"No CameraInfo has come for {name}."
    return f"{name} cannot be matched with a CameraInfo for each eye among {', '.join(sorted(infos))}."


def _shared(one: str, other: str) -> int:
    """How many letters they begin with in common."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))
