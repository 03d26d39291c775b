"""A stream's figures: `Summary` of the run so far, and `Status` of this moment."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, field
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
    model: str | None  # None for raw pairs, and until one has been chosen
    frames: int
    dropped: int  # pairs overtaken by a newer one
    unpaired: int  # single pictures with no partner within the skew
    reconnects: int
    fps: float
    latency_ms_p50: float | None  # from capture until the output has finished with the pair; live sources only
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
    detail: str  # why the camera is lost or the stream is stalled, or why it ended or failed
    stalled_by: Literal["model", "output"] | None = None  # the stage that has held one pair for unusually long
    fps: float = 0.0
    frames: int = 0
    dropped: int = 0
    unpaired: int = 0
    reconnects: int = 0
    age_s: float | None = None  # of the newest frame
    latency_ms: float | None = None  # from capture until the output has finished with the pair; live sources only
    skew_ms: float | None = None
    # For capture (until the model takes the pair; live sources only), the model and the output.
    stage_ms: dict[str, float] = field(default_factory=dict)
    rig: Alignment | None = None  # raw pairs are not checked
    source: str | None = None
    live: bool = False
    rig_name: str | None = None
    model: str | None = None  # None for raw pairs, and until one has been chosen
    backend: str | None = None
    precision: str | None = None
    input_size: Size | None = None  # of one view, as the source gives it
    framed_size: Size | None = None  # once rectified, cropped and resized
    output_size: Size | None = None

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
    output: float


class Meter:
    """Times of the frames that the output has finished with. One thread hands over, one adds, and any reads."""

    def __init__(self) -> None:
        self.frames = 0  # that were handed to the output
        self.worst_skew = 0.0
        self._since = self._newest = time.monotonic()
        self._kept: deque[tuple[float, FrameTimes]] = deque(maxlen=KEPT)

    def hand_over(self) -> None:
        self.frames += 1
        self._newest = time.monotonic()

    def add(self, times: FrameTimes) -> None:
        self._kept.append((time.monotonic(), times))
        self.worst_skew = max(self.worst_skew, times.skew)

    def age(self) -> float | None:
        return time.monotonic() - self._newest if self.frames else None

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
