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
    """Names what is wrong with a folder when it is made, and reads pixels only when iterated."""

    def __init__(self, path: PathLike, rig: RigFiles = ()) -> None:
        self.path, self._rectify = Path(path), Rectifier(rig)
        if not self.path.exists():
            raise DiffssrError(f"{path} does not exist. Give a folder of stereo pairs, or a side-by-side video.")
        self.is_benchmark = (self.path / "hr").is_dir()
        self.files: list[PairFiles] = []
        if self.path.is_dir():
            self.files = find_pairs(self.path / "hr" if self.is_benchmark else self.path).complete()

    def paths(self) -> list[Path]:
        """Every file that the pixels depend on."""
        return ([path for pair in self.files for path in (pair.left, pair.right)] or [self.path]) + self._rectify.files

    def select(self, wanted: Callable[[int], bool]) -> Iterator[tuple[str, StereoPair]]:
        """The named pairs whose index is wanted."""
        if self.files:
            yield from ((pair.name, self._rectify(pair.read())) for i, pair in enumerate(self.files) if wanted(i))
            return
        with closing(VideoReader(self.path)) as video:
            for i, (image, _) in enumerate(islice(video, 0, None, VIDEO_STRIDE)):
                if wanted(i):
                    yield f"frame {i * VIDEO_STRIDE} of {self.path.name}", self._rectify(Layout().split(image))

    def __iter__(self) -> Iterator[tuple[str, StereoPair]]:
        return self.select(lambda _: True)
