"""Sources that drop nothing: a recording, and the user's own frames."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from numbers import Integral, Real

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.data.capture import Capture
from diffssr.data.layout import Layout, flipped
from diffssr.data.recording import Recording, TimedPair
from diffssr.live.frame import SECOND, Shot, clock_ns
from diffssr.live.sources import Source

# A pair, alone or with one stamp or each eye's. A float is seconds, and an int is nanoseconds.
OwnFrames = Iterable[StereoPair | tuple[StereoPair, float] | tuple[StereoPair, float, float]]


class RecordingSource(Source):
    def __init__(self, recording: Recording) -> None:
        recording.refuse_unpaired()
        stated = recording.stated or Layout()  # which an output keeps
        capture = recording.capture.laid_out(top_bottom=stated.top_bottom, swap=stated.swap)
        super().__init__(recording.name, capture, live=False, timing=recording.timing)
        self.recording, self.pairer, self.rig = recording, recording.pairer, recording.rig
        self.files, self.audio, self.count = recording.files, recording.audio, recording.count

    @property
    def loses_bits(self) -> bool:
        return self.recording.loses_bits

    def _jobs(self) -> list[Callable[[], None]]:
        return [self._play]

    def _play(self) -> None:
        for timed in self.recording:
            if not self._pass_on(timed):
                return

    def _pass_on(self, timed: TimedPair) -> bool:
        self.arrangement = timed.arrangement
        return self._put(timed.pair, *timed.stamps, rig=timed.take.rig)


class OwnSource(Source):
    """A pair with no stamp gets the time of its arrival if it is live, and otherwise that of its index."""

    def __init__(self, pairs: OwnFrames, capture: Capture, *, live: bool) -> None:
        capture.refuse_idle("your generator", {"fps": True})
        super().__init__("your generator", capture, live=live)
        self._pairs = pairs
        self.grace = 0.2  # a generator may be stalled, and holds nothing of ours

    def _jobs(self) -> list[Callable[[], None]]:
        return [self._play]

    def _play(self) -> None:
        for i, item in enumerate(self._pairs):
            pair, *stamps = item if isinstance(item, (tuple, list)) and item else (item,)
            if not isinstance(pair, StereoPair) or len(stamps) > 2:
                raise DiffssrError(
                    "A stream takes StereoPair(left, right), (pair, time) or (pair, left time, right time), "
                    f"not a {type(item).__name__} like this one."
                )
            ns = [*map(_nanoseconds, stamps)] or [clock_ns() if self.live else round(i * SECOND / self.timing.rate)]
            # The views are copied, since an SDK reuses its buffers.
            left, right = (flipped(view.copy(), self.capture.flip) for view in pair.views)
            if not self._emit(Shot(left, ns[0]), Shot(right, ns[-1])):
                return


def _nanoseconds(stamp: object) -> int:
    if isinstance(stamp, Integral):
        return int(stamp)
    if isinstance(stamp, Real) and math.isfinite(stamp) and abs(float(stamp)) < 2**63 / SECOND:
        return round(Fraction(float(stamp)) * SECOND)
    raise DiffssrError(f"{stamp!r:.60} is not a timestamp. Give seconds as a float, or nanoseconds as an int.")
