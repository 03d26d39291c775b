"""A stream's figures: `Summary` of the run so far, and `Status` of this moment."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from diffssr.core.pair import Size
from diffssr.rig.alignment import Alignment

State = Literal["starting", "building", "live", "lost", "ended", "failed"]

KEPT = 1000  # frames behind the percentiles, so that memory stays flat
RECENT_SECONDS = 3.0


@dataclass(frozen=True)
class Summary:
    backend: str
    frames: int
    dropped: int  # pairs overtaken by a newer one
    unpaired: int  # single pictures with no partner within the skew
    reconnects: int
    fps: float
    latency_ms_p50: float | None  # from capture to the consumer; live sources only
    latency_ms_p99: float | None
    skew_ms_p50: float | None
    skew_ms_max: float
    row_error: float | None  # at the last check that could tell, in pixels

    def line(self) -> str:
        return _line(self.fps, self.latency_ms_p50, self.skew_ms_p50, self.dropped, self.unpaired)


@dataclass(frozen=True, kw_only=True)
class Status:
    """The rate and the times are of the last few seconds. What is not yet known is None."""

    state: State
    detail: str  # why the camera is lost, or the stream ended or failed
    fps: float
    frames: int
    dropped: int
    unpaired: int
    reconnects: int
    age_s: float | None  # of the newest frame
    latency_ms: float | None  # from capture to the consumer; live sources only
    skew_ms: float | None
    stage_ms: dict[str, float]  # capture (until the model takes the pair; live sources only), model and output
    rig: Alignment | None  # raw pairs are not checked
    source: str
    live: bool
    rig_name: str | None
    model: str | None  # None for raw pairs
    backend: str | None
    precision: str | None
    input_size: Size | None  # of one view, as the source gives it
    framed_size: Size | None  # once rectified, cropped and resized
    output_size: Size | None

    def line(self) -> str:
        return _line(self.fps, self.latency_ms, self.skew_ms, self.dropped, self.unpaired)


def _line(fps: float, latency_ms: float | None, skew_ms: float | None, dropped: int, unpaired: int) -> str:
    latency = "" if latency_ms is None else f", latency {latency_ms:.0f} ms"
    skew = f", skew {skew_ms or 0:.1f} ms, {unpaired} unpaired" if skew_ms or unpaired else ""
    return f"{fps:.1f} fps{latency}, {dropped} dropped{skew}"


class FrameTimes(NamedTuple):
    """In milliseconds."""

    latency: float
    skew: float
    capture: float
    model: float
    output: float  # that the consumer spent on the frame before


class Meter:
    """Times of the frames that reached the consumer. One thread adds, and any reads."""

    def __init__(self) -> None:
        self.frames, self.worst_skew, self._since = 0, 0.0, time.monotonic()
        self._kept: deque[tuple[float, FrameTimes]] = deque(maxlen=KEPT)

    def add(self, times: FrameTimes) -> None:
        self._kept.append((time.monotonic(), times))
        self.frames, self.worst_skew = self.frames + 1, max(self.worst_skew, times.skew)

    def age(self) -> float | None:
        return time.monotonic() - self._kept[-1][0] if self._kept else None

    def fps(self) -> float:
        kept = self._kept.copy()
        span = kept[-1][0] - kept[0][0] if kept else 0
        return (len(kept) - 1) / span if span else self.frames / max(time.monotonic() - self._since, 1e-9)

    def percentile(self, percent: float) -> FrameTimes | None:
        kept = [times for _, times in self._kept.copy()]
        return FrameTimes(*np.percentile(kept, percent, axis=0).tolist()) if kept else None

    def recent(self, since: float) -> tuple[float, FrameTimes | None]:
        """The rate and the median times of the last few seconds, or of a slow model's last two frames.

        Nothing before `since` counts, so that an outage does not lower the rate after it.
        """
        now, kept = time.monotonic(), [frame for frame in self._kept.copy() if frame[0] >= since]
        if not kept:
            return 0.0, None
        kept = kept[-max(2, sum(when > now - RECENT_SECONDS for when, _ in kept)) :]
        # The wait for the next frame counts once that is overdue, so that the rate falls when frames stop.
        span, intervals = kept[-1][0] - kept[0][0], len(kept) - 1
        fps = min(intervals / span, len(kept) / (now - kept[0][0])) if span else 0.0
        return fps, FrameTimes(*np.median([times for _, times in kept], axis=0).tolist())
