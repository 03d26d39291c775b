"""What every kind of recording shares: from stored pictures to timed pairs of 8 bits, left first."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from diffssr.core.depth import BitDepth
from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.core.pairing import Pairer
from diffssr.data.capture import Capture
from diffssr.data.eyes import Arrangement, check_eyes, splits_otherwise
from diffssr.data.images import Picture, as_pair, reduced
from diffssr.data.layout import Layout, flipped
from diffssr.data.video import Timing
from diffssr.rig.alignment import Alignment, fitted
from diffssr.rig.rig import Rig

log = logging.getLogger(__name__)

GLANCES = 4  # a recording's first pictures are often black, so one is not enough to judge it by


class Take(NamedTuple):
    """One pair as it is stored. Nothing is decoded until `load` is called."""

    name: str
    load: Callable[[], tuple[list[Picture], Layout | None]]  # one picture or two, and the layout that their file states
    stamps: tuple[int, int]  # in nanoseconds, in the order stored
    files: Sequence[Path] = ()  # that hold this pair alone
    rig: Rig | None = None  # in a bag, whose CameraInfo can change


@dataclass(frozen=True)
class TimedPair:
    """A raw pair, not yet rectified."""

    take: Take
    pair: StereoPair
    views: list[Picture]  # the same pair, with its alpha
    arrangement: Arrangement

    @property
    def stamps(self) -> tuple[int, int]:
        """The left and the right eye's, in nanoseconds."""
        first, second = self.take.stamps
        return (second, first) if self.arrangement.layout.swap else (first, second)


class Recording(ABC):
    """Made by `open_recording`. Iterate it for `TimedPair`s, as often as needed."""

    apart: bool  # whether each eye has a file, a track or a topic of its own
    count: int | None = None  # of pairs, where it is known
    stated: Layout | None = None  # by the recording as a whole
    audio: Path | None = None

    def __init__(self, paths: list[Path], capture: Capture, rig: Rig, timing: Timing | None = None) -> None:
        self.name = " and ".join(map(str, paths))
        self.files = list(paths)  # every one that is read
        self.capture, self.rig = capture, rig
        self.timing = timing or Timing(Fraction(capture.fps or 30).limit_denominator(1001))
        self.pairer = self._new_pairer()  # of the latest pass
        self.depth = BitDepth(self.name, capture.bit_depth)
        self._begun: Iterator[Take] | None = None
        self._ahead: deque[Take] = deque()

    @abstractmethod
    def _takes(self) -> Iterator[Take]:
        """One pass from the start."""

    def takes(self) -> Iterator[Take]:
        """A pass over all pairs. The first goes on from `glance`, so that nothing is decoded or reported twice."""
        begun, ahead = self._begun, self._ahead
        self._begun, self._ahead = None, deque()
        while ahead:
            yield ahead.popleft()
        if begun is None:
            self.pairer = self._new_pairer()
        yield from begun or self._takes()

    def glance(self) -> Iterator[Take]:
        """A few pairs by which to judge the whole."""
        self._begun = self._begun or self._takes()
        for i in range(GLANCES):
            if i == len(self._ahead):
                if (take := next(self._begun, None)) is None:
                    return
                self._ahead.append(take)
            yield self._ahead[i]

    def __iter__(self) -> Iterator[TimedPair]:
        return self.select(lambda _: True)

    def select(self, wanted: Callable[[int], bool]) -> Iterator[TimedPair]:
        """The pairs whose index is wanted. The others are decoded only if their format demands it."""
        return (self.read(take) for i, take in enumerate(self.takes()) if wanted(i))

    def read(self, take: Take) -> TimedPair:
        stored, stated = take.load()
        flip = self.capture.flip
        pictures = [picture.map(lambda plane: flipped(plane, flip)) for picture in reduced(stored, self.depth)]
        names = " and ".join(map(str, take.files)) or self.name
        arrangement = Arrangement(self.capture.layout | stated, self.capture.layout, halves=len(pictures) == 1)
        views = pictures[0].halves(arrangement.layout, names) if arrangement.halves else pictures
        views = views[::-1] if arrangement.layout.swap else views
        return TimedPair(take, as_pair(views[0], views[1], names), views, arrangement)

    def measure_depth(self) -> None:
        """Settle the bit depth before the first pair, so that the brightness does not step soon after it."""
        for pictures, _ in self._loaded():
            if all(picture.pixels.itemsize == 1 for picture in pictures) and not self.capture.bit_depth:
                break
            self.depth.look([picture.pixels for picture in pictures], stated=pictures[0].white is not None)
        self.depth.refuse_if_idle()

    def is_top_bottom(self) -> bool:
        """Whether the views are plainly one above the other, though neither a flag nor the file says so."""
        if self.apart or self.capture.top_bottom:
            return False
        for pictures, stated in self._loaded():
            if stated or len(pictures) > 1:
                return False
            picture = flipped(reduced(pictures, self.depth)[0].pixels, self.capture.flip)
            if (wrong := splits_otherwise(picture, self.capture.layout, self.rig)) is not None:
                return wrong
        return False

    def fit_rig(self) -> None:
        """Let the first pair choose among the ways to read the rig's files."""
        for take in self.glance() if self.rig.files else ():
            with suppress(DiffssrError):  # a bad pair is reported when its turn comes
                self.rig = fitted(self.rig, self.read(take).pair)
                return

    def check(self) -> None:
        """Warn if the first pairs' rows are apart, or their eyes swapped. A stream watches for that all along."""
        if self.alignment and self.alignment.warning:
            log.warning("%s", self.alignment.warning)

    def refuse_idle_split(self) -> None:
        """For a caller whose output does not join the views, as `--top-bottom` would then lay that out."""
        if self.capture.top_bottom and self.apart:
            raise DiffssrError(f"--top-bottom splits a picture, and the views of {self.name} are apart. Leave it out.")

    def refuse_unpaired(self) -> None:
        """For a caller that cannot list what it left out."""
        return

    @property
    def loses_bits(self) -> bool:
        """Whether the pictures read so far had more than the 8 bits that its pairs keep."""
        return self.depth.is_used

    @cached_property
    def alignment(self) -> Alignment | None:
        """Of the first pair that has the texture to tell, if any has."""
        for take in self.glance():
            with suppress(DiffssrError):  # a bad pair is reported when its turn comes
                timed = self.read(take)
                found = check_eyes(timed.pair, self.rig, timed.arrangement)
                if found.state != "too little texture":
                    return found
        return None

    def _loaded(self) -> Iterator[tuple[list[Picture], Layout | None]]:
        for take in self.glance():
            with suppress(DiffssrError):  # a bad pair is reported when its turn comes
                yield take.load()

    def _new_pairer(self) -> Pairer[Any]:
        return Pairer(self.capture.max_skew_ns, float(self.timing.rate))
