"""Checking every few seconds, beside the loop, that the pairs really are rectified."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import dataclass
from typing import Literal

from diffssr.core.pair import StereoPair
from diffssr.rig import alignment
from diffssr.rig.rectifier import Rectifier

log = logging.getLogger(__name__)

INTERVAL, SOON = 3.0, 0.5  # seconds; the second is for a first verdict, and to confirm a change
CPU_SHARE = 0.05  # of one core: large views or a slow board are checked less often
LONGEST = 10.0


@dataclass(frozen=True)
class RigVerdict:
    state: Literal["unknown", "ok", "bad"]
    message: str  # with the remedy, when it is bad
    row_error: float | None = None  # the median, in pixels


UNCHECKED = RigVerdict("unknown", "The views have not been checked.")
NO_TEXTURE = RigVerdict("unknown", "The views are too dark or too plain to tell whether they are rectified.")


class RigWatch:
    """The loop leaves its newest raw pair in `newest`. A change counts once two checks in a row find it."""

    def __init__(self, rectifier: Rectifier) -> None:
        self.verdict, self._found, self._told = UNCHECKED, UNCHECKED, "unknown"
        self.row_error: float | None = None
        self.newest: StereoPair | None = None
        self._rectifier, self._closed = rectifier, threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self, first: StereoPair) -> None:
        """Check the first pair at once, so that a wrong rig is known before an engine is built."""
        self._check(first)
        self._thread.start()

    def _watch(self) -> None:
        wait = SOON
        while not self._closed.wait(wait):
            pair, self.newest, began = self.newest, None, time.thread_time()
            if pair is not None:
                self._check(pair)
                settled = self._found.state == self.verdict.state and self.row_error is not None
                cost = time.thread_time() - began
                wait = min(max(INTERVAL, cost / CPU_SHARE), LONGEST) if settled else max(SOON, 4 * cost)

    def _check(self, raw: StereoPair) -> None:
        measured, warning = alignment.diagnose(raw, self._rectifier, has_rig=bool(self._rectifier.files))
        found = NO_TEXTURE
        if measured is not None:
            self.row_error = error = measured.row_error
            good = f"The views' rows agree to {error:.1f} px."
            found = RigVerdict("bad", warning, error) if warning else RigVerdict("ok", good, error)
        if self.verdict.state == "unknown" or found.state in (self.verdict.state, self._found.state):
            self.verdict = found
            self._tell()
        self._found = found

    def _tell(self) -> None:
        state, message = self.verdict.state, self.verdict.message
        if state == "bad" and self._told != "bad":
            log.warning("%s", message)
        elif state == "ok" and self._told == "bad":
            log.info("%s", message)
        if state != "unknown":
            self._told = state

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
            if self.row_error is None and self.newest is not None:  # a short run that began in the dark
                self._check(self.newest)
            if self.row_error is None:
                log.info("%s", NO_TEXTURE.message)
