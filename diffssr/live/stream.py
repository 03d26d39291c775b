"""The loop. Capture, the model and the consumer each have their threads, so all three overlap."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Literal

from diffssr.core.errors import DiffssrError, redacted
from diffssr.core.pair import Size
from diffssr.live.channel import Silence
from diffssr.live.frame import SECOND, Arrival, Frame, clock_ns
from diffssr.live.overlap import Overlap, Processed, Wait
from diffssr.live.rigwatch import RigWatch
from diffssr.live.sources import Source
from diffssr.live.status import FrameTimes, Meter, State, Status, Summary
from diffssr.rig.framing import Roi, RoiLike
from diffssr.rig.plan import Plan
from diffssr.rig.rig import Rig
from diffssr.runtime.framed import FramedRunner, Order

MS = 10**6
# A stage is stalled once it has held one pair for this long, and for this many times as long as usual.
STALL_SECONDS, STALL_FACTOR = 2.0, 3


def ending(error: BaseException | None) -> tuple[State, str]:
    """The state in which an error, or none, leaves a stream, and the words for it."""
    if not isinstance(error, Exception):
        return "ended", "It was stopped with Ctrl-C or a signal." if isinstance(error, KeyboardInterrupt) else ""
    return "failed", str(error) if isinstance(error, DiffssrError) else redacted(f"{type(error).__name__}: {error}")


class Stream:
    """Iterate for upscaled frames. Use it in a `with` block: leaving that releases the cameras and the GPU."""

    def __init__(self, source: Source, rig: Rig, model: str | None, *, raw: bool) -> None:
        self.source = source
        self.rig = rig
        self.model = model  # None for raw pairs, and until a model has been chosen
        self.raw = raw
        self.newest: Processed | None = None  # that the consumer was given
        self.owned = ExitStack()  # closed last, once no pair is under way
        self._state: tuple[State, str] = "starting", f"Waiting for the first pair from {source.name}."
        self._overlap = Overlap(source)
        self._meter = Meter()
        self._in_output: deque[int] = deque()  # when each frame that the output holds was handed to it
        self._watch: RigWatch | None = None
        self._runner: FramedRunner | None = None
        self._input_size: Size | None = None
        self._framed_size: Size | None = None
        self._early_drops = 0
        self._source_rig: Rig | None = None  # the last that the source's pairs came with
        self._steering = threading.Lock()  # held to replace `rig`

    @property
    def order(self) -> Order | None:
        """When the rig is applied, relative to the model. None for raw pairs."""
        return self._runner.order if self._runner else None

    def connect(self) -> Arrival:
        """Start the source and give its first pair, with which its size and its own rig are known."""
        self.source.start()
        if (first := self.source.next()) is None:
            unpaired = " No picture has a partner: raise --max-skew." if self.source.pairer.dropped else ""
            raise DiffssrError(f"{self.source.name} gave no pair.{unpaired or ' Is it the right source?'}")
        self._input_size = first.pair.size
        return first

    def run(self, first: Arrival, rig: Rig, open_runner: Callable[[], FramedRunner] | None) -> None:
        """Start the loop. The runner takes raw pairs and gives rectified ones; with none, pairs pass untouched."""
        self.rig, self._source_rig = rig, self.source.rig
        self._framed_size = rig.plan(first.pair.size).size
        if open_runner:
            self._watch = RigWatch(rig, self.source.arrangement)
            self.owned.callback(self._watch.finish)
            self._watch.start(first.pair)
            step = f"Opening {self.model}" if self.model else "Choosing the best model that keeps up"
            self._state = "building", f"{step}. On a GPU, the first run at each size takes minutes."
            self._runner = open_runner()
            self.owned.callback(self._runner.close)
            self.rig = self._runner.rig
            self.model = self._runner.model
        self._early_drops = self.source.channel.dropped
        self._meter = Meter()
        self._state = "live", ""
        self._overlap.run(self._start, partial(self._freshest, first))

    def _start(self, arrival: Arrival) -> tuple[Plan, Wait]:
        if arrival.rig and arrival.rig is not self._source_rig:
            self._follow(arrival.rig)
        plan = self.rig.plan(arrival.pair.size)
        self._input_size, self._framed_size = plan.raw, plan.size
        return plan, self._runner.start(arrival.pair, plan) if self._runner else lambda: arrival.pair

    def _follow(self, changed: Rig) -> None:
        """Take the source's new cameras, and keep the region and the size."""
        with self._steering:
            self._source_rig = changed
            self.rig = replace(changed, roi=self.rig.roi, resize=self.rig.resize)
        if self._watch:
            self._watch.rig = changed.unframed()

    def steer(self, *, roi: RoiLike | None = None, denoise: float | EllipsisType | None = ...) -> None:
        """Move the region or set the noise level, for the pairs not yet started. It builds no engine.

        Any thread may call it. Each frame's geometry is that of the region that it shows.

        Args:
            roi: The new region, of the size that the stream was opened with.
            denoise: A sigma in levels, or None to estimate it again. Left out, it stays as it is.
        """
        if not (self._runner and self._input_size):
            raise DiffssrError("Only a stream that runs a model can be steered.")
        rig = self.rig
        if roi is not None:
            if rig.roi is None:
                raise DiffssrError("The stream was opened with no roi. Open it with one, which can then be moved.")
            if Roi.of(roi)[2:] != rig.roi[2:]:
                raise DiffssrError(f"The roi can move, but its size stays {rig.roi.width}x{rig.roi.height}.")
            rig.framed(roi).plan(self._input_size)  # which refuses a region outside the views
        if not isinstance(denoise, EllipsisType):
            self._runner.denoise = denoise
        with self._steering:
            self.rig = self.rig.framed(roi)

    def _freshest(self, first: Arrival) -> Arrival:
        """Opening the model can take minutes, after which a camera's first pair is stale."""
        with suppress(Silence):
            return (self.source.live and self.source.channel.get(0)) or first
        return first

    def __iter__(self) -> Iterator[Frame]:
        for frame, finished in self.deliveries():
            try:
                yield frame
            finally:
                finished()

    def deliveries(self) -> Iterator[tuple[Frame, Callable[[], None]]]:
        """Each frame, with the function to call once the output has finished with it. That ends its latency."""
        try:
            while done := self._overlap.results.get():
                self.newest = done
                if self._watch:
                    self._watch.newest = done.arrival.pair
                frame = _frame(done)
                self._in_output.append(clock_ns())
                self._meter.hand_over()
                yield frame, partial(self._finished, done)
        except (Exception, KeyboardInterrupt) as error:
            self.close(error)
            raise
        if self._watch:
            self._watch.finish()
        self._end("ended", f"{self.source.name} has no more pairs.")

    def _finished(self, done: Processed) -> None:
        arrival, now = done.arrival, clock_ns()
        times = FrameTimes(
            latency=(now - arrival.captured_ns) / MS,
            skew=abs(arrival.left_ns - arrival.right_ns) / MS,
            capture=(done.started_ns - arrival.captured_ns) / MS,
            model=(done.done_ns - done.started_ns) / MS,
            output=(now - self._in_output.popleft()) / MS,
        )
        self._meter.add(times)

    def summary(self) -> Summary:
        """The figures so far. The rate and the percentiles are of the last 1000 frames."""
        meter, live = self._meter, self.source.live
        usual, worst = meter.percentile(50), meter.percentile(99)
        return Summary(
            backend=self._runner.backend if self._runner else "raw" if self.raw else "none",
            model=self.model,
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
        stalled_by, held = self._stall(times) if state == "live" else (None, 0.0)
        if stalled_by:
            detail = f"The {stalled_by} has held one pair for {held:.0f} s."
        stages = ("capture",) * source.live + ("model",) * (not self.raw) + ("output",)
        return Status(
            state=state,
            detail=source.trouble or detail if state == "starting" else detail,
            stalled_by=stalled_by,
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
            rig_name=_name(self.rig),
            model=self.model,
            backend=self._runner.backend if self._runner else None,
            precision=_precision(self._runner) if self._runner else None,
            input_size=self._input_size,
            framed_size=self._framed_size,
            output_size=self.newest.pair.size if self.newest else None,
        )

    def _stall(self, usual: FrameTimes | None) -> tuple[Literal["model", "output"] | None, float]:
        """The stage that is stalled, and for how many seconds. A slow camera leaves both with nothing to hold."""
        # The output comes first, since a recording's pairs wait in the model for as long as the output is blocked.
        if (held := _held_seconds(self._in_output)) > _patience(usual.output if usual else 0):
            return "output", held
        if not held and (held := _held_seconds(self._overlap.under_way)) > _patience(usual.model if usual else 0):
            return "model", held
        return None, 0.0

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


def _frame(done: Processed) -> Frame:
    raw, sequence, left_ns, right_ns, *_ = done.arrival
    plan, size = done.plan, done.pair.size
    return Frame(
        done.pair,
        sequence,
        left_ns / SECOND,
        right_ns / SECOND,
        plan.projections(size),
        small=partial(plan.apply, raw),
        left_ns=left_ns,
        right_ns=right_ns,
        baseline=plan.baseline,
        Q=plan.Q(size),
        rotations=plan.rotations,
    )


def _held_seconds(since_ns: deque[int]) -> float:
    return max(((clock_ns() - ns) / SECOND for ns in since_ns.copy()), default=0.0)


def _patience(usual_ms: float) -> float:
    return max(STALL_SECONDS, STALL_FACTOR * usual_ms / 1000)


def _name(rig: Rig) -> str | None:
    return (" and ".join(file.name for file in rig.files) or "from its matrices") if rig.has_cameras else None


def _precision(runner: FramedRunner) -> str | None:
    """The graph's. A user's own runner has none, but may name one in its backend."""
    if runner.spec:
        return runner.spec.precision
    found = re.search(r"\b(fp32|fp16|int8)\b", runner.backend)
    return found[0] if found else "fp32" if runner.backend.startswith("pytorch") else None
