"""Sources of stereo frames. Each fills a channel from threads of its own."""

from __future__ import annotations

import itertools
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from functools import partial
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels
from diffssr.data.video import Timing
from diffssr.live.cameras import Camera, flipped
from diffssr.live.channel import Channel
from diffssr.live.frame import Frame, Shot
from diffssr.live.pairing import Pairer
from diffssr.live.settings import Capture

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 0.25, 4.0


class Source(ABC):
    def __init__(self, name: str, capture: Capture, *, live: bool, timing: Timing | None = None) -> None:
        self.name, self.capture, self.live, self.channel = name, capture, live, Channel(live=live)
        self.timing = timing or Timing(Fraction(capture.fps or 30).limit_denominator(1001))
        self.pairer: Pairer[Pixels | Path] = Pairer(capture.max_skew(float(self.timing.rate)))
        self.count: int | None = None  # of frames, where it is known
        self.files: list[Path] = []
        self.audio: Path | None = None
        self.reconnects = 0
        self._sequence, self._closed = itertools.count(), threading.Event()
        self._threads: list[threading.Thread] = []

    @abstractmethod
    def _jobs(self) -> list[Callable[[], None]]:
        """What each thread does. The source ends with the first of them."""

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

    def _emit(self, first: Shot, second: Shot | None = None) -> bool:
        """Pass on one picture of both views, or one of each. False once nobody listens."""
        layout = self.capture.layout
        pair = layout.order(first.image, second.image) if second else layout.split(first.image)
        times = first.time, (second or first).time
        return self.channel.put(Frame(pair, next(self._sequence), *(times[::-1] if layout.swap else times)))

    def next(self) -> Frame | None:
        try:
            return self.channel.get(self.capture.timeout if self.live else None)
        except TimeoutError:
            unpaired = (
                f" {self.pairer.dropped} pictures found no partner: raise --max-skew." if self.pairer.dropped else ""
            )
            raise DiffssrError(
                f"{self.name} gave no pair for {self.capture.timeout:g} s. Check the camera, "
                f"or raise --timeout.{unpaired}"
            ) from None

    def close(self) -> None:
        self._closed.set()
        self.channel.end()
        for thread in self._threads:
            thread.join(self.capture.timeout / 2)


class CameraSource(Source):
    """One camera that holds both views, or two. Each is read at its own pace, so none builds up a backlog."""

    def __init__(self, cameras: list[Camera], capture: Capture) -> None:
        super().__init__(" and ".join(c.name for c in cameras), capture, live=any(c.live for c in cameras))
        self._cameras, self._pairing = cameras, threading.Lock()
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
                    if self._closed.is_set() or not self._deliver(eye, self._checked(camera, shot)):
                        return
            if not worked:
                raise DiffssrError(f"{camera.name} opened but gave no picture. Try another --capture-size or --fps.")
            if camera.finite or self._closed.is_set():
                return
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

    def _deliver(self, eye: int, shot: Shot) -> bool:
        if len(self._cameras) == 1:
            return self._emit(shot)
        with self._pairing:
            self.pairer.add(eye, *shot)
            return all(self._emit(Shot(*left), Shot(*right)) for left, right in self.pairer.pairs())  # type: ignore[arg-type]
