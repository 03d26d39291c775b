"""Sources that drop nothing: videos, image folders, and the user's own frames."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, StereoPair
from diffssr.data.folders import find_pairs, marked_views
from diffssr.data.images import read_picture
from diffssr.data.video import Timing, VideoReader
from diffssr.live.cameras import flipped
from diffssr.live.frame import Shot, clock
from diffssr.live.settings import Capture
from diffssr.live.sources import Source


class Recording(Source):
    def _jobs(self) -> list[Callable[[], None]]:
        return [self._play]

    def _play(self) -> None:
        with ExitStack() as opened:
            for pictures in self._pictures(opened):
                shots = (Shot(flipped(_pixels(image), self.capture.flip), time) for image, time in pictures)
                if not self._emit(*shots):
                    return

    def _pictures(self, opened: ExitStack) -> Iterable[Iterable[tuple[Pixels | Path, float]]]:
        """For each frame, one picture or two, with their times."""
        raise NotImplementedError


def _pixels(image: Pixels | Path) -> Pixels:
    return read_picture(image).rgb if isinstance(image, Path) else image


class VideoSource(Recording):
    def __init__(self, paths: list[Path], capture: Capture) -> None:
        with closing(VideoReader(paths[0])) as first:
            super().__init__(" and ".join(map(str, paths)), capture, live=False, timing=first.timing)
            self.count = first.frames
        self.files, self.audio = paths, paths[0]

    def _pictures(self, opened: ExitStack) -> Iterable[Iterable[tuple[Pixels | Path, float]]]:
        videos = [iter(opened.enter_context(closing(VideoReader(path)))) for path in self.files]
        return zip(videos[0], strict=True) if len(videos) == 1 else self.pairer.merge(*videos)


class FolderSource(Recording):
    """Files named by their nanoseconds, as EuRoC's are, pair by time. Others pair by name."""

    def __init__(self, paths: list[Path], capture: Capture) -> None:
        views = marked_views(*paths)
        eyes = [[view.path for view in views if view.eye == eye] for eye in (0, 1)]
        if all(eyes) and all(re.fullmatch(r"[0-9]{16,19}", view.path.stem) for view in views):
            times = [[int(path.stem) / 1e9 for path in eye] for eye in eyes]
        else:
            pairs = find_pairs(*paths).complete()
            eyes = [[pair.left for pair in pairs], [pair.right for pair in pairs]]
            times = [[i / (capture.fps or 30) for i in range(len(pairs))]] * 2
        step = float(np.median(np.diff(times[0]))) if len(times[0]) > 1 else 0
        timing = Timing(Fraction(1 / step).limit_denominator(10)) if 0 < step <= 10 and not capture.fps else None
        super().__init__(" and ".join(map(str, paths)), capture, live=False, timing=timing)
        self._eyes = [list(zip(*eye, strict=True)) for eye in zip(eyes, times, strict=True)]
        self.files, self.count = [*paths, *eyes[0], *eyes[1]], min(map(len, eyes))

    def _pictures(self, opened: ExitStack) -> Iterable[Iterable[tuple[Pixels | Path, float]]]:
        return self.pairer.merge(*map(iter, self._eyes))


class OwnSource(Recording):
    def __init__(self, pairs: Iterable[StereoPair], capture: Capture, *, live: bool) -> None:
        super().__init__("The given frames", capture, live=live)
        self._pairs = pairs

    def _pictures(self, opened: ExitStack) -> Iterator[Iterable[tuple[Pixels | Path, float]]]:
        for i, pair in enumerate(self._pairs):
            if not isinstance(pair, StereoPair):
                raise DiffssrError(f"A stream takes StereoPair(left, right), not a {type(pair).__name__}.")
            time = clock() if self.live else float(i / self.timing.rate)
            yield (pair.left.copy(), time), (pair.right.copy(), time)  # an SDK reuses its buffers
