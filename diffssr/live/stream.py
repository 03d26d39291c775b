"""The loop. Capture, the model and the consumer each have a thread, so all three overlap."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size, StereoPair
from diffssr.core.runner import Runner
from diffssr.live.channel import Channel
from diffssr.live.frame import Frame, clock
from diffssr.live.sources import Source
from diffssr.rig import alignment
from diffssr.rig.rectifier import Rectifier

log = logging.getLogger(__name__)

CHECK_TRIES, CHECK_SPACING = 4, 10  # a camera's first pictures are often black
RECENT = 1000  # frames behind the percentiles, so that memory stays flat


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
    row_error: float | None  # of the first frames, in pixels

    def line(self) -> str:
        latency = "" if self.latency_ms_p50 is None else f", latency {self.latency_ms_p50:.0f} ms"
        skew = (
            f", skew {self.skew_ms_p50:.1f} ms, {self.unpaired} unpaired" if self.skew_ms_max or self.unpaired else ""
        )
        return f"{self.fps:.1f} fps{latency}, {self.dropped} dropped{skew}"


class Stream:
    """Iterate for upscaled frames. Use it in a `with` block: leaving that releases the cameras and the GPU."""

    def __init__(
        self, source: Source, open_runner: Callable[[Size], Runner] | None, rectifier: Rectifier, resize: Size | None
    ) -> None:
        self.source, self._rectifier, self._resize = source, rectifier, resize
        self.rig_files = rectifier.files
        self._runner: Runner | None = None
        self._results, self._worker = Channel(live=source.live), threading.Thread(target=self._work, daemon=True)
        self._frames, self._worst_skew, self._early_drops, self._started = 0, 0.0, 0, time.monotonic()
        self._recent: deque[tuple[float, float, float]] = deque(maxlen=RECENT)  # when, latency, skew
        self._row_error: float | None = None
        self._checks_left = CHECK_TRIES if open_runner else 0
        try:
            source.start()
            if (first := source.next()) is None:
                raise DiffssrError(f"{source.name} gave no pair. If there are two sources, raise --max-skew.")
            self._first, size = first, self._prepared(first.pair).size
            self._check(first.pair)
            self._runner = open_runner(size) if open_runner else None
            self._early_drops, self._started = source.channel.dropped, time.monotonic()
            self._worker.start()
        except BaseException:
            self.close()
            raise

    def _prepared(self, pair: StereoPair) -> StereoPair:
        pair = self._rectifier(pair)
        if self._resize in (None, pair.size):
            return pair
        views = (cv2.resize(view, self._resize, interpolation=cv2.INTER_AREA) for view in (pair.left, pair.right))
        return StereoPair(*(np.asarray(view, np.uint8) for view in views))

    def _check(self, raw: StereoPair) -> None:
        if not self._checks_left:
            return
        found, warning = alignment.diagnose(raw, self._rectifier, has_rig=bool(self._rectifier.files))
        self._row_error, self._checks_left = found.row_error if found else None, 0 if found else self._checks_left - 1
        if warning:
            log.warning("%s", warning)
        elif not found and not self._checks_left:
            log.info("The first frames have too little texture to tell whether they are rectified.")

    def _work(self) -> None:
        try:
            # Opening the model can take minutes, after which a camera's first frame is stale.
            stale = self.source.live and clock() - self._first.left_time > 1 / self.source.timing.rate
            frame, done = (self.source.next() or self._first) if stale else self._first, 0
            while frame and self._results.put(self._upscaled(frame)):
                if (done := done + 1) % CHECK_SPACING == 0:
                    self._check(frame.pair)
                frame = self.source.next()  # type: ignore[assignment]
        except BaseException as error:
            self._results.end(error)
        self._results.end()

    def _upscaled(self, frame: Frame) -> Frame:
        lr = self._prepared(frame.pair)
        pair = self._runner(lr) if self._runner else lr
        if pair is not lr and lr.is_grey():
            pair = pair.greyed()
        return replace(frame, pair=pair, small=lr, projections=self._rectifier.projections(pair.size))

    def __iter__(self) -> Iterator[Frame]:
        try:
            while frame := self._results.get():
                skew = 1e3 * abs(frame.left_time - frame.right_time)
                self._recent.append((time.monotonic(), 1e3 * (clock() - min(frame.left_time, frame.right_time)), skew))
                self._frames, self._worst_skew = self._frames + 1, max(self._worst_skew, skew)
                yield frame
        except (Exception, KeyboardInterrupt):
            self.close()
            raise

    def summary(self) -> Summary:
        """The figures so far. The rate and the percentiles are of the last 1000 frames."""
        source, recent = self.source, np.array(self._recent.copy()).reshape(-1, 3)
        span = recent[-1, 0] - recent[0, 0] if len(recent) > 1 else 0
        latency = np.percentile(recent[:, 1], (50, 99)).tolist() if source.live and len(recent) else [None, None]
        return Summary(
            backend=self._runner.backend if self._runner else "raw",
            frames=self._frames,
            dropped=source.channel.dropped - self._early_drops + self._results.dropped,
            unpaired=source.pairer.dropped,
            reconnects=source.reconnects,
            fps=float((len(recent) - 1) / span) if span else self._frames / (time.monotonic() - self._started),
            latency_ms_p50=latency[0],
            latency_ms_p99=latency[1],
            skew_ms_p50=float(np.median(recent[:, 2])) if len(recent) else None,
            skew_ms_max=self._worst_skew,
            row_error=self._row_error,
        )

    def close(self) -> None:
        self._results.end()
        self.source.close()
        if self._worker.is_alive():
            self._worker.join()  # the runner must not be freed in the middle of a frame
        if self._runner:
            self._runner.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
