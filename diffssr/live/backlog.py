"""Writing frames beside the loop, on several cores, with a fixed bound on how many wait."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from diffssr.live.frame import Frame

Prepared = TypeVar("Prepared")


class Backlog(Generic[Prepared]):
    """Runs `prepare` on up to `depth` frames at once, and `commit` on each result in the frames' order.

    Use it in a `with` block. Leaving that finishes every frame that was added.
    """

    def __init__(
        self, prepare: Callable[[Frame], Prepared], commit: Callable[[Frame, Prepared], None], depth: int
    ) -> None:
        self._prepare, self._commit, self._depth = prepare, commit, depth
        self._preparing = ThreadPoolExecutor(depth)
        self._committing = ThreadPoolExecutor(1)
        self._pending: deque[Future[None]] = deque()

    def add(self, frame: Frame) -> Future[None]:
        """Returns once there is room for another frame, so that the next one taken from a camera is fresh.

        Raises the error of any earlier frame.
        """
        prepared = self._preparing.submit(self._prepare, frame)
        before = self._pending[-1] if self._pending else None
        written = self._committing.submit(self._finish, frame, prepared, before)
        self._pending.append(written)
        while self._pending and (len(self._pending) >= self._depth or self._pending[0].done()):
            self._pending[0].result()
            self._pending.popleft()
        return written

    def _finish(self, frame: Frame, prepared: Future[Prepared], before: Future[None] | None) -> None:
        if before:
            before.result()  # nothing is written after a failure
        self._commit(frame, prepared.result())

    def __enter__(self) -> Backlog[Prepared]:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._committing.shutdown()
        self._preparing.shutdown()
        if self._pending and not failure:
            self._pending[-1].result()
