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
from diffssr.live.frame import SECOND, Frame, clock_ns
from diffssr.live.ros_bags import labels_of
from diffssr.live.ros_topics import IMAGES, TopicSource
from diffssr.live.run import open_stream, warn_of_idle_timeout
from diffssr.live.settings import Capture
from diffssr.live.status import Summary
from diffssr.live.stream import Stream
from diffssr.rig.rectifier import Rectifier, RigFiles
from diffssr.ros import messages
from diffssr.ros.node import DIAGNOSTICS, RosNode
from diffssr.ros.serialising import IMAGE, INFO, build
from diffssr.ros.topics import OUTPUTS

log = logging.getLogger(__name__)

OK, WARN, ERROR = range(3)
LEVELS = {"live": OK, "ok": OK, "ended": OK, "lost": ERROR, "failed": ERROR, "rows apart": ERROR, "swapped": ERROR}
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
        frame_id: For both eyes, in place of the input's.
        rgb: Publish rgb8 for a mono camera too.
        options: The rest of `open_stream`'s.
    """
    if frames is not None and frames < 1:
        raise DiffssrError("--frames must be 1 or more.")
    capture = capture if timeout is None else replace(capture, timeout=timeout)
    published = [node.advertise(f"~/{name}", kind) for name, kind in zip(OUTPUTS, (IMAGE, INFO) * 2, strict=True)]
    reporter = Reporter(node)
    if source is None:
        _refuse_camera_settings(capture, right)
        given = Rectifier.of(rig)
        reporter.topics = TopicSource(node, topics or IMAGES, capture, given, baseline_mm, timeout is None)
        if set(reporter.topics.topics) & set(published):
            raise DiffssrError(f"The node would read its own output, {published[0]}. Check --topics and the remapping.")
    else:
        options |= {"right": right, "topics": topics, "rig": rig, "baseline_mm": baseline_mm}
    log.info("Publishing %s and %s, each with its camera_info.", *published[::2])
    try:
        with suppress(KeyboardInterrupt), node.spinning(reporter.tick, reporter.fail):
            while True:
                with open_stream(
                    reporter.topics or source or "", capture=capture, on_start=reporter.watch, **options
                ) as stream:
                    warn_of_idle_timeout(stream.source)
                    labels = labels_of(stream.source)
                    labels = messages.Labels((frame_id,) * 2 if frame_id else labels.frame_ids, labels.mono and not rgb)
                    for frame, ns in islice(_stamped(stream), frames):
                        made = messages.outputs(frame.pair, ns, frame.projections, labels)
                        for name, message in zip(OUTPUTS, made, strict=True):
                            node.publish(f"~/{name}", message)
                        frames = frames and frames - 1
                if frames == 0 or not (reporter.topics and reporter.topics.outdated):
                    break
                log.info("The camera's size or CameraInfo has changed, so the model is opened again.")
                reporter.topics = reporter.topics.successor()
    finally:
        reporter.report()
        node.flush()
    if reporter.stream is None:
        raise KeyboardInterrupt
    return reporter.stream.summary()


def _refuse_camera_settings(capture: Capture, right: PathLike | None) -> None:
    given = {
        "RIGHT": right, "--capture-size": capture.size, "--fps": capture.fps, "--sensor-mode": capture.sensor_mode,
        "--flip": capture.flip or None, "--exposure": capture.exposure_ms, "--gain": capture.gain,
        "--white-balance": capture.white_balance,
    }  # fmt: skip
    for name, value in given.items():
        if value is not None:
            raise DiffssrError(f"{name} goes with a SOURCE such as csi. For topics, set it in the camera's own driver.")


def _stamped(stream: Stream) -> Iterator[tuple[Frame, int]]:
    """Each frame with its ROS stamp. A recording is held to its own rate."""
    source, due, last = stream.source, clock_ns(), None
    for frame in stream:
        if not source.live:
            due += min(max(frame.left_ns - (frame.left_ns if last is None else last), 0), LONGEST_GAP)
            time.sleep(max(due - clock_ns(), 0) / SECOND)
            due, last = max(due, clock_ns() - SECOND // 10), frame.left_ns
        # A camera's stamps are of a clock that never jumps, and ROS's is set from the network.
        yield frame, frame.left_ns + (time.time_ns() - clock_ns() if source.live and not source.topics else 0)


class Reporter:
    """What the node's own thread does: watch the topics, and fill /diagnostics."""

    def __init__(self, node: RosNode) -> None:
        self.topics: TopicSource | None = None
        self.stream: Stream | None = None
        self._node, self._due, self._error = node, 0.0, list[BaseException]()
        node.advertise("/diagnostics", DIAGNOSTICS)

    def watch(self, stream: Stream) -> None:
        self.stream = stream
        for error in self._error:
            stream.source.channel.end(error)

    def fail(self, error: BaseException) -> None:
        self._error.append(error)
        if self.stream:
            self.watch(self.stream)

    def tick(self) -> None:
        if self.topics:
            self.topics.look()
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + REPORT_EVERY
            self.report()

    def report(self) -> None:
        if not self.stream:
            return
        status, rectifier = self.stream.status(), self.stream.rectifier
        names = ("fps", "frames", "dropped", "unpaired", "latency_ms", "skew_ms", "model", "backend", "output_size")
        flow = {"state": status.state, **{name: getattr(status, name) for name in names}}
        verdict = status.rig
        rig: dict[str, Any] = (
            {"state": verdict.state, "row_error_px": verdict.row_error} if verdict else {"state": "unchecked"}
        )
        rig["baseline_m"] = rectifier.baseline
        for eye, rotation in zip(("left", "right"), rectifier.rotations or (), strict=False):
            rig[f"{eye}_rotation"] = " ".join(f"{value:.9f}" for value in rotation.ravel())
        entries = [
            self._entry("stream", status.source, status.detail or status.line(), flow),
            self._entry("rig", status.source, (verdict and verdict.warning) or rig["state"], rig),
        ]
        header = messages.header(self._node.now_ns(), "")
        self._node.publish("/diagnostics", build(DIAGNOSTICS, header=header, status=entries))

    def _entry(self, name: str, hardware: str, text: str, values: dict[str, Any]) -> Any:
        shown = {key: f"{v:.6g}" if isinstance(v, float) else str(v) for key, v in values.items() if v is not None}
        return build(
            "diagnostic_msgs/msg/DiagnosticStatus",
            level=LEVELS.get(values["state"], WARN),
            name=f"{self._node.name.lstrip('/')}: {name}",
            message=text,
            hardware_id=hardware,
            values=[build("diagnostic_msgs/msg/KeyValue", key=key, value=value) for key, value in shown.items()],
        )
