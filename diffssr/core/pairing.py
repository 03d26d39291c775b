"""Pairing two cameras' pictures by their stamps, which are whole nanoseconds."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from statistics import median_low
from typing import Generic, TypeVar

Item = TypeVar("Item")

BACKLOG = 8  # pictures that one eye may run ahead while the other stalls
INTERVALS = 15  # behind the measured frame rate
HALF_FRAME = 0.51  # free-running cameras are up to half a frame apart


class Pairer(Generic[Item]):
    """Without `max_skew_ns` the limit is half a frame at the measured rate, and at `fps` until there is one."""

    def __init__(self, max_skew_ns: int | None = None, fps: float = 30) -> None:
        self.dropped, self._given, self._nominal = 0, max_skew_ns, 1e9 / fps
        self._waiting: tuple[deque[tuple[Item, int]], ...] = (deque(), deque())
        self._intervals: tuple[deque[int], ...] = (deque(maxlen=INTERVALS), deque(maxlen=INTERVALS))
        self._last: dict[int, int] = {}

    @property
    def max_skew_ns(self) -> int:
        if self._given is not None:
            return self._given
        # The faster eye's rate, as every picture of the slower one has a partner within half of its frame.
        periods = [median_low(intervals) for intervals in self._intervals if intervals]
        return round(HALF_FRAME * min(periods, default=self._nominal))

    def add(self, eye: int, item: Item, ns: int) -> None:
        if (interval := ns - self._last.get(eye, ns)) > 0:
            self._intervals[eye].append(interval)
        self._last[eye] = ns
        self._waiting[eye].append((item, ns))
        if len(self._waiting[eye]) > BACKLOG:
            self._drop(eye)

    def pairs(self, look_ahead: int = 0) -> Iterator[tuple[tuple[Item, int], tuple[Item, int]]]:
        """(left, right) while each eye has more than `look_ahead` waiting. What has no partner is dropped."""
        left, right = self._waiting
        while min(len(left), len(right)) > look_ahead:
            early = int(right[0][1] < left[0][1])
            queue, later = self._waiting[early], self._waiting[1 - early][0][1]
            skew = later - queue[0][1]
            if skew > self.max_skew_ns or (len(queue) > 1 and abs(queue[1][1] - later) < skew):
                self._drop(early)
            else:
                yield left.popleft(), right.popleft()

    def merge(self, *eyes: Iterator[tuple[Item, int]]) -> Iterator[tuple[tuple[Item, int], tuple[Item, int]]]:
        """Pair two recordings to their ends."""
        while True:
            for eye, items in enumerate(eyes):
                while len(self._waiting[eye]) < 2 and (item := next(items, None)):
                    self.add(eye, *item)
            if not all(self._waiting):
                break
            yield from self.pairs(min(map(len, self._waiting)) - 1)
        self.dropped += sum(map(len, self._waiting)) + sum(1 for items in eyes for _ in items)

    def _drop(self, eye: int) -> None:
        self._waiting[eye].popleft()
        self.dropped += 1
