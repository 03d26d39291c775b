"""Pairing two cameras' pictures by their times."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

BACKLOG = 8  # pictures that one eye may run ahead while the other stalls


class Pairer(Generic[Item]):
    def __init__(self, max_skew: float) -> None:
        self.max_skew, self.dropped = max_skew, 0
        self._waiting: tuple[deque[tuple[Item, float]], ...] = (deque(), deque())

    def add(self, eye: int, item: Item, time: float) -> None:
        self._waiting[eye].append((item, time))
        if len(self._waiting[eye]) > BACKLOG:
            self._drop(eye)

    def pairs(self, look_ahead: int = 0) -> Iterator[tuple[tuple[Item, float], tuple[Item, float]]]:
        """(left, right) while each eye has more than `look_ahead` waiting. What has no partner is dropped."""
        left, right = self._waiting
        while min(len(left), len(right)) > look_ahead:
            early = int(right[0][1] < left[0][1])
            queue, later = self._waiting[early], self._waiting[1 - early][0][1]
            skew = later - queue[0][1]
            if skew > self.max_skew or (len(queue) > 1 and abs(queue[1][1] - later) < skew):
                self._drop(early)
            else:
                yield left.popleft(), right.popleft()

    def merge(self, *eyes: Iterator[tuple[Item, float]]) -> Iterator[tuple[tuple[Item, float], tuple[Item, float]]]:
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
