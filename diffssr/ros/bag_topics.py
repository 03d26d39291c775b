"""Which of a bag's topics are the stereo camera, and which CameraInfo goes with them."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.rig.alignment import are_unrelated
from diffssr.ros import camera_info, pictures
from diffssr.ros.camera import Reading, Received, StereoCamera, TopicPair
from diffssr.ros.recording import BagRecording
from diffssr.ros.serialising import COMPRESSED, IMAGE, INFO, deserialise
from diffssr.ros.storage import TooLargeError
from diffssr.ros.topics import info_topic, info_topics, is_one_eye, is_rectified, no_info, stereo_pairs

log = logging.getLogger(__name__)

PATIENCE = 300  # unreadable pictures at the start of a topic, after which it is refused
TRANSFORM = "geometry_msgs/msg/Transform"


class BagTopics:
    def __init__(self, recording: BagRecording, reading: Reading) -> None:
        self._recording, self._reading, self._path = recording, reading, recording.path
        self._images, self._infos = self._of_type(IMAGE, COMPRESSED), self._of_type(INFO)
        if not self._images:
            raise self._foreign() or DiffssrError(
                f"{self._path} has no image topic, only {_listed(recording.topics)}. Record the cameras."
            )

    def _of_type(self, *kinds: str) -> list[str]:
        topics = self._recording.topics.values()
        return [topic.name for topic in topics if topic.type in kinds and topic.encoding in ("cdr", "ros1")]

    def _foreign(self, name: str | None = None) -> DiffssrError | None:
        """The refusal of pictures under another schema, such as Foxglove's or a video transport's."""
        for topic in self._recording.topics.values():
            pictorial = topic.name not in self._images and re.search("image|video|ffmpeg", topic.type.lower())
            if topic.name.strip("/") == name if name else pictorial:
                return DiffssrError(
                    f"{topic.name} in {self._path} holds {topic.type or 'messages with no schema'} ({topic.encoding}), "
                    "which is not read. Give sensor_msgs/Image or CompressedImage, as ROS serialises them."
                )
        return None

    def messages(self, name: str) -> Iterator[tuple[Any, int]]:
        """A topic's intact messages, each with its time of recording."""
        for record in self._recording.records([name]):
            try:
                yield deserialise(record.data, record.topic.type, name), record.time
            except DiffssrError:
                self._recording.note_damage(record.time)

    def named(self, topics: tuple[str, str]) -> tuple[str, ...]:
        by_name = {name.strip("/"): name for name in self._images}
        for name in topics:
            if name.strip("/") not in by_name:
                raise self._foreign(name.strip("/")) or DiffssrError(
                    f"{self._path} has no pictures on {name}. Give --topics from {_listed(self._images)}."
                )
        return tuple(dict.fromkeys(by_name[name.strip("/")] for name in topics))

    def found(self, *, raw: bool) -> tuple[str, ...]:
        """The one stereo camera. Of its topics the raw ones, if `raw` is asked for or there is a rig for them."""
        firsts = {name: message for name in sorted(self._images) for message, _ in islice(self.messages(name), 1)}
        views = [name for name, message in firsts.items() if not pictures.is_depth(message, name)]
        cameras: list[list[Any]] = list(stereo_pairs(views).values()) or self._single(views)
        if not cameras and self._recording.holes:
            raise DiffssrError(f"{self._path} is damaged, and no pair of its pictures can be read. Copy it again.")
        if not cameras:
            raise self._foreign() or DiffssrError(
                f"{self._path} has no two topics that are named like a stereo pair. {self._remedy(views)}"
            )
        if len(cameras) > 1:
            best = (self._best(camera, raw=raw) for camera in cameras)
            choices = "; ".join(f"--topics {left} {right}" for left, right in best)
            raise DiffssrError(f"{self._path} has several stereo cameras. Choose one: {choices}")
        return self._best(cameras[0], raw=raw)

    @staticmethod
    def _single(views: list[str]) -> list[list[tuple[str]]]:
        """One topic may hold both views, with its compressed copy beside it."""
        return [[(name,) for name in views]] if len({name.removesuffix("/compressed") for name in views}) == 1 else []

    def _remedy(self, views: list[str]) -> str:
        depth = set(self._images) - set(views)
        taken = f" {_listed(depth)} look like depth, and are read only if you name them." if depth else ""
        return f"Give --topics LEFT RIGHT from {_listed(self._images)}, or one twice if it holds both views.{taken}"

    def _best(self, choices: list[tuple[str, ...]], *, raw: bool) -> tuple[str, ...]:
        if len(choices) == 1:
            return choices[0]
        ranked = sorted((*self._rank(topics, raw=raw), topics) for topics in choices)
        best = ranked[0][-1]
        for *_, problem, topics in ranked:
            if problem and is_rectified(best[0]) and not is_rectified(topics[0]):
                log.info("%s So the rectified topics are read.", problem)
                break
        return best

    def _rank(self, topics: tuple[str, ...], *, raw: bool) -> tuple[int, bool, bool, str]:
        """Lowest is best: the network does best on the sensor's own pixels, if they can be rectified afterwards.

        The last item says why the topics have no rig.
        """
        compressed = self._recording.topics[topics[0]].type == COMPRESSED
        try:
            camera, pair = self.sample(topics)
            geometry = camera.rig(pair).unframed().plan(pair.size).geometry
        except TooLargeError:
            raise
        except DiffssrError as error:
            return 3, compressed, False, str(error)
        given = raw or self._reading.rig.has_cameras
        # A CameraInfo that would change nothing in raw pictures belongs to the rectified ones beside them.
        stage = 1 if is_rectified(topics[0]) else 0 if given or (geometry and geometry.warps) else 2
        return stage, compressed, pair.pictures[0].ndim == 2, camera.problem or self.unmatched(topics) or ""

    def infos_of(self, topics: tuple[str, ...]) -> tuple[str, ...]:
        return info_topics(topics, self._infos)

    def infos_needed_by(self, topics: Iterable[str]) -> set[str | None]:
        return {info_topic(name, self._infos) for name in topics if name in self._images}

    def unmatched(self, topics: tuple[str, ...]) -> str | None:
        """What to say if the bag has CameraInfo, but not for these topics."""
        return no_info(topics, self._infos) if self._infos and not self.infos_of(topics) else None

    def infos(self, names: tuple[str, ...], eye: int) -> Iterator[tuple[Any, int]]:
        """One eye's CameraInfo, with its times of recording."""
        if not names:
            return
        offset = self._offset(names, eye)
        # The count spares a file with no index a search to its end for more.
        for info, time in islice(self.messages(names[eye]), self._recording.counts[names[eye]]):
            lacks_projection = offset is not None and not (info.p.any() or info.d.any())
            yield camera_info.with_offset(info, offset or 0) if lacks_projection else info, time

    def _offset(self, infos: tuple[str, ...], eye: int) -> float | None:
        """An eye's distance from the left one in a RealSense Viewer's bag, which has poses in place of P."""
        poses = (name.replace("/info/camera_info", "/tf/0") for name in infos)
        firsts = [
            pose for name in poses if name in self._of_type(TRANSFORM) for pose, _ in islice(self.messages(name), 1)
        ]
        places = np.array([[pose.translation.x, pose.translation.y, pose.translation.z] for pose in firsts])
        return float(np.linalg.norm(places[eye] - places[0])) if len(places) == 2 else None

    def sample(self, topics: tuple[str, ...]) -> tuple[StereoCamera, TopicPair]:
        """The camera of these topics, and the first pictures that can be read. They need not be partners."""
        camera = StereoCamera(topics, self._reading)
        camera.starts_at_zero = True
        for eye in (0, 1):
            for info, _ in islice(self.infos(self.infos_of(topics), eye), 1):
                camera.describe(eye, info)
        return camera, camera.pair([self._readable(name) for name in topics])

    def _readable(self, name: str) -> Received:
        failure = DiffssrError(f"{self._path} is damaged: no picture on {name} can be read. Copy it again.")
        for message, time in islice(self.messages(name), PATIENCE):
            try:
                pictures.decode(message, name)
            except TooLargeError:
                raise
            except DiffssrError as error:
                failure = error
            else:
                return Received(message, time)
        raise failure

    def refuse_one_eye(self, camera: StereoCamera, pair: TopicPair, *, named: bool) -> None:
        """A single topic is split only if nothing speaks against two views, or else if the user named it twice."""
        (topic,) = camera.topics
        own = info_topic(topic, self._infos)
        for info, _ in islice(self.messages(own), 1) if own else ():
            camera.refuse_one_eye(pair, info, f"{topic} in {self._path}")
        if not named and (is_one_eye(topic) or (not camera.is_described(pair) and self._is_one_picture(pair))):
            raise DiffssrError(
                f"{self._path} has no two topics that are named like a stereo pair, and {topic} looks like one eye. "
                f"Record the other eye too. If it does hold both views, give --topics {topic} {topic}."
            )

    def _is_one_picture(self, pair: TopicPair) -> bool:
        """Whether its halves would be upright, or show different things."""
        halves = np.array_split(pair.pictures[0], 2, axis=0 if self._reading.top_bottom else 1)
        return pair.size.width < pair.size.height or are_unrelated(halves)


def _listed(topics: Iterable[str]) -> str:
    return ", ".join(sorted(topics))
