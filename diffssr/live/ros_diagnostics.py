"""What the node says on /diagnostics, and at its end."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import replace
from typing import Any, TypeVar

from diffssr.live.frame import Frame
from diffssr.live.ros_topics import TopicSource
from diffssr.live.status import Status, Summary
from diffssr.live.stream import Stream
from diffssr.ros import messages
from diffssr.ros.node import DIAGNOSTICS, RosNode
from diffssr.ros.serialising import build, serialise

Counted = TypeVar("Counted", Status, Summary)

OK, WARN, ERROR = range(3)
LEVELS = {"live": OK, "ok": OK, "ended": OK, "lost": ERROR, "failed": ERROR, "rows apart": ERROR, "swapped": ERROR}
COUNTS = ("frames", "dropped", "unpaired", "reconnects")
SHOWN = ("state", "fps", *COUNTS, "latency_ms", "skew_ms", "model", "backend", "output_size")
REPORTS = 5  # over which the share of lost pairs is taken
LOST_SHARE = 0.1  # of the camera's pairs, above which the stream warns
SKEW_MS = 3.0  # between the eyes' stamps, above which one stamp for both misleads
NO_RIG = "The pictures go out as they came, and their CameraInfo is all zeros. Calibrate the camera, or give --rig."


class Diagnostics:
    """The node opens a new stream when its camera changes. The counts here run on through all of them."""

    def __init__(self, node: RosNode) -> None:
        self.stream: Stream | None = None
        self._node = node
        self._current: tuple[Stream, Summary | None] | None = None  # with the sum of the streams before it
        self._frame: Frame | None = None  # the last that was published
        self._span: list[float] = []  # when the first and the last were
        self._history: deque[Status] = deque(maxlen=REPORTS + 1)
        node.advertise("/diagnostics", DIAGNOSTICS)

    def watch(self, stream: Stream) -> None:
        self._current = stream, self.summary()
        self.stream = stream

    def published(self, frame: Frame) -> None:
        now = time.monotonic()
        self._frame, self._span = frame, [*(self._span[:1] or [now]), now]

    def summary(self) -> Summary | None:
        """Of the whole run. None before the first stream."""
        if self._current is None:
            return None
        stream, before = self._current
        own = stream.summary()
        if before is None:
            return own
        total = _added(own, before)
        span = self._span[1] - self._span[0] if self._span else 0
        fps = (total.frames - 1) / span if span else own.fps
        return replace(total, fps=fps, skew_ms_max=max(own.skew_ms_max, before.skew_ms_max))

    def report(self) -> None:
        if self._current is None:
            return
        stream, before = self._current
        status = _added(stream.status(), before) if before else stream.status()
        self._history.append(status)
        topics = stream.source if isinstance(stream.source, TopicSource) else None
        entries = [self._stream_entry(status, topics), self._rig_entry(status, topics)]
        header = messages.header(self._node.now_ns(), "")
        self._node.publish("/diagnostics", serialise(build(DIAGNOSTICS, header=header, status=entries)))

    def _stream_entry(self, status: Status, topics: TopicSource | None) -> Any:
        found = [
            status.detail if status.stalled_by else None,
            self._losses(),
            _skew(status),
            topics.camera.stand_in if topics else None,
        ]
        warnings = list(filter(None, found)) if status.state == "live" else []
        level = WARN if warnings else LEVELS.get(status.state, WARN)
        text = " ".join(warnings) or status.detail or status.line()
        return self._entry("stream", level, text, status.source, {name: getattr(status, name) for name in SHOWN})

    def _losses(self) -> str | None:
        then, now = self._history[0], self._history[-1]
        sent, dropped = now.frames - then.frames, now.dropped - then.dropped
        unpaired = (now.unpaired - then.unpaired + 1) // 2
        lost = dropped + unpaired
        if lost <= max(LOST_SHARE * (sent + lost), 1):
            return None
        remedy = (
            "Take a lighter model, a --roi or a lower camera rate."
            if dropped >= unpaired
            else "Most pictures that were lost had no partner: check the cameras' synchronisation and their QoS."
        )
        return f"{lost} of the last {sent + lost} pairs were dropped, which leaves {now.fps:.1f} fps. {remedy}"

    def _rig_entry(self, status: Status, topics: TopicSource | None) -> Any:
        frame, verdict = self._frame, status.rig
        state, text = (verdict.state, verdict.warning) if verdict else ("unchecked", None)
        if frame and frame.projections is None:
            cause = topics.rig_problem if topics else None
            text = " ".join(filter(None, [text, cause, NO_RIG]))
            state = state if LEVELS.get(state) == ERROR else "uncalibrated"
        values: dict[str, Any] = {"state": state, "row_error_px": verdict.row_error if verdict else None}
        if frame:
            values["baseline_m"] = frame.baseline
            for eye, rotation in zip(("left", "right"), frame.rotations or (), strict=False):
                values[f"{eye}_rotation"] = " ".join(f"{value:.9f}" for value in rotation.ravel())
        return self._entry("rig", LEVELS.get(state, WARN), text or state, status.source, values)

    def _entry(self, name: str, level: int, text: str, hardware: str | None, values: dict[str, Any]) -> Any:
        shown = {key: f"{v:.6g}" if isinstance(v, float) else str(v) for key, v in values.items() if v is not None}
        return build(
            "diagnostic_msgs/msg/DiagnosticStatus",
            level=level,
            name=f"{self._node.name.lstrip('/')}: {name}",
            message=text,
            hardware_id=hardware or "",
            values=[build("diagnostic_msgs/msg/KeyValue", key=key, value=value) for key, value in shown.items()],
        )


def _added(now: Counted, before: Summary) -> Counted:
    return replace(now, **{name: getattr(now, name) + getattr(before, name) for name in COUNTS})


def _skew(status: Status) -> str | None:
    if (status.skew_ms or 0) <= SKEW_MS:
        return None
    return (
        f"The eyes' stamps differ by {status.skew_ms:.0f} ms, and both are published under the left one's. "
        "Whatever moves gets a wrong depth: synchronise the cameras."
    )
