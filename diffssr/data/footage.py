"""A user's pairs, one at a time, from a folder, a video or a bag: the input of training, calibration and checks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TypeVar

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.core.pair import Pixels, StereoPair
from diffssr.core.pairing import Pairer
from diffssr.data.capture import Capture
from diffssr.data.eyes import EyeCheck
from diffssr.data.folders import PairFiles, find_pairs
from diffssr.data.layout import Layout
from diffssr.data.video import StereoVideo
from diffssr.rig.rectifier import Rectifier, RigFiles
from diffssr.ros.bags import StereoBag, is_bag

Item = TypeVar("Item")

VIDEO_STRIDE = 5  # neighbouring frames add little


class Footage:
    """Names what is wrong with a folder when it is made, and reads pixels only when iterated.

    Args:
        path: A folder of pairs, a video of both views, or a bag.
        rig: Rig files or a Rectifier. Without one, a bag's own rig serves.
        capture: How a video holds the views, and whether the right one comes first.
        topics: A bag's left and right image topics, if it has several.
    """

    def __init__(
        self,
        path: PathLike,
        rig: RigFiles = (),
        *,
        capture: Capture | None = None,
        topics: tuple[str, str] | None = None,
    ) -> None:
        self.path, self.layout = Path(path), (capture or Capture()).layout
        self.rectifier = Rectifier.of(rig)
        if not self.path.exists():
            raise DiffssrError(f"{path} does not exist. Give a folder of stereo pairs, a side-by-side video or a bag.")
        self.is_benchmark, self.files = (self.path / "hr").is_dir(), list[PairFiles]()
        self._bag: StereoBag | None = None
        if is_bag(self.path):
            self._bag = StereoBag(self.path, topics, rig, top_bottom=self.layout.top_bottom, swap=self.layout.swap)
            self.rectifier = self._bag.rectifier
        elif topics:
            raise DiffssrError(f"--topics chooses from a bag, and {path} is not one. Leave it out.")
        elif self.path.is_dir():
            if self.layout.top_bottom:
                raise DiffssrError(f"--top-bottom splits a picture, and {path} has a file for each view. Leave it out.")
            self.files = find_pairs(self.path / "hr" if self.is_benchmark else self.path).complete()

    def paths(self) -> list[Path]:
        """Every file that the pixels depend on."""
        own = self._bag.files if self._bag else [path for pair in self.files for path in (pair.left, pair.right)]
        return [*(own or [self.path]), *self.rectifier.files]

    def select(self, wanted: Callable[[int], bool]) -> Iterator[tuple[str, StereoPair]]:
        """The named pairs whose index is wanted."""
        for name, pair in self.recorded(wanted):
            yield name, self.rectifier(pair)

    def recorded(self, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[tuple[str, StereoPair]]:
        """As `select`, but never rectified."""
        for name, pictures, layout in self._stored(wanted):
            yield name, layout.order(*pictures) if len(pictures) == 2 else layout.split(*pictures)

    def check(self) -> None:
        """Warn if the first pairs' rows are apart, their eyes swapped, or their picture split the wrong way."""
        check = EyeCheck(self.rectifier, self.layout)
        for _, pictures, layout in self._stored(lambda _: True):
            check(pictures if len(pictures) == 2 else layout.halves(pictures[0]), layout, halves=len(pictures) == 1)
            if check.done:
                return

    def _stored(self, wanted: Callable[[int], bool]) -> Iterator[tuple[str, list[Pixels], Layout]]:
        """One picture of both views or one of each, and how they are laid out."""
        if self.files:
            for files in (files for i, files in enumerate(self.files) if wanted(i)):
                pair = files.read()
                yield files.name, [pair.left, pair.right], self.layout
        elif self._bag:
            for name, images in self._spaced(self._bag.frames(), wanted):
                yield name, [image.pixels() for image in images], self.layout
        else:
            with closing(StereoVideo([self.path], self.layout)) as video:
                for name, pictures in self._spaced(video.pictures(Pairer(fps=float(video.timing.rate))), wanted):
                    yield name, [image for image, _ in pictures], video.layout

    def _spaced(self, frames: Iterable[Item], wanted: Callable[[int], bool]) -> Iterator[tuple[str, Item]]:
        for i, frame in enumerate(islice(frames, 0, None, VIDEO_STRIDE)):
            if wanted(i):
                yield f"frame {i * VIDEO_STRIDE} of {self.path.name}", frame

    def __iter__(self) -> Iterator[tuple[str, StereoPair]]:
        return self.select(lambda _: True)
