"""What travels through the loop."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import NamedTuple

from diffssr.core.pair import Pixels, StereoPair
from diffssr.rig.geometry import Matrix

_EPOCH = time.time() - time.monotonic()


def clock() -> float:
    """Unix time that never jumps, even when a board without a battery sets its clock."""
    return _EPOCH + time.monotonic()


def from_monotonic(seconds: float) -> float:
    return _EPOCH + seconds


class Shot(NamedTuple):
    """One camera's picture."""

    image: Pixels
    time: float


@dataclass(frozen=True)
class Frame:
    """One stereo pair from a stream."""

    pair: StereoPair
    sequence: int  # counts captured pairs, so a gap is a drop
    left_time: float  # seconds: Unix time from a camera, or the recording's own time
    right_time: float
    projections: tuple[Matrix, Matrix] | None = None  # 3x4, in metres, for `pair`'s pixels; None without a rig
    small: StereoPair | None = None  # what the model was given
