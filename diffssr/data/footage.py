"""A recording as a data set: the input of training, calibration and checks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count, islice
from pathlib import Path

from diffssr.core.files import PathLike
from diffssr.core.pair import StereoPair
from diffssr.data.capture import Capture
from diffssr.data.reader import ImageRecording, open_recording
from diffssr.data.recording import Recording
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.ros.parts import is_bag

log = logging.getLogger(__name__)

VIDEO_STRIDE = 5  # neighbouring frames add little
LONGEST = 360  # of the pairs that are taken from a video or a bag: its first minute at 30 fps


class Footage:
    """Says what is wrong with the pairs when it is made. Iterate it for named, rectified pairs.

    Args:
        path: A benchmark set, a folder of pairs, an image or a video of both views, or a bag.
        rig: Rig files or a Rectifier. Without one, a bag's own rig serves.
        capture: The layout of the views, how the eyes pair, and the bit depth.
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
        self.path = Path(path)
        self.is_benchmark = (self.path / "hr").is_dir()
        source = self.path / "hr" if self.is_benchmark else self.path
        self._recording = recording = _opened(source, Rig.of(rig), capture, topics)
        recording.refuse_idle_split()
        recording.refuse_unpaired()
        recording.check()
        self.rig = recording.rig
        self.alignment = recording.alignment  # None if the pairs have too little texture to tell
        self._stride = 1 if isinstance(recording, ImageRecording) else VIDEO_STRIDE
        self.count = recording.count if self._stride == 1 else None

    def paths(self) -> list[Path]:
        """Every file that the pixels depend on."""
        return [path for path in dict.fromkeys([*self._recording.files, *self.rig.files]) if not path.is_dir()]

    def recorded(self, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[tuple[str, StereoPair]]:
        """The named pairs whose index is wanted, not rectified."""
        first = None
        for timed in self._recording.select(lambda i: i % self._stride == 0 and wanted(i // self._stride)):
            first = first or timed.take.rig
            if timed.take.rig is not first:
                log.warning(
                    "The CameraInfo has changed by %s, so the pairs from there on are left out.", timed.take.name
                )
                return
            yield timed.take.name, timed.pair

    @cached_property
    def length(self) -> int:
        """How many pairs there are. A video or a bag is counted by passing over its first `LONGEST`."""
        if self.count is not None:
            return self.count
        passed = count()
        next(self.recorded(lambda _: next(passed) == LONGEST), None)
        return next(passed)

    def spread(self, most: int) -> Iterator[StereoPair]:
        """Raw pairs, taken evenly from its `length`."""
        wanted = {i * self.length // most for i in range(most)}
        return (pair for _, pair in islice(self.recorded(wanted.__contains__), len(wanted)))

    def __iter__(self) -> Iterator[tuple[str, StereoPair]]:
        return ((name, self.rig.rectify(pair)) for name, pair in self.recorded())


def _opened(source: Path, rig: Rig, capture: Capture | None, topics: tuple[str, str] | None) -> Recording:
    """A bag's own cameras come before a bundle's."""
    if rig.cameras and rig.cameras.is_default and is_bag(source):
        recording = open_recording(source, capture=capture, topics=topics, rig=Rig(roi=rig.roi, resize=rig.resize))
        if recording.rig.has_cameras:
            return recording
    return open_recording(source, capture=capture, topics=topics, rig=rig)
