"""The stereo camera in a bag: its rig, its pairs, and what damage has taken from them."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterator
from fractions import Fraction
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from diffssr.core.depth import Samples
from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.core.pairing import Pairer
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.ros.bag_topics import BagTopics
from diffssr.ros.camera import WITHOUT_RIG, Reading, Received, StereoCamera, TopicPair
from diffssr.ros.messages import stamp
from diffssr.ros.recording import BagRecording
from diffssr.ros.serialising import is_translatable
from diffssr.ros.storage import Record, TooLargeError

log = logging.getLogger(__name__)

IN_FLIGHT = 256  # more pairs than are ever between the reader and a sink
SAMPLED = 16  # pictures behind the frame rate
SHOWN = 5  # damaged places in a warning


class BagImage(NamedTuple):
    image: Samples
    ns: int
    rig: Rig


class StereoBag:
    """Names what is wrong with a bag when it is made.

    Args:
        path: What `parts.is_bag` accepts.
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
        self.recording = BagRecording(path)
        self.path, self.files, self.raw = self.recording.path, self.recording.files, raw
        self._reading = Reading(Rig.of(rig), baseline_mm, top_bottom, swap)
        self._contents = BagTopics(self.recording, self._reading)
        self.topics = self._contents.named(topics) if topics else self._contents.found(raw=raw)
        self.info_topics = self._contents.infos_of(self.topics)
        self.count = min(self.recording.counts[name] for name in self.topics)
        self._camera, first = self._contents.sample(self.topics)
        if len(self.topics) == 1:
            self._contents.refuse_one_eye(self._camera, first, named=bool(topics))
        self.rig = self._reading.rig if raw else self._first_rig(first)
        self.rate, self._starts_at_zero, self._start = self._timing()
        self.recent: deque[tuple[int, TopicPair]] = deque(maxlen=IN_FLIGHT)  # by index, without their pictures
        self.last: int | None = None  # the last pair's index, once it is known
        self._said: set[str] = set()
        log.info("Reading %s%s.", " and ".join(self.topics), "" if len(self.topics) == 2 else " as both views")

    def _first_rig(self, first: TopicPair) -> Rig:
        rig = self._camera.rig(first)
        if not rig.has_cameras and (problem := self._camera.problem or self._contents.unmatched(self.topics)):
            log.warning("%s %s", problem, WITHOUT_RIG)
        return rig

    def _timing(self) -> tuple[Fraction | None, bool, int]:
        """The frame rate, whether the stamps count from zero, and when the first picture was recorded."""
        sample = np.array([times for _, *times in islice(self._received(0), SAMPLED)])
        stamps, recorded = np.median(np.diff(sample, axis=0), axis=0) if len(sample) > 1 else (0, 0)
        step = stamps if stamps > 0 else recorded
        rate = Fraction(1e9 / step).limit_denominator(10) if 1e5 < step <= 1e10 else None
        return rate, bool(stamps > 0 and sample[1, 0] <= 1e10) or not sample[0, 1], int(sample[0, 1])

    def _received(self, eye: int) -> Iterator[tuple[Received, int, int]]:
        for message, time in self._contents.messages(self.topics[eye]):
            yield Received(message, time), stamp(message), time

    def _matched(self, pairer: Pairer[Any]) -> Iterator[list[Received]]:
        if len(self.topics) == 1:
            return ([received] for received, *_ in self._received(0))
        return ([left, right] for (left, _), (right, _) in pairer.merge(self._received(0), self._received(1)))

    def frames(self, pairer: Pairer[Any] | None = None) -> Iterator[tuple[BagImage, ...]]:
        """Each topic's picture, with its stamp and its rig. `pairer` counts those that have no partner."""
        pairer, camera = pairer or Pairer(), self._camera.rewound()
        camera.starts_at_zero = self._starts_at_zero
        infos = [_InfoFeed(camera, eye, self._contents.infos(self.info_topics, eye)) for eye in (0, 1)]
        used, time, finished = 0, self._start, False
        try:
            for received in self._matched(pairer):
                for eye, feed in enumerate(infos):
                    feed.advance(received[eye % len(received)])
                try:
                    pair = camera.pair(received, by_arrival=pairer.by_arrival)
                except TooLargeError:
                    raise
                except DiffssrError:
                    self.recording.note_damage(received[0].arrived)
                    continue
                self._warn_once(camera.stand_in)
                self.recent.append((used, pair._replace(pictures=())))
                rig, used, time = self._rig(camera, pair), used + 1, pair.arrived
                yield tuple(BagImage(*each, rig) for each in zip(pair.pictures, pair.stamps, strict=True))
            self.last, finished = used - 1, True
        finally:
            self._report_damage(pairer, used, time, finished=finished)

    def _rig(self, camera: StereoCamera, pair: TopicPair) -> Rig:
        if self.raw:
            return self.rig
        before, rig = camera.problem, camera.rig(pair)
        if camera.problem not in (None, before):
            log.warning("From %.1f s on: %s", (pair.arrived - self._start) / 1e9, camera.problem)
        return rig

    def _report_damage(self, pairer: Pairer[Any], used: int, time: int, *, finished: bool) -> None:
        holes = [hole for hole in self.recording.holes if finished or hole < time]
        exact = finished and self.recording.indexed
        expected = self.count if exact else round((time - self._start) / 1e9 * (self.rate or 0)) + 1
        lost = max(expected - used, 0) if holes else 0
        # A picture whose partner was destroyed says nothing about the skew.
        pairer.dropped = max(pairer.dropped - lost - len(self.recording.cut), 0)
        if not holes or not used:
            return
        places = list(dict.fromkeys(f"{max(hole - self._start, 0) / 1e9:.1f} s" for hole in holes))
        listed = ", ".join(places[:SHOWN]) + (" and later" if len(places) > SHOWN else "")
        amount = f"{lost} of its {expected} pairs are lost" if exact else f"about {lost} pair(s) are lost"
        self._warn_once(f"{self.path} is damaged at {listed}: {amount}. The {used} that could be read are used.")

    def _warn_once(self, warning: str | None) -> None:
        if warning and warning not in self._said:
            self._said.add(warning)
            log.warning("%s", warning)

    def others(self, taken: Collection[str]) -> Iterator[Record]:
        """The messages of every topic but the camera's and those named in `taken`."""
        topics = self.recording.topics
        names = set(topics) - {*self.topics, *taken}
        names -= set(self.info_topics) - self._contents.infos_needed_by(names)
        if unread := sorted(name for name in names if not is_translatable(topics[name])):
            log.warning("%s cannot be converted from ROS 1, and is left out.", ", ".join(unread))
        missing = Counter({name: self.recording.counts[name] for name in names.difference(unread)})
        for record in self.recording.records(set(missing)):
            missing[record.topic.name] -= 1
            yield record
        if missing and self.recording.holes and not self.recording.indexed:
            log.warning("%s has also lost whatever its other topics held at those times.", self.path)
        elif lost := ", ".join(f"{count} on {name}" for name, count in sorted((+missing).items())):
            log.warning("%s has also lost messages of its other topics: %s.", self.path, lost)


class _InfoFeed:
    """Gives a camera one eye's CameraInfo in step with its pictures. The first also serves for earlier pictures."""

    def __init__(self, camera: StereoCamera, eye: int, infos: Iterator[tuple[Any, int]]) -> None:
        self._camera, self._eye, self._infos = camera, eye, infos
        self._next = next(infos, None)
        self._take()

    def advance(self, picture: Received) -> None:
        while self._next and self._next[1] <= picture.arrived:
            self._take()
        # Most drivers send a picture's CameraInfo just after it.
        if self._next and 0 < stamp(self._next[0]) == stamp(picture.message):
            self._take()

    def _take(self) -> None:
        if self._next:
            self._camera.describe(self._eye, self._next[0])
            self._next = next(self._infos, None)
