"""The hand-over between two threads."""

from __future__ import annotations

import queue
import threading
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Silence(queue.Empty):
    """Nothing came in time. No producer raises this, as one may raise TimeoutError."""


class Channel(Generic[Item]):
    """Holds one item. From a live source a newer item replaces it; from a file the producer waits."""

    def __init__(self, *, live: bool) -> None:
        self.dropped, self.ended, self._live, self._changed = 0, False, live, threading.Condition()
        self._item: Item | None = None
        self._error: BaseException | None = None

    def put(self, item: Item) -> bool:
        """False once the channel has ended."""
        with self._changed:
            if (self._live or self.wait_for_room()) and not self.ended:
                self.dropped += self._item is not None
                self._item = item
                self._changed.notify_all()
            return not self.ended

    def wait_for_room(self) -> bool:
        """Until the item is taken. False once the channel has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._item is None or self.ended)
            return not self.ended

    def get(self, timeout: float | None = None) -> Item | None:
        """None at the end. Raises what the producer ended with, or Silence."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._item is not None or self.ended, timeout):
                raise Silence
            item, self._item = self._item, None
            self._changed.notify_all()
            if item is None and self._error:
                raise self._error
            return item

    def end(self, error: BaseException | None = None) -> None:
        with self._changed:
            if not self.ended:
                self.ended, self._error = True, error
            self._changed.notify_all()
