"""The hand-over between two threads."""

from __future__ import annotations

import threading

from diffssr.live.frame import Frame


class Channel:
    """Holds one frame. From a live source a newer frame replaces it; from a file the producer waits."""

    def __init__(self, *, live: bool) -> None:
        self.dropped, self._live, self._changed = 0, live, threading.Condition()
        self._frame: Frame | None = None
        self._error: BaseException | None = None
        self._ended = False

    def put(self, frame: Frame) -> bool:
        """False once the channel has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._live or self._frame is None or self._ended)
            if not self._ended:
                self.dropped += self._frame is not None
                self._frame = frame
                self._changed.notify_all()
            return not self._ended

    def get(self, timeout: float | None = None) -> Frame | None:
        """None at the end. Raises what the producer ended with, or TimeoutError."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._frame is not None or self._ended, timeout):
                raise TimeoutError
            frame, self._frame = self._frame, None
            self._changed.notify_all()
            if frame is None and self._error:
                raise self._error
            return frame

    def end(self, error: BaseException | None = None) -> None:
        with self._changed:
            if not self._ended:
                self._ended, self._error = True, error
            self._changed.notify_all()
