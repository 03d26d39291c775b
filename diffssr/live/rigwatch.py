"""Checking every few seconds, beside the loop, that the pairs really are rectified."""

from __future__ import annotations

import logging
import threading
import time

from diffssr.core.pair import StereoPair
from diffssr.data.eyes import Arrangement, check_eyes
from diffssr.rig.alignment import Alignment
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig

log = logging.getLogger(__name__)

INTERVAL, LONGEST = 3.0, 10.0  # seconds
CPU_SHARE = 0.05  # of one core, so large views or a slow board are checked less often
SOON = 0.5  # until there is a verdict, and to confirm a change


class RigWatch:
    """The loop leaves its newest raw pair in `newest`. A change counts once two checks in a row find it."""

    def __init__(self, rig: RigFiles, arrangement: Arrangement) -> None:
        self.verdict: Alignment | None = None
        self.row_error: float | None = None  # at the last check that could tell
        self.newest: StereoPair | None = None
        self.rig = Rig.of(rig).unframed()
        self._arrangement = arrangement
        self._found, self._told = "", "ok"  # the states last found, and last reported
        self._closed, self._thread = threading.Event(), threading.Thread(target=self._watch, daemon=True)

    def start(self, first: StereoPair) -> None:
        """Check the first pair at once, so that a wrong rig is known before an engine is built."""
        self._check(first)
        self._thread.start()

    def _watch(self) -> None:
        wait = SOON if self.row_error is None else INTERVAL
        while not self._closed.wait(wait):
            pair, self.newest, began = self.newest, None, time.thread_time()
            if pair is not None:
                settled = self._check(pair) and self.row_error is not None
                cost = time.thread_time() - began
                wait = min(max(INTERVAL, cost / CPU_SHARE), LONGEST) if settled else max(SOON, 4 * cost)

    def _check(self, raw: StereoPair) -> bool:
        """False if it found a change that is yet to be confirmed."""
        found, held = check_eyes(raw, self.rig, self._arrangement), self.verdict
        counts = held is None or held.row_error is None or found.state in (held.state, self._found)
        self._found = found.state
        if counts:
            if found.row_error is not None or found.warning:
                self._tell(found)
                self.row_error = found.row_error
            self.verdict = found
        return counts

    def _tell(self, found: Alignment) -> None:
        if found.state != self._told and found.warning:
            log.warning("%s", found.warning)
        elif found.state != self._told:
            log.info("The views are rectified again: their rows agree to %.1f px.", found.row_error)
        self._told = found.state

    def finish(self) -> None:
        """Stop checking. A short run that began in the dark gets its last pair checked."""
        if self._thread.is_alive():
            self._closed.set()
            self._thread.join()
            if self.row_error is None and self.newest is not None:
                self._check(self.newest)
            if self.verdict and self.verdict.state == "too little texture" and self.row_error is None:
                log.info("%s", self.verdict.cause)
