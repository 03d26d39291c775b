"""The stereo camera in a bag: its topics, its rig and its pairs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.core.pair import Pixels, Size
from diffssr.core.pairing import Pairer
from diffssr.rig.rectifier import Rectifier, RigFiles
from diffssr.ros import messages
from diffssr.ros.recording import BagRecording, bag_files
from diffssr.ros.serialising import COMPRESSED, IMAGE, INFO, deserialise
from diffssr.ros.storage import Record
from diffssr.ros.topics import info_topics, is_one_eye, is_rectified, stereo_pairs

log = logging.getLogger(__name__)

SAMPLED = 16  # pictures behind the frame rate


def is_bag(path: PathLike) -> bool:
    """An .mcap, a .db3, a ROS 1 .bag, or a folder of a recording's parts."""
    return bool(bag_files(path))


class BagImage(NamedTuple):
    pixels: Callable[[], Pixels]  # decodes it
    ns: int  # its header's stamp
    recorded_ns: int


class StereoBag:
    """Names what is wrong with a bag when it is made, and reads pixels only when iterated.

    Args:
        path: What `is_bag` accepts.
        topics: The left and right image topics, or one twice if it holds both views. By default they are found.
        rig: Used in place of the bag's CameraInfo.
        baseline_mm: In place of the rig's.
        top_bottom: One topic holds the views one above the other.
        swap: The right view comes first.
        raw: No rig is wanted, and raw topics are preferred all the same.
    """

    def __init__(
        self,
        path: PathLike,
        topics: tuple[str, str] | None = None,
        rig: RigFiles = (),
        *,
        baseline_mm: float | None = None,
        top_bottom: bool = False,
        swap: bool = False,
        raw: bool = False,
    ) -> None:
        given = Rectifier.of(rig)
        self.recording = BagRecording(path)
        self.path, self.files = self.recording.path, self.recording.files
        self._baseline_mm, self._top_bottom, self._swap = baseline_mm, top_bottom, swap
        images = self._named(IMAGE, COMPRESSED)
        if not images:
            raise DiffssrError(f"{path} has no image topic, only {_listed(self.recording.topics)}. Record the cameras.")
        chosen = topics and self._checked(topics, images)
        self._first = {name: _message(record) for name, record in self.recording.first(chosen or images).items()}
        self.topics = chosen or self._found(prefer_raw=raw or given.has_rig)
        if top_bottom and len(self.topics) == 2:
            raise DiffssrError(f"--top-bottom splits a picture, and {path} has a topic for each view. Leave it out.")
        self.info_topics = info_topics(self.topics, self._named(INFO)) or ()
        self.labels = messages.Labels.of([self._first[name] for name in self.topics], swap=swap)
        self.count = min(self.recording.counts[name] for name in self.topics)
        self.rectifier = given if raw else self._rectifier(given)
        messages.warn_if_dark(self._first[self.topics[0]], self.topics[0])
        self._stamped = True
        self.rate = self._rate()
        log.info("Reading %s%s.", " and ".join(self.topics), "" if len(self.topics) == 2 else " as both views")

    def _named(self, *kinds: str) -> list[str]:
        return [name for name, topic in self.recording.topics.items() if topic.type in kinds]

    def _checked(self, topics: tuple[str, str], images: list[str]) -> tuple[str, ...]:
        by_name = {name.strip("/"): name for name in images}
        for name in topics:
            if name.strip("/") not in by_name:
                raise DiffssrError(f"{self.path} has no pictures on {name}. Give --topics from {_listed(images)}.")
        return tuple(dict.fromkeys(by_name[name.strip("/")] for name in topics))

    def _found(self, *, prefer_raw: bool) -> tuple[str, ...]:
        pictures = sorted(name for name, image in self._first.items() if not messages.is_depth(image, name))
        cameras: list[list[Any]] = list(stereo_pairs(pictures).values())
        if not cameras:  # one topic may hold both views, with its compressed copy beside it
            whole = {name.removesuffix("/compressed"): name for name in pictures[::-1]}
            cameras = [[(name,)] for name in whole.values() if len(whole) == 1 and not is_one_eye(name)]
        if not cameras:
            raise DiffssrError(
                f"{self.path} has no two topics that are named like a stereo pair. Give --topics LEFT RIGHT from "
                f"{_listed(self._first)}, or one of them twice if it holds both views."
            )
        best = [min(camera, key=partial(self._rank, prefer_raw)) for camera in cameras]
        if len(best) > 1:
            choices = "; ".join(f"--topics {left} {right}" for left, right in best)
            raise DiffssrError(f"{self.path} has several stereo cameras. Choose one: {choices}")
        return best[0]

    def _rank(self, prefer_raw: bool, topics: tuple[str, ...]) -> tuple[int, bool, bool]:
        """The network does best on the sensor's own pixels, if there is a rig to rectify them by afterwards."""
        compressed = self.recording.topics[topics[0]].type == COMPRESSED
        mono = messages.Labels.of([self._first[topics[0]]], swap=False).mono
        if is_rectified(topics[0]):
            return 1, compressed, mono
        try:
            return 0 if prefer_raw or self._own_rig(topics) else 2, compressed, mono
        except DiffssrError:
            return 2, compressed, mono

    def _own_rig(self, topics: tuple[str, ...]) -> Rectifier | None:
        if not (names := info_topics(topics, self._named(INFO))):
            return None
        first = self.recording.first(names)
        infos = [_message(first[name]) for name in (names[::-1] if self._swap and len(topics) == 2 else names)]
        size = self._view_size(topics)
        return messages.own_rig(infos, size, rectified=is_rectified(topics[0]), baseline_mm=self._baseline_mm)

    def _view_size(self, topics: tuple[str, ...]) -> Size:
        height, width = messages.pixels(self._first[topics[0]], topics[0]).shape[:2]
        if len(topics) == 2:
            return Size(width, height)
        return Size(width, height // 2) if self._top_bottom else Size(width // 2, height)

    def _rectifier(self, given: Rectifier) -> Rectifier:
        self._view_size(self.topics)  # a picture that cannot be read is an error, and not a lack of a rig
        if is_rectified(self.topics[0]):
            messages.refuse_second_rectification(given, self.topics[0])
        try:
            if not given.has_rig and (own := self._own_rig(self.topics)):
                return own.framed(given.roi, given.resize)
        except DiffssrError as error:
            log.warning("%s are not used. %s", " and ".join(self.info_topics), error)
        return Rectifier.of(given, baseline_mm=self._baseline_mm)

    def _rate(self) -> Fraction | None:
        sample = [(image.ns, image.recorded_ns) for image, _ in islice(self.images(0), SAMPLED)]
        if len(sample) > 1 and len({ns for ns, _ in sample}) == 1:
            log.warning("The pictures on %s have no stamps, so the times of recording stand in.", self.topics[0])
            self._stamped = False
        step = np.median(np.diff([times[not self._stamped] for times in sample])) if len(sample) > 1 else 0
        return Fraction(1e9 / step).limit_denominator(10) if 1e5 < step <= 1e10 else None

    def images(self, eye: int) -> Iterator[tuple[BagImage, int]]:
        for record in self.recording.records([self.topics[eye]]):
            message = _message(record)
            ns = messages.stamp(message) if self._stamped else record.time
            yield BagImage(partial(messages.pixels, message, record.topic.name), ns, record.time), ns

    def frames(self, pairer: Pairer[Any] | None = None) -> Iterator[tuple[BagImage, ...]]:
        """Each topic's image, paired by their stamps. `pairer` counts those that have no partner."""
        if len(self.topics) == 1:
            return ((image,) for image, _ in self.images(0))
        return ((left[0], right[0]) for left, right in (pairer or Pairer()).merge(self.images(0), self.images(1)))


def _message(record: Record) -> Any:
    return deserialise(record.data, record.topic.type, record.topic.name)


def _listed(topics: Any) -> str:
    return ", ".join(sorted(topics))
