"""A user's pairs, one at a time, from a folder or a video: the input of training, calibration and checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.core.pair import StereoPair
from diffssr.data.folders import PairFiles, find_pairs
from diffssr.data.layout import Layout
from diffssr.data.video import VideoReader
from diffssr.rig.rectifier import Rectifier, RigFiles

VIDEO_STRIDE = 5  # neighbouring frames add little


class Footage:
    """Names what is wrong with a folder when it is made, and reads pixels only when iterated.

    Args:
        path: A folder of pairs, a video of both views, or a bag.
        rig: Rig files or a Rectifier. Without one, a bag's own rig serves.
        layout: How a video holds the views, and whether the right one comes first.
        topics: A bag's left and right image topics, if it has several.
        raw: Give the pairs as recorded, and leave `rectifier` to the caller.
    """

    def __init__(
        self,
        path: PathLike,
        rig: RigFiles | Rectifier = (),
        *,
        layout: Layout | None = None,
        topics: tuple[str, str] | None = None,
        raw: bool = False,
    ) -> None:
        self.path, self.layout, self.raw = Path(path), layout or Layout(), raw
        self.rectifier = rig if isinstance(rig, Rectifier) else Rectifier(rig)
        if not self.path.exists():
            raise DiffssrError(f"{path} does not exist. Give a folder of stereo pairs, a side-by-side video or a bag.")
        if topics:
            raise DiffssrError(f"--topics chooses from a bag, and {path} is not one. Leave it out.")
        self.is_benchmark = (self.path / "hr").is_dir()
        self.files: list[PairFiles] = []
        if self.path.is_dir():
            if self.layout.top_bottom:
                raise DiffssrError(f"--top-bottom splits a picture, and {path} has a file for each view. Leave it out.")
            self.files = find_pairs(self.path / "hr" if self.is_benchmark else self.path).complete()

    def paths(self) -> list[Path]:
        """Every file that the pixels depend on."""
        return ([path for pair in self.files for path in (pair.left, pair.right)] or [self.path]) + self.rectifier.files

    def select(self, wanted: Callable[[int], bool]) -> Iterator[tuple[str, StereoPair]]:
        """The named pairs whose index is wanted."""
        for name, pair in self.recorded(wanted):
            yield name, pair if self.raw else self.rectifier(pair)

    def recorded(self, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[tuple[str, StereoPair]]:
        """As `select`, but never rectified."""
        if self.files:
            for files in (files for i, files in enumerate(self.files) if wanted(i)):
                pair = files.read()
                yield files.name, self.layout.order(pair.left, pair.right)
            return
        with closing(VideoReader(self.path)) as video:
            for i, (image, _) in enumerate(islice(video, 0, None, VIDEO_STRIDE)):
                if wanted(i):
                    yield f"frame {i * VIDEO_STRIDE} of {self.path.name}", self.layout.split(image)

    def __iter__(self) -> Iterator[tuple[str, StereoPair]]:
        return self.select(lambda _: True)
