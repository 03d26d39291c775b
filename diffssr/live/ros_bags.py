"""A bag as a stream's source, and an .mcap as its sink."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, refuse_overwrite
from diffssr.data.video import Timing
from diffssr.live.cameras import flipped
from diffssr.live.frame import Frame, Shot
from diffssr.live.settings import Capture
from diffssr.live.sources import Source
from diffssr.rig.rectifier import Rectifier, RigFiles
from diffssr.ros import messages
from diffssr.ros.bags import StereoBag, is_bag
from diffssr.ros.serialising import serialise
from diffssr.ros.storage import Record, Topic
from diffssr.ros.topics import NODE, OUTPUTS
from diffssr.ros.writer import BagWriter

log = logging.getLogger(__name__)

IN_FLIGHT = 64  # more frames than the loop ever holds
WRITTEN = tuple(f"/{NODE}/{name}" for name in OUTPUTS)


class BagSource(Source):
    """Its `rig` is the given one or else the bag's own, with `baseline_mm` applied."""

    def __init__(
        self,
        path: PathLike,
        capture: Capture,
        topics: tuple[str, str] | None = None,
        rig: RigFiles = (),
        *,
        baseline_mm: float | None = None,
        raw: bool = False,
    ) -> None:
        self.bag = bag = StereoBag(
            path, topics, rig, baseline_mm=baseline_mm, top_bottom=capture.top_bottom, swap=capture.swap, raw=raw
        )
        if capture.flip and bag.rectifier.has_rig and not Rectifier.of(rig).has_rig:
            raise DiffssrError(f"The rig in {path} is of its pictures as they were recorded. Leave out --flip.")
        timing = Timing(bag.rate) if bag.rate and not capture.fps else None
        super().__init__(str(path), capture, live=False, timing=timing)
        self.files, self.count = [bag.path, *bag.files], bag.count
        self.rig, self.topics, self.labels = bag.rectifier, bag.topics, bag.labels
        self.recorded: deque[tuple[int, int]] = deque(maxlen=IN_FLIGHT)  # each frame's sequence and time of recording
        self.last: int | None = None  # the last frame's sequence, once it is known

    def _jobs(self) -> list[Callable[[], None]]:
        return [self._play]

    def _play(self) -> None:
        sequence = None
        for sequence, images in enumerate(self.bag.frames(self.pairer)):
            self.recorded.append((sequence, max(image.recorded_ns for image in images)))
            if not self._emit(*(Shot(flipped(image.pixels(), self.capture.flip), image.ns) for image in images)):
                return
        self.last = sequence


def labels_of(source: Source) -> messages.Labels:
    return getattr(source, "labels", messages.Labels())


def is_bag_sink(output: str, source: Source, *, keep_topics: bool = False) -> bool:
    """Also refuses the kinds of bag that are only read, and `keep_topics` where there is nothing to keep."""
    named = is_bag(output) and not Path(output).is_dir()
    if named and Path(output).suffix.lower() != ".mcap":
        raise DiffssrError(f"{output} is a kind of bag that is only read. Write an .mcap.")
    if keep_topics and not (named and isinstance(source, BagSource)):
        raise DiffssrError("--keep-topics copies topics from a bag to an .mcap. Give both, or leave it out.")
    return named


@contextmanager
def bag_sink(path: Path, source: Source, *, keep_topics: bool = False) -> Iterator[Callable[[Frame], None]]:
    """The node's topics. From a file, whole or not at all; from a camera, readable up to any moment."""
    refuse_overwrite(path, *source.files)
    with nullcontext(path) if source.live else atomic_write(path, only_writes=False) as target, ExitStack() as opened:
        writers: list[BagWriter] = []
        kept = _others(source.bag) if keep_topics and isinstance(source, BagSource) else iter(())
        waiting, sequence = next(kept, None), -1

        def copy_until(time: float) -> None:
            nonlocal waiting
            while waiting and waiting.time <= time:
                writers[0].write(waiting)
                waiting = next(kept, None)

        def write(frame: Frame) -> None:
            nonlocal sequence
            if not writers:  # only now, so that a camera that never starts leaves no file
                target.parent.mkdir(parents=True, exist_ok=True)
                file = opened.enter_context(target.open("wb"))
                writers.append(opened.enter_context(closing(BagWriter(file))))
            # Playback follows the times of recording, which can be of another clock than the stamps.
            sequence = frame.sequence
            time = dict(source.recorded.copy())[sequence] if isinstance(source, BagSource) else frame.left_ns
            copy_until(time)
            made = messages.outputs(frame.pair, frame.left_ns, frame.projections, labels_of(source))
            for name, message in zip(WRITTEN, made, strict=True):
                writers[0].write(Record(Topic(name, message.__msgtype__), time, serialise(message)))

        try:
            yield write
        except BaseException:
            with suppress(OSError):  # a full disk fails again, and would hide the first error
                opened.close()
            raise
        try:
            with opened:
                if isinstance(source, BagSource) and sequence == source.last:  # and not stopped by --frames
                    copy_until(float("inf"))
        except OSError as error:
            raise DiffssrError(f"Cannot write {path}: {error.strerror}. Check the path and the free space.") from error


def _others(bag: StereoBag) -> Iterator[Record]:
    """Every topic but the camera's that was upscaled, and but those of an earlier run."""
    return bag.recording.records(set(bag.recording.topics) - {*bag.topics, *bag.info_topics, *WRITTEN})
