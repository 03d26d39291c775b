"""A stereo camera's messages as pairs with their rig. The node and the bag reader both go through this."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from diffssr.core.depth import Samples
from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.core.pairing import BACKLOG
from diffssr.rig.rig import Rig
from diffssr.ros import camera_info, pictures
from diffssr.ros.messages import FRAME, stamp
from diffssr.ros.topics import is_own_output, is_rectified

WITHOUT_RIG = "Unless a bundle brings a rig, the views are taken as rectified. If they are not, give --rig."


@dataclass(frozen=True)
class Reading:
    """What the user has said about the camera."""

    rig: Rig  # its cameras, if it has any, are used in place of the CameraInfo
    baseline_mm: float | None = None
    top_bottom: bool = False
    swap: bool = False


class Received(NamedTuple):
    message: Any  # an Image or a CompressedImage
    arrived: int  # when it was received or recorded, in nanoseconds


class TopicPair(NamedTuple):
    pictures: tuple[Samples, ...]  # one for each topic
    stamps: tuple[int, ...]
    size: Size  # of one view
    arrived: int
    frame_ids: tuple[str, str]  # left, right
    infos: tuple[Any, ...]  # left and right CameraInfo, or none
    rectified: bool


class StereoCamera:
    """Give it CameraInfo messages as they come, and the pictures that a `Pairer` has matched.

    Args:
        topics: The left and right image topics, or the one that holds both views.
        reading: The user's settings.
    """

    def __init__(self, topics: tuple[str, ...], reading: Reading) -> None:
        if reading.top_bottom and len(topics) == 2:
            raise DiffssrError("--top-bottom splits a picture, and each view has its own topic. Leave it out.")
        self.topics, self._reading = topics, reading
        self.name = " and ".join(topics)
        self.problem: str | None = None  # why the CameraInfo of the last pair is not used
        self.stand_in: str | None = None  # why the last pair's stamps are not its own
        self.starts_at_zero = False  # whether a first stamp of zero is a real time, as in a simulation
        self._infos: tuple[deque[Any], ...] = (deque(maxlen=2 * BACKLOG), deque(maxlen=2 * BACKLOG))
        self._known: tuple[object, Rig] | None = None  # the last rig, and what it was made from
        self._last_stamps: list[int] = []
        self._clock_offset = 0  # from the times of arrival to the stamps
        self._refuse_second_rectification(())

    def rewound(self) -> StereoCamera:
        """For another pass over a recording. It gives the same rig, as long as the CameraInfo is the same."""
        camera = StereoCamera(self.topics, self._reading)
        camera._known, camera.problem = self._known, self.problem
        return camera

    def describe(self, eye: int, info: Any) -> None:
        self._infos[eye].append(info)

    def awaits_info(self, received: Sequence[Received]) -> bool:
        """Whether a driver that sends a CameraInfo with each picture has yet to send it for these."""
        for eye, infos in enumerate(self._infos if self._last_stamps else ()):
            stamps, topic = {stamp(info) for info in infos}, eye % len(self.topics)
            if self._last_stamps[topic] in stamps and stamp(received[topic].message) not in stamps:
                return True
        return False

    def pair(self, received: Sequence[Received], *, by_arrival: bool = False) -> TopicPair:
        """Raises an error for a picture that cannot be read."""
        messages = [each.message for each in received]
        decoded = [pictures.decode(message, topic) for message, topic in zip(messages, self.topics, strict=True)]
        size = self._view_size(decoded)
        arrived, stamps = max(each.arrived for each in received), [stamp(message) for message in messages]
        infos = tuple(self._info(eye, stamps[eye % len(stamps)]) for eye in (0, 1)) if all(self._infos) else ()
        first, second = messages[0].header.frame_id, messages[-1].header.frame_id
        if self._reading.swap and len(self.topics) == 2:
            first, second, infos = second, first, infos[::-1]
        times = self._times(stamps, arrived, by_arrival=by_arrival)
        frame_ids = first or FRAME, second or FRAME
        return TopicPair(tuple(decoded), times, size, arrived, frame_ids, infos, self._is_rectified(infos))

    def _view_size(self, decoded: list[Any]) -> Size:
        sizes = [Size(array.shape[1], array.shape[0]) for array in decoded]
        if sizes[0] != sizes[-1]:
            raise DiffssrError(f"The pictures on {self.name} are {sizes[0]} and {sizes[1]}. Give two of one size.")
        width, height = sizes[0]
        if len(sizes) == 2:
            return sizes[0]
        return Size(width, height // 2) if self._reading.top_bottom else Size(width // 2, height)

    def _info(self, eye: int, ns: int) -> Any:
        """The one that was sent with a picture, or else the newest."""
        infos = self._infos[eye]
        return next((info for info in reversed(infos) if stamp(info) == ns), infos[-1])

    def _times(self, stamps: list[int], arrived: int, *, by_arrival: bool) -> tuple[int, ...]:
        """The pair's stamps. Where they are zero or frozen, the time of arrival carries on from the last good one."""
        last, self._last_stamps = self._last_stamps, stamps
        ns = stamps[0]
        stuck = ns in (0, last[0]) if last else ns == 0 and not self.starts_at_zero
        if stuck:
            ns = max(arrived + self._clock_offset, 0)
        else:
            self._clock_offset = ns - arrived
        self.stand_in = None
        if stuck or (by_arrival and last):
            cause = "no stamps" if 0 in stamps else "frozen stamps" if stuck else "stamps that cannot be compared"
            self.stand_in = f"Pictures on {self.name} have {cause}, so their times of arrival stand in."
        return (ns,) * len(stamps) if self.stand_in else tuple(stamps)

    def is_described(self, pair: TopicPair) -> bool:
        """Whether there is nothing more to wait for: a rig was given, or CameraInfo of this size has come."""
        fitting = [camera_info.describes(info, pair.size) for info in pair.infos]
        return self._reading.rig.has_cameras or fitting == [True, True]

    def rig(self, pair: TopicPair) -> Rig:
        """The given rig, or else that of the pair's CameraInfo. It stays one object until that changes."""
        source = pair.size, [camera_info.fingerprint(info) for info in pair.infos]
        if self._known is None or self._known[0] != source:
            self._known = source, self._new_rig(pair)
        return self._known[1]

    def _new_rig(self, pair: TopicPair) -> Rig:
        given, baseline_mm, self.problem = self._reading.rig, self._reading.baseline_mm, None
        if given.has_cameras:
            self._refuse_second_rectification(pair.infos)
            return self._known[1] if self._known else Rig.of(given, baseline_mm=baseline_mm)
        if not pair.infos:
            return given
        try:
            rig = camera_info.rig_of(pair.infos, pair.size, rectified=pair.rectified, baseline_mm=baseline_mm)
        except DiffssrError as error:
            self.problem = f"The CameraInfo of {self.name} is not used. {error}"
            return given
        return rig.framed(given.roi, given.resize)

    def _is_rectified(self, infos: Sequence[Any]) -> bool:
        # Our own image_rect is rectified only if there was a rig, which its CameraInfo tells.
        if is_own_output(self.topics[0]):
            return any(map(camera_info.is_calibrated, infos))
        return is_rectified(self.topics[0])

    def _refuse_second_rectification(self, infos: Sequence[Any]) -> None:
        if self._reading.rig.has_cameras and self._is_rectified(infos):
            raise DiffssrError(
                f"{self.topics[0]} is already rectified, and --rig would rectify it twice. "
                "Leave --rig out, or use the raw topics."
            )

    def refuse_one_eye(self, pair: TopicPair, own_info: Any, name: str) -> None:
        """For a single topic, with the CameraInfo beside it. A rig file vouches for two views."""
        height, width = pair.pictures[0].shape[:2]
        whole = camera_info.is_calibrated(own_info) and camera_info.describes(own_info, Size(width, height))
        if whole and not self.is_described(pair):
            raise DiffssrError(
                f"{name} is one eye, since its CameraInfo is that of the whole {width}x{height} picture. "
                "Give the other eye's topic too."
            )
