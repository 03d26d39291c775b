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


def is_rectified(topic: str) -> bool:
    """image_rect, image_rect_color, rect/image, and RealSense's image_rect_raw."""
    return bool(re.search(r"(?<![a-z])rect(ified)?(?![a-z])", topic.lower()))


def is_one_eye(topic: str) -> bool:
    return bool(_SIDE.search(topic))


def stereo_pairs(topics: Collection[str]) -> dict[str, list[tuple[str, str]]]:
    """Each stereo camera's (left, right) topics: those that differ in the last `left`, or else as cam0 and cam1 do."""
    cameras: dict[str, list[tuple[str, str]]] = {}
    for topic in sorted(topics):
        last_side = list(_SIDE.finditer(topic))[-1:]
        sides = [(side, _PARTNERS[side[0]]) for side in last_side if side[0] in _PARTNERS]
        numbers = [(n, f"{int(n[0]) + 1:0{len(n[0])}}") for n in re.finditer(r"[0-9]+", topic)]
        if last_side and not sides:
            continue
        for mark, other in sides + numbers[::-1]:
            if (partner := topic[: mark.start()] + other + topic[mark.end() :]) in topics:
                cameras.setdefault(topic[: mark.end()], []).append((topic, partner))
                break
    return cameras


def info_topic(image: str, infos: Collection[str]) -> str | None:
    """The CameraInfo in an image's namespace, or the nearest above it. Isaac ROS has one more for rectified images."""
    return max(
        (info for info in sorted(infos) if image.startswith(info[: info.rfind("/") + 1])),
        key=lambda info: (_shared(image, info), is_rectified(info) == is_rectified(image)),
        default=None,
    )


def info_topics(images: tuple[str, ...], infos: Collection[str]) -> tuple[str, str] | None:
    """Each eye's CameraInfo, for two image topics or for one that holds both views."""
    if len(images) == 2:
        left, right = (info_topic(image, infos) for image in images)
        return (left, right) if left and right and left != right else None
    pairs = [pair for camera in stereo_pairs(infos).values() for pair in camera]
    return max(pairs, key=lambda pair: _shared(images[0], pair[0]), default=None)


def _shared(one: str, other: str) -> int:
    """How many letters they begin with in common."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))
