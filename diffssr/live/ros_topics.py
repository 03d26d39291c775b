"""ROS topics as a stream's source."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from functools import partial

from diffssr.core.errors import DiffssrError
from diffssr.data.capture import Capture
from diffssr.live.frame import Arrival, Shot
from diffssr.live.sources import Source
from diffssr.rig.rig import Rig
from diffssr.ros import messages
from diffssr.ros.camera import WITHOUT_RIG, Received, StereoCamera, TopicPair
from diffssr.ros.node import Delivery, RosNode
from diffssr.ros.serialising import COMPRESSED, IMAGE, INFO, deserialise
from diffssr.ros.topics import EYES, info_topic, info_topics, no_info

log = logging.getLogger(__name__)

SILENCE = 3.0  # seconds before a topic is called silent, and that the first pictures wait for their CameraInfo
REPEAT = 30.0  # seconds before the same warning is logged again
LOSSY = "DDS can lose the large pictures of a best-effort publisher: make it reliable."
IMAGES, INFOS = (tuple(f"{eye}/{name}" for eye in EYES) for name in ("image_raw", "camera_info"))


class TopicSource(Source):
    """It ends, as `outdated`, when its pictures or its rig need another engine. A `successor` then takes over.

    Args:
        node: Whose thread calls `look` a few times a second, and delivers the messages.
        camera: The topics, after remapping, and what has come on them so far.
        capture: The layout and the skew.
        patient: Wait for ever, and not for `capture.timeout`.
    """

    def __init__(self, node: RosNode, camera: StereoCamera, capture: Capture, *, patient: bool) -> None:
        super().__init__(camera.name, capture, live=True)
        self.camera, self.topics = camera, camera.topics
        self.frame_id = messages.FRAME  # the left camera's
        self.outdated = False
        self.rig_problem: str | None = None  # why there is no rig
        self._node, self._patient = node, patient
        self._info_topics: tuple[str, ...] = ()
        self._own_info: object = None  # of a single topic, which shows whether that is one eye
        self._held: tuple[list[Received], bool] | None = None  # pictures that wait for their CameraInfo
        self._paired = time.monotonic()
        self._heard = [self._paired] * len(self.topics)
        self._patient_until: float | None = None  # when the first pictures stop waiting for a CameraInfo
        self._settled: tuple[object, ...] | None = None  # the `_shape` that the stream was opened for
        self._said: dict[str, float] = {}

    def successor(self) -> TopicSource:
        source = TopicSource(self._node, self.camera, self.capture, patient=self._patient)
        source._info_topics, source._said = self._info_topics, self._said
        return source

    def _jobs(self) -> list[Callable[[], None]]:
        return [self._wait]

    def _wait(self) -> None:
        self._closed.wait()

    def next(self) -> Arrival | None:
        return self.channel.get() if self._patient else super().next()

    def look(self) -> None:
        """Follow the publishers as they come and go, and say why no pairs come."""
        self._follow_infos()
        for eye, topic in enumerate(self.topics):
            self._node.follow(topic, partial(self._on_image, eye))
        now = time.monotonic()
        if silent := [topic for topic, heard in zip(self.topics, self._heard, strict=True) if now - heard > SILENCE]:
            self._complain(f"No message on {' or '.join(silent)} for {SILENCE:g} s. {self._remedy(silent)}")
            self._paired = now  # the stamps are not to blame for this time
        elif self.pairer.dropped and min(self._heard) - self._paired > SILENCE:
            remedy = "Synchronise the cameras, or raise --max-skew."
            self._complain(f"The stamps on {self.name} do not match. {remedy} {LOSSY}")

    def _follow_infos(self) -> None:
        published = self._node.published(INFO)
        if any(map(self._node.is_remapped, INFOS)):
            found = tuple(map(self._node.resolve, INFOS))
        else:
            found = info_topics(self.topics, published)
        if found and found != self._info_topics:  # a driver's topics appear one by one, and a better match may be last
            for topic in set(self._info_topics) - set(found):
                self._node.unfollow(topic)
            self._info_topics = found
        for eye, topic in enumerate(self._info_topics):
            self._node.follow(topic, partial(self._on_info, eye))
        own = info_topic(self.topics[0], published) if len(self.topics) == 1 else None
        if own and not self._info_topics:
            self._node.follow(own, self._on_own_info)

    def _remedy(self, silent: list[str]) -> str:
        if not (existing := self._node.published(IMAGE, COMPRESSED)):
            return "No image topic exists: start the camera, and check ROS_DOMAIN_ID."
        advertised = all({topic, f"{topic}/compressed"} & set(existing) for topic in silent)
        remedy = f"check that the camera sends. {LOSSY}" if advertised else "choose with --topics, or remap."
        return f"The image topics are {', '.join(existing)}: {remedy}"

    def _complain(self, trouble: str) -> None:
        self.trouble = trouble
        self.warn(trouble)

    def warn(self, warning: str | None) -> None:
        """Log it, unless that was done lately."""
        now = time.monotonic()
        self._said = {text: when for text, when in self._said.items() if now - when < REPEAT}
        if warning and warning not in self._said:
            self._said[warning] = now
            log.warning("%s", warning)

    def _on_own_info(self, delivery: Delivery) -> None:
        self._own_info = deserialise(delivery.data, delivery.kind, delivery.topic)

    def _on_info(self, eye: int, delivery: Delivery) -> None:
        data, kind, topic, _ = delivery
        if kind != INFO:
            raise DiffssrError(f"{topic} is not a CameraInfo topic. Check the remapping.")
        self.camera.describe(eye, deserialise(data, kind, topic))
        if self._held and not self.camera.awaits_info(self._held[0]):
            self._release()

    def _on_image(self, eye: int, delivery: Delivery) -> None:
        data, kind, topic, arrived = delivery
        if kind == INFO:
            raise DiffssrError(f"{topic} is not an image topic. Check --topics and the remapping.")
        self._heard[eye] = time.monotonic()
        try:
            received = Received(deserialise(data, kind, topic), arrived)
        except DiffssrError as error:  # one damaged message must not stop a robot
            self._complain(str(error))
            return
        if len(self.topics) == 1:
            self._hold([received])
            return
        self.pairer.add(eye, received, messages.stamp(received.message), received.arrived)
        for (left, _), (right, _) in self.pairer.pairs():
            self._hold([left, right])

    def _hold(self, received: list[Received]) -> None:
        self._release()  # its CameraInfo was lost, so the last one serves
        self._paired, self._held = time.monotonic(), (received, self.pairer.by_arrival)
        if not self.camera.awaits_info(received):
            self._release()

    def _release(self) -> None:
        held, self._held = self._held, None
        if held is None:
            return
        try:
            pair = self.camera.pair(held[0], by_arrival=held[1])
            if len(pair.pictures) == 1:
                self.capture.layout.halves(pair.pictures[0], f"A picture on {self.name}")
        except DiffssrError as error:
            self._complain(str(error))
            return
        self.warn(self.camera.stand_in)
        if rig := self._rig_for(pair):
            self._emit(*map(Shot, pair.pictures, pair.stamps), rig=rig)

    def _rig_for(self, pair: TopicPair) -> Rig | None:
        """None if the stream cannot take this pair. The first that it takes decides the engine."""
        if self._own_info:
            self.camera.refuse_one_eye(pair, self._own_info, self.name)
        if self._settled is None and not self.camera.is_described(pair):
            self._patient_until = self._patient_until or time.monotonic() + SILENCE
            if time.monotonic() < self._patient_until:
                return None
        rig = self.camera.rig(pair)
        shape = _shape(pair, rig)
        if self._settled is None:
            self.rig, self.frame_id, self._settled = rig, pair.frame_ids[0], shape
            if not rig.has_cameras:
                unmatched = [] if self._info_topics else self._node.published(INFO)
                self.rig_problem = self.camera.problem or no_info(self.topics, unmatched)
                log.warning("%s %s", self.rig_problem, WITHOUT_RIG)
        elif shape != self._settled:
            self.outdated = True
            self.channel.end()
        return None if self.outdated else rig


def _shape(pair: TopicPair, rig: Rig) -> tuple[object, ...]:
    """What an engine depends on. A change of CameraInfo that keeps this is followed from one pair to the next."""
    plan = rig.plan(pair.size)
    return pair.size, pair.pictures[0].ndim, plan.work, plan.geometry and plan.geometry.warps
