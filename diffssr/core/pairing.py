"""Pairing two cameras' pictures by their stamps, or by their times of arrival where the stamps fail.

All times are whole nanoseconds.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

BACKLOG = 8  # pictures that one eye may run ahead while the other stalls
INTERVALS = 15  # behind the measured frame rate
HALF_FRAME = 0.51  # free-running cameras are up to half a frame apart
LEAP_NS, LEAP_FRAMES = 10**9, 4  # a stamp that gains more than both on the arrivals comes from a clock that was set


@dataclass
class _Picture(Generic[Item]):
    item: Item
    ns: int
    arrived: int | None
    epoch: int = 0  # how often its eye's clock has been set or restarted
    stuck: bool = False  # its stamp is zero, or that of its neighbour


class _Eye(Generic[Item]):
    def __init__(self) -> None:
        self.waiting: deque[_Picture[Item]] = deque()
        self.steps: deque[int] = deque(maxlen=INTERVALS)  # between stamps
        self.waits: deque[int] = deque(maxlen=INTERVALS)  # between arrivals
        self._last: _Picture[Item] | None = None

    def add(self, picture: _Picture[Item]) -> None:
        last, self._last = self._last, picture
        self.waiting.append(picture)
        step = picture.ns - last.ns if last else 0
        if picture.arrived is not None:
            picture.stuck = picture.ns == 0
            if last and last.arrived is not None:
                self._judge(picture, last, picture.arrived - last.arrived)
        if step > 0:
            self.steps.append(step)

    def _judge(self, picture: _Picture[Item], last: _Picture[Item], wait: int) -> None:
        step = picture.ns - last.ns
        usual = median_low(self.steps or [0])
        leapt = usual > 0 and step - wait > max(LEAP_NS, LEAP_FRAMES * usual)
        # A clock that is set back by less than a frame still advances, but by far less than the arrivals do.
        slipped = 0 < step < usual / 2 < wait - step
        picture.epoch = last.epoch + (step < 0 or leapt or slipped or (last.stuck and step > 0))
        if step == 0:
            picture.stuck = last.stuck = True
        if wait > 0:
            self.waits.append(wait)


class Pairer(Generic[Item]):
    """Pairs by stamps. Given times of arrival too, it goes by those while the eyes' stamps cannot be compared.

    That is while a stamp is zero or frozen, and from when one eye's clock is set until the other's is.

    Args:
        max_skew_ns: How far apart a pair's stamps may be. By default half a frame at the measured rate.
        fps: The rate until one has been measured.
    """

    def __init__(self, max_skew_ns: int | None = None, fps: float = 30) -> None:
        self.dropped = 0
        self.by_arrival = False  # how the last pair was matched
        self._given, self._nominal = max_skew_ns, 1e9 / fps
        self._eyes = _Eye[Item](), _Eye[Item]()
        self._epochs_apart = 0  # the right eye's epoch less the left's, when their stamps last agreed
        self._lags: deque[int] = deque(maxlen=INTERVALS)  # how much later the right picture of a pair arrived

    @property
    def max_skew_ns(self) -> int:
        return self._half_frame(*(eye.steps for eye in self._eyes)) if self._given is None else self._given

    def _half_frame(self, *eyes: deque[int]) -> int:
        # The faster eye's rate, as every picture of the slower one has a partner within half of its frame.
        periods = [median_low(intervals) for intervals in eyes if intervals]
        return round(HALF_FRAME * min(periods, default=self._nominal))

    def add(self, eye: int, item: Item, ns: int, arrived: int | None = None) -> None:
        self._eyes[eye].add(_Picture(item, ns, arrived))
        if len(self._eyes[eye].waiting) > BACKLOG:
            self._drop(eye)

    def pairs(self, look_ahead: int = 0) -> Iterator[tuple[tuple[Item, int], tuple[Item, int]]]:
        """(left, right) while each eye has more than `look_ahead` waiting. What has no partner is dropped."""
        return self._pairs(look_ahead, live=True)

    def _pairs(self, look_ahead: int, *, live: bool) -> Iterator[tuple[tuple[Item, int], tuple[Item, int]]]:
        lefts, rights = (eye.waiting for eye in self._eyes)
        while min(len(lefts), len(rights)) > look_ahead:
            by_arrival = not self._comparable(lefts[0], rights[0])
            if (lone := self._without_partner(by_arrival=by_arrival)) is not None:
                self._drop(lone)
                continue
            if live and not by_arrival and self._may_be_freezing():
                return
            left, right = lefts.popleft(), rights.popleft()
            self._learn(left, right, by_arrival=by_arrival)
            yield (left.item, left.ns), (right.item, right.ns)

    def _comparable(self, left: _Picture[Item], right: _Picture[Item]) -> bool:
        return not (left.stuck or right.stuck) and right.epoch - left.epoch == self._epochs_apart

    def _times(self, *, by_arrival: bool) -> tuple[list[list[int]], int]:
        """The times of each eye's waiting pictures, and how far apart a pair's may be."""
        if not by_arrival:
            return [[picture.ns for picture in eye.waiting] for eye in self._eyes], self.max_skew_ns
        lags = 0, median_low(self._lags or [0])
        times = [[(p.arrived or 0) - lag for p in eye.waiting] for eye, lag in zip(self._eyes, lags, strict=True)]
        return times, self._half_frame(*(eye.waits for eye in self._eyes))

    def _without_partner(self, *, by_arrival: bool) -> int | None:
        """The eye whose oldest picture is too early for the other's, or is followed by a better match."""
        times, limit = self._times(by_arrival=by_arrival)
        early = int(times[1][0] < times[0][0])
        (oldest, *following), partner = times[early], times[1 - early][0]
        skew = partner - oldest
        return early if skew > limit or (following and abs(following[0] - partner) < skew) else None

    def _may_be_freezing(self) -> bool:
        """Equal stamps that arrive a frame apart may be the start of a freeze. The next picture will tell."""
        if not self._lags:
            return False
        (lefts, rights), limit = self._times(by_arrival=True)
        return abs(lefts[0] - rights[0]) > limit and len(lefts if lefts[0] < rights[0] else rights) == 1

    def _learn(self, left: _Picture[Item], right: _Picture[Item], *, by_arrival: bool) -> None:
        agree = not (left.stuck or right.stuck) and abs(left.ns - right.ns) <= self.max_skew_ns
        self.by_arrival = by_arrival and not agree
        if agree and left.arrived is not None and right.arrived is not None:
            self._epochs_apart = right.epoch - left.epoch
            self._lags.append(right.arrived - left.arrived)

    def merge(self, *eyes: Iterator[tuple[Any, ...]]) -> Iterator[tuple[tuple[Item, int], tuple[Item, int]]]:
        """Pair two recordings to their ends. Each gives the arguments of `add`: an item, its stamp and its arrival."""
        queues = [eye.waiting for eye in self._eyes]
        while True:
            for eye, items in enumerate(eyes):
                while len(queues[eye]) < 2 and (item := next(items, None)):
                    self.add(eye, *item)
            if not all(queues):
                break
            yield from self._pairs(min(map(len, queues)) - 1, live=False)
        self.dropped += sum(map(len, queues)) + sum(1 for items in eyes for _ in items)

    def _drop(self, eye: int) -> None:
        self._eyes[eye].waiting.popleft()
        self.dropped += 1
