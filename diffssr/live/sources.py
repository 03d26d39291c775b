"""Sources of stereo frames. Each fills a channel from threads of its own."""

from __future__ import annotations

import itertools
import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any

from diffssr.core.depth import BitDepth
from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.core.pairing import Pairer
from diffssr.data.capture import Capture
from diffssr.data.eyes import Arrangement
from diffssr.data.layout import flipped
from diffssr.data.video import Timing
from diffssr.live.cameras import Camera
from diffssr.live.channel import Channel, Silence
from diffssr.live.frame import SECOND, Arrival, Shot, clock_ns
from diffssr.rig.rig import Rig

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 0.25, 4.0
STALL_SECONDS, STALL_FRAMES = 1.5, 4  # a silence longer than both is an outage
RATE_STAMPS = 9  # of the latest pairs, from which the rate is measured
SAME_CLOCK = 10 * SECOND  # older stamps are of another clock, such as a simulator's


class Source(ABC):
    """A subclass gives its `_jobs`, which `_emit` pairs, or `_deliver` one eye's pictures, until told False."""

    def __init__(self, name: str, capture: Capture, *, live: bool, timing: Timing | None = None) -> None:
        self.name, self.capture, self.live = name, capture, live
        self.channel: Channel[Arrival] = Channel(live=live)
        self.timing = timing or Timing(Fraction(capture.fps or 30).limit_denominator(1001))
        self.pairer: Pairer[Any] = Pairer(capture.max_skew_ns, float(self.timing.rate))
        self.count: int | None = None  # of frames, where it is known
        self.arrangement = Arrangement(capture.layout, capture.layout, halves=False)  # of the latest pair
        self._depth = BitDepth(name, capture.bit_depth)
        self.files: list[Path] = []
        self.audio: Path | None = None
        self.rig: Rig | None = None  # a recording's or a topic's, set before the first pair
        self.topics: tuple[str, ...] = ()  # that the pairs are read from
        self.trouble: str | None = None  # why no pairs come, if that is known; the next pair clears it
        self.grace = capture.timeout / 2  # the seconds that `close` gives the threads to release what they hold
        self.reconnects = 0
        self.steady_since = 0.0  # the monotonic time at which the last outage ended
        self._last_pair, self._intervals = math.inf, deque([0.0], maxlen=5)
        self._sequence, self._closed, self._pairing = itertools.count(), threading.Event(), threading.Lock()
        self._stamps: deque[int] = deque(maxlen=RATE_STAMPS)
        self._threads: list[threading.Thread] = []

    @abstractmethod
    def _jobs(self) -> list[Callable[[], None]]:
        """What each thread does. The source ends with the first of them."""

    @property
    def loses_bits(self) -> bool:
        """Whether its pictures so far had more than the 8 bits that its pairs keep."""
        return self._depth.is_used

    def start(self) -> None:
        # Daemons, so that a driver that hangs cannot keep the process, and with it the camera, alive.
        self._threads = [threading.Thread(target=self._work, args=(job,), daemon=True) for job in self._jobs()]
        for thread in self._threads:
            thread.start()

    def _work(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self.channel.end(error)
        self.channel.end()

    def _emit(self, first: Shot, second: Shot | None = None, *, rig: Rig | None = None) -> bool:
        """Pass on one picture of both views, or one of each. False once nobody listens."""
        layout = self.capture.layout
        images = self._depth.reduce([first.image, second.image] if second else [first.image])
        self._depth.refuse_if_idle()
        pair = layout.order(*images) if second else layout.split(*images)
        self.arrangement = Arrangement(layout, layout, halves=second is None)
        stamps = first.ns, (second or first).ns
        return self._put(pair, *(stamps[::-1] if layout.swap else stamps), rig=rig)

    def _put(self, pair: StereoPair, left_ns: int, right_ns: int, *, rig: Rig | None = None) -> bool:
        now, earlier = clock_ns(), min(left_ns, right_ns)
        captured = earlier if 0 <= now - earlier < SAME_CLOCK else now
        self._note_arrival()
        self._stamps.append(left_ns)
        return self.channel.put(Arrival(pair, next(self._sequence), left_ns, right_ns, captured, rig))

    def _deliver(self, eye: int, shot: Shot) -> bool:
        """Pass on one eye's picture once it has a partner. Any thread may. False once nobody listens."""
        with self._pairing:
            self.pairer.add(eye, *shot)
            for left, right in self.pairer.pairs():
                self._emit(Shot(*left), Shot(*right))
        return not self.channel.ended

    def _note_arrival(self) -> None:
        now = time.monotonic()
        if self.outage():
            self.steady_since = now
        if now > self._last_pair:
            self._intervals.append(now - self._last_pair)
        self._last_pair, self.trouble = now, None

    def rate(self, wait: float = 0) -> float | None:
        """Pairs a second, as asked for or else as the stamps show. It waits up to `wait` seconds for enough of them."""
        if self.capture.fps:
            return self.capture.fps
        deadline = time.monotonic() + wait
        while len(self._stamps) < RATE_STAMPS and not self.channel.ended and time.monotonic() < deadline:
            time.sleep(0.01)
        steps = [after - before for before, after in itertools.pairwise(self._stamps.copy()) if after > before]
        return SECOND / median_low(steps) if len(steps) >= 2 else None

    def outage(self) -> str | None:
        """Why a live source gives no pairs at this moment. None while it does."""
        if not self.live or self.channel.ended:
            return None
        silence = time.monotonic() - self._last_pair
        if self.trouble or silence < STALL_SECONDS or silence < STALL_FRAMES * median_low(self._intervals.copy()):
            return self.trouble
        return f"No pair has come from {self.name} for {silence:.0f} s."

    def next(self) -> Arrival | None:
        try:
            return self.channel.get(self.capture.timeout if self.live else None)
        except Silence:
            unpaired = f" {self.pairer.dropped} pictures found no partner: raise --max-skew."
            cause = f" {self.trouble}" if self.trouble else unpaired if self.pairer.dropped else ""
            raise DiffssrError(
                f"{self.name} gave no pair for {self.capture.timeout:g} s.{cause} Check the camera, or raise --timeout."
            ) from None

    def close(self) -> None:
        self._closed.set()
        self.channel.end()
        threads, self._threads, deadline = self._threads, [], time.monotonic() + self.grace
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


class CameraSource(Source):
    """One camera that holds both views, or two. Each is read at its own pace, so none builds up a backlog."""

    def __init__(self, cameras: list[Camera], capture: Capture) -> None:
        super().__init__(" and ".join(c.name for c in cameras), capture, live=any(c.live for c in cameras))
        self._cameras = cameras
        self.files = [file for camera in cameras for file in camera.files]

    def _jobs(self) -> list[Callable[[], None]]:
        if len(self._cameras) == 2 and not self.live:
            return [self._play_both]
        return [partial(self._follow, eye) for eye in range(len(self._cameras))]

    def _play_both(self) -> None:
        """Two pipelines that read files: they run as fast as they can, so only their order pairs them."""
        with closing(self._cameras[0].connect()) as first, closing(self._cameras[1].connect()) as second:
            for shots in zip(first, second, strict=False):
                if not self._emit(*map(self._checked, self._cameras, shots)):
                    return

    def _follow(self, eye: int) -> None:
        camera, wait, worked = self._cameras[eye], FIRST_WAIT, False
        while True:
            cause, shots = "it stopped", camera.connect()
            with closing(shots):
                while True:
                    try:
                        shot = next(shots, None)
                    except DiffssrError as error:
                        if not worked:
                            raise
                        shot, cause = None, str(error)
                    if shot is None:
                        break
                    wait, worked = FIRST_WAIT, True
                    shot = self._checked(camera, shot)
                    if not (self._deliver(eye, shot) if len(self._cameras) == 2 else self._emit(shot)):
                        return
            if not worked:
                raise DiffssrError(f"{camera.name} opened but gave no picture. Try another --capture-size or --fps.")
            if camera.finite or self._closed.is_set():
                return
            self.trouble = f"Lost {camera.name} ({cause})."
            log.warning("Lost %s (%s). Reconnecting in %g s.", camera.name, cause, wait)
            if self._closed.wait(wait):
                return
            wait, self.reconnects = min(2 * wait, LONGEST_WAIT), self.reconnects + 1

    def _checked(self, camera: Camera, shot: Shot) -> Shot:
        height, width = shot.image.shape[:2]
        if camera.size not in (None, (width, height)):
            raise DiffssrError(
                f"{camera.name} gives {width}x{height} pictures, not the {camera.size} asked for. "
                "Choose a mode that it has: `v4l2-ctl --list-formats-ext` lists them, and --capture-size is one view's."
            )
        return shot._replace(image=flipped(shot.image, camera.flip))
