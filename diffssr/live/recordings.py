"""Sources that drop nothing: videos, image folders, and the user's own frames."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from numbers import Integral, Real
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, StereoPair
from diffssr.data.folders import LONGEST_STEP, USUAL_STEP, PairFiles, find_pairs
from diffssr.data.video import StereoVideo, Timing
from diffssr.live.cameras import flipped
from diffssr.live.frame import SECOND, Shot, clock_ns
from diffssr.live.settings import Capture
from diffssr.live.sources import Source

log = logging.getLogger(__name__)

# A pair, alone or with one stamp or each eye's. A float is seconds, and an int is nanoseconds.
OwnFrames = Iterable[StereoPair | tuple[StereoPair, float] | tuple[StereoPair, float, float]]
Pictures = Iterable[tuple[Pixels, int]]  # one of both views or one of each, with its nanoseconds
FLAGS = {
    "size": "--capture-size",
    "sensor_mode": "--sensor-mode",
    "exposure_ms": "--exposure",
    "gain": "--gain",
    "white_balance": "--white-balance",
    "fps": "--fps",
    "max_skew_ms": "--max-skew",
}


def refuse_camera_settings(capture: Capture, name: str, *, but: Iterable[str] = ()) -> None:
    """`but` names the fields of `capture` that this recording does use."""
    if given := [flag for field, flag in FLAGS.items() if field not in but and getattr(capture, field) is not None]:
        raise DiffssrError(f"{' and '.join(given)} would change nothing for {name}. Leave that out.")


class Recording(Source):
    def _jobs(self) -> list[Callable[[], None]]:
        return [self._play]

    def _play(self) -> None:
        for pictures in self._pictures():
            if not self._emit(*(Shot(flipped(image, self.capture.flip), ns) for image, ns in pictures)):
                return

    def _pictures(self) -> Iterable[Pictures]:
        raise NotImplementedError


class VideoSource(Recording):
    def __init__(self, paths: list[Path], capture: Capture) -> None:
        name, self._video = " and ".join(map(str, paths)), StereoVideo(paths, capture.layout, capture.fps)
        layout = self._video.layout
        uses = {"max_skew_ms": len(self._video.eyes) == 2, "fps": self._video.bare}
        refuse_camera_settings(capture, name, but=[field for field in uses if uses[field]])
        capture = replace(capture, top_bottom=layout.top_bottom, swap=layout.swap)
        super().__init__(name, capture, live=False, timing=self._video.timing)
        self.files, self.audio, self.count = paths, paths[0], self._video.frames

    def _play(self) -> None:
        with closing(self._video):
            super()._play()

    def _pictures(self) -> Iterable[Pictures]:
        return self._video.pictures(self.pairer)


class FolderSource(Recording):
    """Files that are named by their times keep them, unless a rate is given."""

    def __init__(self, paths: list[Path], capture: Capture) -> None:
        name, listing = " and ".join(map(str, paths)), find_pairs(*paths, max_skew_ns=capture.max_skew_ns)
        stamped = listing.pairs[0].stamps is not None
        refuse_camera_settings(capture, name, but=["fps", "max_skew_ms"] if stamped else ["fps"])
        self._pairs, step = listing.pairs if stamped else listing.complete(), listing.step
        steady = step and step <= LONGEST_STEP and not capture.fps
        timing = Timing(Fraction(SECOND, step).limit_denominator(10)) if step and steady else None
        super().__init__(name, capture, live=False, timing=timing)
        if stamped and not capture.fps:
            self._stamps = list(_in_order(self._pairs, step or USUAL_STEP))
        else:
            times = (round(i * SECOND / self.timing.rate) for i in range(len(self._pairs)))
            skews = (pair.stamps[1] - pair.stamps[0] if pair.stamps else 0 for pair in self._pairs)
            self._stamps = [(ns, ns + skew) for ns, skew in zip(times, skews, strict=True)]
        self.files = [*paths, *(file for pair in self._pairs for file in (pair.left, pair.right)), *listing.unpaired]
        self.count, self.pairer.dropped = len(self._pairs), len(listing.unpaired)

    def _pictures(self) -> Iterator[Pictures]:
        for files, stamps in zip(self._pairs, self._stamps, strict=True):
            pair = files.read()
            yield zip((pair.left, pair.right), stamps, strict=True)


def _in_order(pairs: list[PairFiles], step: int) -> Iterator[tuple[int, int]]:
    """The pairs' stamps. A sequence that does not follow on from the one before it is moved so that it does."""
    last, shift = None, 0
    for sequence, members in groupby(pairs, lambda pair: pair.sequence):
        stamps = [pair.stamps for pair in members if pair.stamps]
        if last is not None and not 0 < stamps[0][0] + shift - last <= max(LONGEST_STEP, 2 * step):
            shift = last + step - stamps[0][0]
            log.warning("%s is another sequence, so its stamps are moved. Give it alone to keep them.", sequence)
        yield from ((left + shift, right + shift) for left, right in stamps)
        last = stamps[-1][0] + shift


class OwnSource(Recording):
    """A pair with no stamp gets the time of its arrival if it is live, and otherwise that of its index."""

    def __init__(self, pairs: OwnFrames, capture: Capture, *, live: bool) -> None:
        refuse_camera_settings(capture, "your generator", but=["fps"])
        super().__init__("your generator", capture, live=live)
        self._pairs, self.grace = pairs, 0.2  # a generator may be stalled, and holds nothing of ours

    def _pictures(self) -> Iterator[Pictures]:
        for i, item in enumerate(self._pairs):
            pair, *stamps = item if isinstance(item, (tuple, list)) and item else (item,)
            if not isinstance(pair, StereoPair) or len(stamps) > 2:
                raise DiffssrError(
                    "A stream takes StereoPair(left, right), (pair, time) or (pair, left time, right time), "
                    f"not a {type(item).__name__} like this one."
                )
            ns = [*map(_nanoseconds, stamps)] or [clock_ns() if self.live else round(i * SECOND / self.timing.rate)]
            yield (pair.left.copy(), ns[0]), (pair.right.copy(), ns[-1])  # an SDK reuses its buffers


def _nanoseconds(stamp: object) -> int:
    if isinstance(stamp, Integral):
        return int(stamp)
    if isinstance(stamp, Real) and math.isfinite(stamp) and abs(float(stamp)) < 2**63 / SECOND:
        return round(Fraction(float(stamp)) * SECOND)
    raise DiffssrError(f"{stamp!r:.60} is not a timestamp. Give seconds as a float, or nanoseconds as an int.")
