"""A bag as a stream's source, and an .mcap as its sink."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import atomic_write, cannot_write
from diffssr.data.reader import TopicRecording
from diffssr.live.frame import Frame
from diffssr.live.recordings import RecordingSource
from diffssr.live.sources import Source
from diffssr.ros import messages
from diffssr.ros.camera import TopicPair
from diffssr.ros.parts import is_bag
from diffssr.ros.storage import Record, Topic
from diffssr.ros.topics import NODE, OUTPUTS
from diffssr.ros.writer import BagWriter

RECTIFIED = tuple(f"/{NODE}/{name}" for name in OUTPUTS)
RAW = tuple(name.replace("image_rect", "image_raw") for name in RECTIFIED)


class BagSource(RecordingSource):
    """Its `rig` is the given one or else the bag's own, with the given baseline."""

    def __init__(self, recording: TopicRecording) -> None:
        super().__init__(recording)
        self.bag, self.rig, self.topics = recording.bag, recording.rig, recording.bag.topics


def origin_of(frame: Frame, source: Source) -> TopicPair | None:
    """What the messages said, for a frame from a bag."""
    return dict(source.bag.recent.copy())[frame.sequence] if isinstance(source, BagSource) else None


def is_bag_sink(output: str, source: Source, *, keep_topics: bool | None = None) -> bool:
    """Also refuses the kinds of bag that are only read, and `keep_topics` where there is nothing to keep."""
    named = is_bag(output) and not Path(output).is_dir()
    if named and Path(output).suffix.lower() != ".mcap":
        raise DiffssrError(f"{output} is a kind of bag that is only read. Write an .mcap.")
    if keep_topics and not (named and isinstance(source, BagSource)):
        raise DiffssrError("--keep-topics copies topics from a bag to an .mcap. Give both, or leave it out.")
    return named


@contextmanager
def bag_sink(
    path: Path, source: Source, *, raw: bool = False, model: str | None = None, keep_topics: bool | None = None
) -> Iterator[Callable[[Frame], None]]:
    """The node's topics. From a file, whole or not at all; from a camera, readable up to its last pair."""
    with nullcontext(path) if source.live else atomic_write(path, only_writes=False) as target, ExitStack() as opened:
        recorder = _Recorder(target, source, opened, raw=raw, model=model, keep_topics=keep_topics is not False)
        try:
            yield recorder.write
        except BaseException:
            with suppress(OSError):  # a full disk fails again, and would hide the first error
                opened.close()
            raise
        try:
            with opened:
                recorder.finish()
        except OSError as error:
            raise cannot_write(path, error) from error


class _Recorder:
    """Writes frames, with a bag's other topics between them in the order of time."""

    def __init__(
        self, path: Path, source: Source, opened: ExitStack, *, raw: bool, model: str | None, keep_topics: bool
    ) -> None:
        self._path, self._source, self._opened, self._raw = path, source, opened, raw
        self._model = model
        self._bag = source.bag if isinstance(source, BagSource) else None
        self._kept = self._bag.others({*RECTIFIED, *RAW}) if self._bag and keep_topics else iter(())
        self._waiting = next(self._kept, None)
        self._writer: BagWriter | None = None
        self._sequence = -1

    def write(self, frame: Frame) -> None:
        if self._writer is None:  # only now, so that a camera that never starts leaves no file
            self._path.parent.mkdir(parents=True, exist_ok=True)
            file = self._opened.enter_context(self._path.open("wb"))
            self._writer = self._opened.enter_context(closing(BagWriter(file)))
            if self._model:
                self._writer.note_model(self._model)
        self._sequence, origin = frame.sequence, origin_of(frame, self._source)
        # Playback follows the times of recording, which can be of another clock than the stamps.
        time = origin.arrived if origin else frame.left_ns
        self._copy_until(time)
        for name, (kind, data) in self._messages(frame, origin):
            self._writer.write(Record(Topic(name, kind), time, data))
        if self._source.live:
            self._writer.flush()

    def _messages(self, frame: Frame, origin: TopicPair | None) -> Iterator[tuple[str, tuple[str, bytes]]]:
        views, frame_ids = frame.pair.views, origin.frame_ids if origin else (messages.FRAME,) * 2
        if not self._raw:
            made = messages.rectified(views, frame.left_ns, frame_ids[0], frame.projections)
            return zip(RECTIFIED, made, strict=True)
        infos = origin.infos if origin and origin.infos and not self._source.capture.flip else (None, None)
        eyes = map(messages.untouched, views, (frame.left_ns, frame.right_ns), frame_ids, infos)
        return zip(RECTIFIED if origin and origin.rectified else RAW, chain(*eyes), strict=True)

    def _copy_until(self, time: float) -> None:
        while self._writer and self._waiting and self._waiting.time <= time:
            self._writer.write(self._waiting)
            self._waiting = next(self._kept, None)

    def finish(self) -> None:
        if self._bag and self._sequence == self._bag.last:  # and not stopped by --frames
            self._copy_until(float("inf"))
