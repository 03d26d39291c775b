"""Running a model over a source's pairs, so that a GPU has the next pair while this one comes back."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from diffssr.core.pair import StereoPair
from diffssr.live.channel import Channel
from diffssr.live.frame import Arrival, clock_ns
from diffssr.live.sources import Source
from diffssr.rig.plan import Plan

Wait = Callable[[], StereoPair]
Start = Callable[[Arrival], tuple[Plan, Wait]]
LEAD_SECONDS, LEAD_SHARE = 0.015, 0.25  # a camera's next pair is started this long before the current one is due


class Processed(NamedTuple):
    arrival: Arrival
    plan: Plan  # that this pair went through
    pair: StereoPair
    started_ns: int
    done_ns: int


class _Job(NamedTuple):
    arrival: Arrival
    plan: Plan
    wait: Wait
    started_ns: int
    done: threading.Event


class Overlap:
    """One thread starts pairs and another waits for them, with at most one under way beyond the current one.

    So a result never waits for the next pair, even where `start` does all the work, as it does on a CPU.
    """

    def __init__(self, source: Source) -> None:
        self.results: Channel[Processed] = Channel(live=source.live)
        self.under_way: deque[int] = deque()  # when each pair that the model holds was started
        self._source = source
        self._jobs: Channel[_Job] = Channel(live=False)
        self._usual_wait = 0.0
        self._threads: list[threading.Thread] = []

    def run(self, start: Start, first: Callable[[], Arrival | None]) -> None:
        for target, arguments in ((self._feed, (start, first)), (self._collect, ())):
            self._threads.append(thread := threading.Thread(target=target, args=arguments, daemon=True))
            thread.start()

    def _feed(self, start: Start, first: Callable[[], Arrival | None]) -> None:
        try:
            arrival = first()
            while arrival and not self._jobs.ended:
                started = clock_ns()
                self.under_way.append(started)
                job = _Job(arrival, *start(arrival), started, threading.Event())
                if not self._jobs.put(job):
                    job.wait()
                if not self._jobs.wait_for_room():
                    break
                # A pair that queued behind all of a slow model's work would double the latency.
                hold = self._usual_wait - max(LEAD_SECONDS, LEAD_SHARE * self._usual_wait)
                if self._source.live and hold > 0:
                    job.done.wait(hold)
                arrival = self._source.next()
        except BaseException as error:
            self._jobs.end(error)
        self._jobs.end()

    def _collect(self) -> None:
        try:
            while job := self._jobs.get():
                began = time.monotonic()
                try:
                    pair = job.wait()
                finally:
                    self._usual_wait = time.monotonic() - began
                    self.under_way.popleft()
                    job.done.set()
                self.results.put(Processed(job.arrival, job.plan, pair, job.started_ns, clock_ns()))
        except BaseException as error:
            self.results.end(error)
        self._jobs.end()
        self.results.end()

    def close(self) -> None:
        """Closes the source too. Then no pair is under way, and the runner may be freed."""
        self.results.end()
        self._jobs.end()
        self._source.close()
        for thread in self._threads:
            thread.join()
