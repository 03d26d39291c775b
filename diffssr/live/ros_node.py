"""The ROS 2 node: a stream, published."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.data.capture import Capture
from diffssr.live.frame import SECOND, Frame, clock_ns
from diffssr.live.output import warn_of_idle_timeout
from diffssr.live.ros_bags import origin_of
from diffssr.live.ros_diagnostics import Diagnostics
from diffssr.live.ros_parameters import Steering
from diffssr.live.ros_topics import IMAGES, TopicSource
from diffssr.live.run import open_stream
from diffssr.live.sources import Source
from diffssr.live.status import Summary
from diffssr.live.stream import Stream
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.ros import messages
from diffssr.ros.camera import Reading, StereoCamera
from diffssr.ros.node import RosNode
from diffssr.ros.serialising import IMAGE, INFO
from diffssr.ros.topics import OUTPUTS

log = logging.getLogger(__name__)

REPORT_EVERY = 1.0  # seconds
LONGEST_GAP = 10 * SECOND  # in a recording, that is waited out


def run_node(
    node: RosNode,
    source: PathLike | None = None,
    right: PathLike | None = None,
    *,
    topics: tuple[str, str] | None = None,
    capture: Capture,
    timeout: float | None = None,
    rig: RigFiles = (),
    baseline_mm: float | None = None,
    frames: int | None = None,
    frame_id: str | None = None,
    rgb: bool = False,
    **options: Any,
) -> Summary:
    """Publish upscaled pairs until Ctrl-C, the end of a recording, or `frames`.

    Args:
        node: That subscribes and publishes.
        source: As `open_stream` takes it. Without one, the pairs come from topics.
        right: Likewise.
        topics: The image topics to subscribe to, or to read from a bag.
        capture: The source's settings.
        timeout: The seconds without a pair that end the node. By default it waits for topics for ever.
        rig: Used in place of the CameraInfo.
        baseline_mm: In place of the rig's.
        frames: Stop after this many pairs.
        frame_id: For both eyes, in place of the left camera's.
        rgb: Publish rgb8 for a mono camera too.
        options: The rest of `open_stream`'s.
    """
    if frames is not None and frames < 1:
        raise DiffssrError("--frames must be 1 or more.")
    capture = capture if timeout is None else replace(capture, timeout=timeout)
    publisher = Publisher(node, frame_id, rgb=rgb)
    if source is None:
        if right or capture.flip:
            raise DiffssrError(f"{'RIGHT' if right else '--flip'} goes with a SOURCE. For topics, leave it out.")
        capture.refuse_idle("topics, whose camera is set in its driver", {"max_skew_ms": True})
        images = tuple(dict.fromkeys(map(node.resolve, topics or IMAGES)))
        if own := set(images) & set(publisher.topics):
            raise DiffssrError(f"The node would read its own output, {min(own)}. Check --topics and the remapping.")
        camera = StereoCamera(images, Reading(Rig.of(rig), baseline_mm, capture.top_bottom, capture.swap))
        loop = _Loop(node, TopicSource(node, camera, capture, patient=timeout is None), options)
    else:
        loop = _Loop(node, source, options | {"right": right, "topics": topics, "rig": rig, "baseline_mm": baseline_mm})
    log.info("Publishing %s and %s, each with its camera_info.", *publisher.topics[::2])
    return loop.run(publisher, capture, frames)


class Publisher:
    """Sends frames out on the node's four topics."""

    def __init__(self, node: RosNode, frame_id: str | None = None, *, rgb: bool = False) -> None:
        self._node, self._frame_id, self._rgb = node, frame_id, rgb
        kinds = zip(OUTPUTS, (IMAGE, INFO) * 2, strict=True)
        self.topics = [node.advertise(f"~/{name}", kind) for name, kind in kinds]

    def send(self, frame: Frame, ns: int, frame_id: str) -> None:
        views = (frame.pair.left, frame.pair.right) if self._rgb else frame.pair.views
        made = messages.rectified(views, ns, self._frame_id or frame_id, frame.projections)
        for name, (_, data) in zip(OUTPUTS, made, strict=True):
            self._node.publish(f"~/{name}", data)


class _Loop:
    """Opens a stream, and opens it again whenever its topics call for that. ROS's thread calls `_tick` meanwhile."""

    def __init__(self, node: RosNode, source: PathLike | TopicSource, options: dict[str, Any]) -> None:
        self._node, self._source, self._options = node, source, options
        self._diagnostics = Diagnostics(node)
        self._steering = Steering(options)
        self._failure: BaseException | None = None  # of ROS's thread
        self._next_report = 0.0
        node.on_change(self._steering.change)

    def run(self, publisher: Publisher, capture: Capture, frames: int | None) -> Summary:
        try:
            with suppress(KeyboardInterrupt), self._node.spinning(self._tick, self._fail):
                while True:
                    sent = self._publish(publisher, capture, frames)
                    frames = frames and frames - sent
                    if frames == 0 or not (isinstance(self._source, TopicSource) and self._source.outdated):
                        break
                    log.info("The camera's size or CameraInfo has changed, so the model is opened again.")
                    self._source = self._source.successor()
        finally:
            self._diagnostics.report()
            self._node.flush()
        if (summary := self._diagnostics.summary()) is None:
            raise KeyboardInterrupt
        return summary

    def _publish(self, publisher: Publisher, capture: Capture, frames: int | None) -> int:
        """One stream's frames. Gives their count."""
        sent = 0
        with open_stream(self._source, capture=capture, on_start=self._watch, **self._options) as stream:
            warn_of_idle_timeout(stream.source)
            self._steering.follow(stream)
            for frame, ns in islice(_stamped(stream), frames):
                publisher.send(frame, ns, _frame_id(frame, stream.source))
                self._diagnostics.published(frame)
                sent += 1
            self._steering.follow(None)
        return sent

    def _watch(self, stream: Stream) -> None:
        self._diagnostics.watch(stream)
        if self._failure:
            stream.source.channel.end(self._failure)

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        if stream := self._diagnostics.stream:
            stream.source.channel.end(error)

    def _tick(self) -> None:
        if isinstance(self._source, TopicSource):
            self._source.look()
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + REPORT_EVERY
            if (stream := self._diagnostics.stream) and (model := stream.status().model):
                self._node.show("model", model)
            self._diagnostics.report()


def _frame_id(frame: Frame, source: Source) -> str:
    """The left camera's."""
    if isinstance(source, TopicSource):
        return source.frame_id
    origin = origin_of(frame, source)
    return origin.frame_ids[0] if origin else messages.FRAME


def _stamped(stream: Stream) -> Iterator[tuple[Frame, int]]:
    """Each frame with its ROS stamp. A recording is held to its own rate."""
    source = stream.source
    due = clock_ns()
    last: int | None = None
    for frame in stream:
        if not source.live:
            gap = 0 if last is None else frame.left_ns - last
            due += min(max(gap, 0), LONGEST_GAP)
            time.sleep(max(due - clock_ns(), 0) / SECOND)
            due = max(due, clock_ns() - SECOND // 10)  # so that no burst makes up for a slow stretch
            last = frame.left_ns
        # A camera is stamped by a clock that never jumps, whereas ROS uses the system's, which the network sets.
        yield frame, frame.left_ns + (time.time_ns() - clock_ns() if source.live and not source.topics else 0)
