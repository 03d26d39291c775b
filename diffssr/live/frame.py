"""What travels through the loop. Stamps are whole nanoseconds, which a float of Unix seconds cannot hold."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from diffssr.core.pair import Pixels, StereoPair
from diffssr.rig.geometry import Matrix
from diffssr.rig.rig import Rig

SECOND = 10**9
LONGEST_PAUSE = 3600 * SECOND  # between two frames. A longer one is taken for a clock that was set
_EPOCH_NS = time.time_ns() - time.monotonic_ns()


def clock_ns() -> int:
    """Unix time that never jumps, even when a board without a battery sets its clock."""
    return _EPOCH_NS + time.monotonic_ns()


def from_monotonic_ns(ns: int) -> int:
    return _EPOCH_NS + ns


class PlayClock:
    """Turns stamps into a video's times. Where they freeze, step back or leap, the video goes on one frame later.

    Args:
        rate: Frames a second.
        start: The stamp at which the video's time is 0. By default the first.
    """

    def __init__(self, rate: Fraction, start: int | None = None) -> None:
        self._step = max(round(SECOND / rate), 1)
        self._start = start
        self._last: int | None = None

    def time_ns(self, stamp: int) -> int:
        if self._start is None:
            self._start = stamp
        if self._last is not None and not 0 < stamp - self._last <= LONGEST_PAUSE:
            self._start += stamp - self._last - self._step
        self._last = stamp
        return stamp - self._start


class Shot(NamedTuple):
    """One camera's picture."""

    image: Pixels
    ns: int


class Arrival(NamedTuple):
    """A raw pair, as a source hands it over."""

    pair: StereoPair
    sequence: int
    left_ns: int
    right_ns: int
    captured_ns: int  # by `clock_ns`, whichever clock the stamps are of
    rig: Rig | None = None  # the source's own at this pair, where its CameraInfo can change


class _OnDemand:
    """A field that may be given as a function, which is called when the field is first read."""

    def __get__(self, frame: Frame | None, _: object = None) -> StereoPair | None:
        if frame is None:
            return None  # the field's default
        if callable(given := vars(frame)["small"]):
            vars(frame)["small"] = given()
        return vars(frame)["small"]

    def __set__(self, frame: Frame, value: StereoPair | Callable[[], StereoPair] | None) -> None:
        vars(frame)["small"] = value


@dataclass(frozen=True)
class Frame:
    """One stereo pair from a stream. The geometry is for `pair`'s pixels, and None without a rig.

    Args:
        pair: The upscaled, rectified views.
        sequence: Counts captured pairs, so a gap is a drop.
        left_time: In seconds: Unix time from a camera, or the recording's own time.
        right_time: The same for the right view.
        projections: Each eye's 3x4 matrix, in metres.
        small: The rectified low-resolution pair. A stream computes it when it is first read.
        left_ns: `left_time` in whole nanoseconds, exactly as the source stamped it.
        right_ns: The same for the right view.
        baseline: In metres.
        Q: The 4x4 matrix that `cv2.reprojectImageTo3D` takes, for points in metres in the rectified left frame.
        rotations: Each eye's 3x3 rotation from its camera's frame to its rectified one: OpenCV's R1 and R2.
    """

    pair: StereoPair
    sequence: int
    left_time: float
    right_time: float
    projections: tuple[Matrix, Matrix] | None = None
    small: _OnDemand = _OnDemand()
    _: KW_ONLY
    left_ns: int = 0
    right_ns: int = 0
    baseline: float | None = None
    Q: Matrix | None = None
    rotations: tuple[Matrix, Matrix] | None = None

    def __post_init__(self) -> None:
        # Seconds alone may be given, or replaced.
        for name, seconds in (("left_ns", self.left_time), ("right_ns", self.right_time)):
            if getattr(self, name) / SECOND != seconds:
                object.__setattr__(self, name, round(seconds * SECOND))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "small": self.small}  # the pair, and not the rig that would compute it
