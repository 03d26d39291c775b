"""ROS topics as a stream's source."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.live.frame import Arrival, Shot
from diffssr.live.settings import Capture
from diffssr.live.sources import Source
from diffssr.rig.rectifier import Rectifier
from diffssr.ros import messages
from diffssr.ros.node import RosNode
from diffssr.ros.serialising import COMPRESSED, IMAGE, INFO, deserialise
from diffssr.ros.topics import EYES, info_topics, is_rectified

log = logging.getLogger(__name__)

SILENCE = 3.0  # seconds before a topic is called silent, and that the first pictures wait for their CameraInfo
REPEAT = 30.0  # seconds before the same complaint is logged again
LOSSY = "DDS can lose the large pictures of a best-effort publisher: make it reliable."
IMAGES, INFOS = (tuple(f"{eye}/{name}" for eye in EYES) for name in ("image_raw", "camera_info"))


class TopicSource(Source):
    """It ends, as `outdated`, when the pictures change size or a late CameraInfo comes: a `successor` takes over.

    Args:
        node: Whose thread calls `look` a few times a second.
        topics: The left and right image topics before remapping, or one twice if it holds both views.
        capture: The layout and the skew.
        rig: Used in place of the CameraInfo, if it has a rig.
        baseline_mm: In place of the rig's.
        patient: Wait for ever, and not for `capture.timeout`.
    """

    def __init__(
        self,
        node: RosNode,
        topics: tuple[str, ...],
        capture: Capture,
        rig: Rectifier,
        baseline_mm: float | None,
        patient: bool,
    ) -> None:
        images = tuple(dict.fromkeys(map(node.resolve, topics)))
        super().__init__(" and ".join(images), capture, live=True)
        if capture.top_bottom and len(images) == 2:
            raise DiffssrError("--top-bottom splits a picture, and each view has its own topic. Leave it out.")
        if is_rectified(images[0]):
            messages.refuse_second_rectification(rig, images[0])
        self.topics, self.labels, self.outdated = images, messages.Labels(), False
        self._again = partial(TopicSource, node, topics, capture, rig, baseline_mm, patient)
        self._node, self._given, self._baseline_mm, self._patient = node, rig, baseline_mm, patient
        self._info_topics: tuple[str, ...] = ()
        self._infos: dict[int, Any] = {}
        self._images: dict[int, Any] = {}  # each topic's last
        self._heard, self._paired = [time.monotonic()] * len(images), time.monotonic()
        self._waiting_since: float | None = None
        self._settled: tuple[Size, bool] | None = None  # the views' size, and whether a rig or CameraInfo had come
        self._said: dict[str, float] = {}

    def successor(self) -> TopicSource:
        source = self._again()
        source._infos, source._info_topics = self._infos, self._info_topics  # a latched topic sends only once
        return source

    def _jobs(self) -> list[Callable[[], None]]:
        return [self._wait]

    def _wait(self) -> None:
        self._closed.wait()

    def next(self) -> Arrival | None:
        return self.channel.get() if self._patient else super().next()

    def look(self) -> None:
        """Follow the publishers as they come and go, and say why no pairs come."""
        if not self._given.has_rig and len(self._infos) < 2:
            remapped = any(map(self._node.is_remapped, INFOS))
            found = map(self._node.resolve, INFOS) if remapped else info_topics(self.topics, self._node.published(INFO))
            self._info_topics = tuple(found or ())
        for eye, topic in enumerate(self._info_topics):
            self._node.follow(topic, partial(self._on_info, eye))
        for eye, topic in enumerate(self.topics):
            self._node.follow(topic, partial(self._on_image, eye))
        now = time.monotonic()
        if silent := [topic for topic, heard in zip(self.topics, self._heard, strict=True) if now - heard > SILENCE]:
            self._complain(f"No message on {' or '.join(silent)} for {SILENCE:g} s. {self._remedy(silent)}")
            self._paired = now  # the stamps are not to blame for this time
        elif self.pairer.dropped and min(self._heard) - self._paired > SILENCE:
            remedy = "Synchronise the cameras, or raise --max-skew."
            self._complain(f"The stamps on {self.name} do not match. {remedy} {LOSSY}")

    def _remedy(self, silent: list[str]) -> str:
        if not (existing := self._node.published(IMAGE, COMPRESSED)):
            return "No image topic exists: start the camera, and check ROS_DOMAIN_ID."
        advertised = all({topic, f"{topic}/compressed"} & set(existing) for topic in silent)
        remedy = f"check that the camera sends. {LOSSY}" if advertised else "choose with --topics, or remap."
        return f"The image topics are {', '.join(existing)}: {remedy}"

    def _complain(self, trouble: str) -> None:
        self.trouble, now = trouble, time.monotonic()
        self._said = {text: when for text, when in self._said.items() if now - when < REPEAT}
        if trouble not in self._said:
            self._said[trouble] = now
            log.warning("%s", trouble)

    def _on_info(self, eye: int, data: bytes, kind: str, topic: str) -> None:
        if kind != INFO:
            raise DiffssrError(f"{topic} is not a CameraInfo topic. Check the remapping.")
        self._infos[eye] = deserialise(data, kind, topic)

    def _on_image(self, eye: int, data: bytes, kind: str, topic: str) -> None:
        if kind == INFO:
            raise DiffssrError(f"{topic} is not an image topic. Check --topics and the remapping.")
        self._heard[eye] = time.monotonic()
        try:
            image = deserialise(data, kind, topic)
            shot = Shot(messages.pixels(image, topic), messages.stamp(image))
        except DiffssrError as error:  # one damaged picture must not stop a robot
            self._complain(str(error))
            return
        if eye not in self._images:
            messages.warn_if_dark(image, topic)
        self._images[eye] = image
        if len(self.topics) == 2:
            self._deliver(eye, shot)
        else:
            self._emit(shot)

    def _emit(self, first: Shot, second: Shot | None = None) -> bool:
        self._paired, layout = time.monotonic(), self.capture.layout
        try:
            size = (layout.order(first.image, second.image) if second else layout.split(first.image)).size
        except DiffssrError as error:
            self._complain(f"{self.name}: {error}")
            return True
        infos = [self._infos[eye] for eye in (0, 1)] if len(self._infos) == 2 else []
        described = self._given.has_rig or bool(infos and all((i.width, i.height) == size for i in infos))
        if self._settled is None:
            self._waiting_since = self._waiting_since or self._paired
            if not described and self._paired - self._waiting_since < SILENCE:
                return True
            self.labels = messages.Labels.of([self._images[eye] for eye in sorted(self._images)], swap=layout.swap)
            self.rig, self._settled = self._rectifier(infos, size), (size, described)
        elif size != self._settled[0] or described > self._settled[1]:
            self.outdated = True
            self.channel.end()
        return super()._emit(first, second)

    def _rectifier(self, infos: list[Any], size: Size) -> Rectifier:
        if self._given.has_rig:
            return Rectifier.of(self._given, baseline_mm=self._baseline_mm)
        if not infos:
            log.warning("No CameraInfo has come for %s, so the views are taken as rectified until it does.", self.name)
            return self._given
        try:
            infos = infos[::-1] if self.capture.swap and len(self.topics) == 2 else infos
            return messages.own_rig(infos, size, rectified=is_rectified(self.topics[0]), baseline_mm=self._baseline_mm)
        except DiffssrError as error:
            log.warning("The CameraInfo of %s is not used. %s", self.name, error)
            return self._given
