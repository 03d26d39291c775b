"""The loop. Capture, the model and the consumer each have their threads, so all three overlap."""

from __future__ import annotations

import copy
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from diffssr.core.errors import DiffssrError, redacted
from diffssr.core.pair import Size, StereoPair
from diffssr.live.channel import Silence
from diffssr.live.frame import SECOND, Arrival, Frame, clock_ns
from diffssr.live.overlap import Overlap, Processed, Wait
from diffssr.live.pictures import QuickBicubic
from diffssr.live.rigwatch import RigWatch
from diffssr.live.sources import Source
from diffssr.live.status import FrameTimes, Meter, State, Status, Summary
from diffssr.rig.rectifier import Rectifier
from diffssr.runtime.framed import FramedRunner, wrap

MS = 10**6


def ending(error: BaseException | None) -> tuple[State, str]:
    """The state in which an error, or none, leaves a stream, and the words for it."""
    if not isinstance(error, Exception):
        return "ended", "It was stopped with Ctrl-C or a signal." if isinstance(error, KeyboardInterrupt) else ""
    return "failed", str(error) if isinstance(error, DiffssrError) else redacted(f"{type(error).__name__}: {error}")


class Stream:
    """Iterate for upscaled frames. Use it in a `with` block: leaving that releases the cameras and the GPU."""

    def __init__(self, source: Source, model: str | None = None) -> None:
        self.source, self.rectifier, self._model = source, Rectifier(), model
        self.newest: Processed | None = None  # that the consumer was given
        self.bicubic: FramedRunner | None = None  # to compare with: the same rig, in the same order
        self.owned = ExitStack()  # closed last, once no pair is under way
        self._state: tuple[State, str] = "starting", f"Waiting for the first pair from {source.name}."
        self._overlap, self._meter = Overlap(source), Meter()
        self._watch: RigWatch | None = None
        self._runner: FramedRunner | None = None
        self._input_size: Size | None = None
        self._framed_size: Size | None = None
        self._early_drops = 0
        self._geometry = Rectifier()  # the consumer's own: the model's may be at the next pair's size already

    @property
    def rig_files(self) -> list[Path]:
        return self.rectifier.files

    def connect(self) -> Arrival:
        """Start the source and give its first pair, with which its size and its own rig are known."""
        self.source.start()
        if (first := self.source.next()) is None:
            unpaired = " No picture has a partner: raise --max-skew." if self.source.pairer.dropped else ""
            raise DiffssrError(f"{self.source.name} gave no pair.{unpaired or ' Is it the right source?'}")
        self._input_size = first.pair.size
        return first

    def run(self, first: Arrival, rectifier: Rectifier, open_runner: Callable[[], FramedRunner] | None) -> None:
        """Start the loop. The runner takes raw pairs and gives rectified ones; with none, pairs pass untouched."""
        self.rectifier, self._geometry, start = rectifier, copy.copy(rectifier), _untouched
        self._framed_size = rectifier.size_for(first.pair.size)
        if open_runner:
            self._watch = RigWatch(rectifier, self.source.arrangement)
            self.owned.callback(self._watch.finish)
            self._watch.start(first.pair)
            self._state = "building", f"Opening {self._model}. On a GPU, the first run at each size takes minutes."
            runner = open_runner()
            self.owned.callback(runner.close)
            self._runner, start = runner, runner.start
            self.bicubic = wrap(QuickBicubic(runner.scale), rectifier, runner.order)
        self._early_drops, self._meter, self._state = self.source.channel.dropped, Meter(), ("live", "")
        self._overlap.run(start, partial(self._freshest, first))

    def _freshest(self, first: Arrival) -> Arrival:
        """Opening the model can take minutes, after which a camera's first pair is stale."""
        with suppress(Silence):
            return (self.source.live and self.source.channel.get(0)) or first
        return first

    def __iter__(self) -> Iterator[Frame]:
        output = 0.0
        try:
            while done := self._overlap.results.get():
                arrival, now = done.arrival, clock_ns()
                spans = (
                    now - arrival.captured_ns,
                    abs(arrival.left_ns - arrival.right_ns),
                    done.started_ns - arrival.captured_ns,
                    done.done_ns - done.started_ns,
                )
                frame, self.newest, began = self._frame(done), done, time.monotonic()
                self._meter.add(FrameTimes._make([*(span / MS for span in spans), output]))
                if self._watch:
                    self._watch.newest = arrival.pair
                yield frame
                output = 1e3 * (time.monotonic() - began)
        except (Exception, KeyboardInterrupt) as error:
            self.close(error)
            raise
        if self._watch:
            self._watch.finish()
        self._end("ended", f"{self.source.name} has no more pairs.")

    def _frame(self, done: Processed) -> Frame:
        (raw, sequence, left, right, _), rig, size = done.arrival, self._geometry, done.pair.size
        rig.rig_for(raw.size)
        return Frame(
            done.pair, sequence, left / SECOND, right / SECOND, rig.projections(size), partial(self.rectifier, raw),
            left_ns=left, right_ns=right, baseline=rig.baseline, Q=rig.Q(size), rotations=rig.rotations,
        )  # fmt: skip

    def summary(self) -> Summary:
        """The figures so far. The rate and the percentiles are of the last 1000 frames."""
        meter, live = self._meter, self.source.live
        usual, worst = meter.percentile(50), meter.percentile(99)
        return Summary(
            backend=self._runner.backend if self._runner else "raw" if self._model is None else "none",
            frames=meter.frames,
            dropped=self._dropped(),
            unpaired=self.source.pairer.dropped,
            reconnects=self.source.reconnects,
            fps=meter.fps(),
            latency_ms_p50=usual.latency if usual and live else None,
            latency_ms_p99=worst.latency if worst and live else None,
            skew_ms_p50=usual.skew if usual else None,
            skew_ms_max=meter.worst_skew,
            row_error=self._watch.row_error if self._watch else None,
        )

    def status(self) -> Status:
        """The state at this moment, with the rate and the times of the last few seconds. Any thread may ask."""
        source, (state, detail) = self.source, self._state
        if state == "live" and (outage := source.outage()):
            state, detail = "lost", outage
        fps, times = self._meter.recent(source.steady_since) if state == "live" else (0.0, None)
        stages = ("capture",) * source.live + ("model",) * (self._model is not None) + ("output",)
        files = " and ".join(file.name for file in self.rig_files)
        return Status(
            state=state,
            detail=source.trouble or detail if state == "starting" else detail,
            fps=fps,
            frames=self._meter.frames,
            dropped=self._dropped(),
            unpaired=source.pairer.dropped,
            reconnects=source.reconnects,
            age_s=self._meter.age(),
            latency_ms=times.latency if times and source.live else None,
            skew_ms=times.skew if times else None,
            stage_ms={stage: getattr(times, stage) for stage in stages} if times else {},
            rig=self._watch.verdict if self._watch else None,
            source=source.name,
            live=source.live,
            rig_name=(files or "from its matrices") if self.rectifier.has_rig else None,
            model=self._model,
            backend=self._runner.backend if self._runner else None,
            precision=_precision(self._runner) if self._runner else None,
            input_size=self._input_size,
            framed_size=self._framed_size,
            output_size=self.newest.pair.size if self.newest else None,
        )

    def _dropped(self) -> int:
        if self._state[0] in ("starting", "building"):
            return 0
        return self.source.channel.dropped - self._early_drops + self._overlap.results.dropped

    def _end(self, state: State, detail: str) -> None:
        if self._state[0] != "failed" and (state == "failed" or self._state[0] != "ended"):
            self._state = state, detail

    def close(self, error: BaseException | None = None) -> None:
        """Release the cameras and the model. A second call does nothing.

        Args:
            error: What ended the stream, for `status()` and the preview.
        """
        self._end(*ending(error))
        with self.owned:
            self._overlap.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close(error)


def _precision(runner: FramedRunner) -> str | None:
    """The graph's. A user's own runner has none, but may name one in its backend."""
    if runner.spec:
        return runner.spec.precision
    found = re.search(r"\b(fp32|fp16|int8)\b", runner.backend)
    return found[0] if found else "fp32" if runner.backend.startswith("pytorch") else None


def _untouched(pair: StereoPair) -> Wait:
    return lambda: pair
