"""`run_stream`: a stream's frames, sent to an output."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.core.progress import progress
from diffssr.data.capture import Capture
from diffssr.live.sinks import NOT_A_VIDEO, Sink, is_pipeline_sink, open_sink
from diffssr.live.sources import CameraSource, Source
from diffssr.live.status import Summary
from diffssr.live.stream import Stream
from diffssr.rig.camera_info import InfoFolder

log = logging.getLogger(__name__)

NO_GEOMETRY = "--camera-info needs the cameras' geometry. Give --rig, and --baseline if its unit is unclear."


def run_stream(
    stream: Stream,
    output: PathLike | None = None,
    *,
    frames: int | None = None,
    qp: int | None = None,
    camera_info: PathLike | None = None,
    keep_topics: bool | None = None,
) -> Summary:
    """Send a stream to an output until it ends. Ctrl-C ends a live stream normally.

    Args:
        stream: From `open_stream`.
        output: A video, an .mcap, a folder of images or a GStreamer pipeline. With none, the frames are only counted.
        frames: Stop after this many pairs.
        qp: A video's H.264 quantiser, from 0 to 51. A higher one gives a smaller file with less detail. By default 6.
        camera_info: The folder for the output's `camera_info` files, which need a rig. By default beside the output.
        keep_topics: From a bag to an .mcap the other topics are copied too, unless this is False.
    """
    return Output(output, frames, qp, camera_info, keep_topics).run(stream)


@dataclass(frozen=True)
class Output:
    """Each field is an argument of `run_stream`."""

    output: PathLike | None = None
    frames: int | None = None
    qp: int | None = None
    camera_info: PathLike | None = None
    keep_topics: bool | None = None

    def __post_init__(self) -> None:
        if self.frames is not None and self.frames < 1:
            raise DiffssrError("--frames must be 1 or more.")
        if self.keep_topics and not self.output:
            raise DiffssrError("--keep-topics copies topics from a bag to an .mcap. Give that as -o, or leave it out.")
        if self.qp is not None and not self.output:
            raise DiffssrError(NOT_A_VIDEO)

    def check(self, stream: Stream) -> None:
        """Refuse what cannot be written. As `open_stream`'s `on_start`, it does so before an engine is built."""
        self._sink(stream)  # which writes nothing until it is entered
        self._refuse_inexact(stream)
        if self.camera_info is not None and not stream.rig.has_cameras:
            raise DiffssrError(NO_GEOMETRY)

    def run(self, stream: Stream) -> Summary:
        source = stream.source
        self.check(stream)
        warn_of_idle_timeout(source, self.output)
        if self.frames:
            source.audio = None  # it would play on past the last frame
        with self._sink(stream) as sink:
            try:
                self._send(stream, sink)
            except KeyboardInterrupt as interrupt:
                if not source.live:
                    raise
                stream.close(interrupt)
        summary = stream.summary()
        if summary.unpaired:
            log.warning("%d pictures had no partner within --max-skew, and were left out.", summary.unpaired)
        return summary

    def _refuse_inexact(self, stream: Stream) -> None:
        if self.output and stream.raw and stream.source.loses_bits:
            raise DiffssrError(
                f"--raw records untouched pairs, and would keep only 8 of the bits of {stream.source.name}. "
                "Keep them with the camera's own recorder, or as they are: every command reads them."
            )

    def _sink(self, stream: Stream) -> AbstractContextManager[Sink]:
        if not self.output:
            return nullcontext(Sink(lambda _: None))
        return open_sink(
            self.output,
            stream.source,
            raw=stream.raw,
            model=stream.model,
            qp=self.qp,
            keep_topics=self.keep_topics,
            rig_files=stream.rig.files,
        )

    def _send(self, stream: Stream, sink: Sink) -> None:
        folder = sink.camera_info if self.camera_info is None else Path(self.camera_info)
        info = InfoFolder(folder, stream.rig.files) if folder else None
        most = min(self.frames or sys.maxsize, sys.maxsize)
        total = min(filter(None, (self.frames, stream.source.count)), default=None)
        with progress(islice(stream.deliveries(), most), "streaming", "pair", total) as bar:
            for i, (frame, finished) in enumerate(bar):
                if self.camera_info is not None and frame.projections is None:
                    raise DiffssrError(NO_GEOMETRY)
                self._refuse_inexact(stream)  # a camera's depth shows only in its pictures
                _once_written(sink.write(frame), finished)
                if info:
                    info.describe(frame.projections, frame.pair.size, frame.rotations, stream.model)
                if stream.source.live and i % 10 == 0 and not bar.disable:
                    bar.set_postfix_str(stream.status().line(), refresh=False)


def _once_written(writing: Future[None] | None, finished: Callable[[], None]) -> None:
    if writing:
        writing.add_done_callback(lambda _: finished())
    else:
        finished()


def warn_of_idle_timeout(source: Source, output: PathLike | None = None) -> None:
    waits = source.live or isinstance(source, CameraSource) or (output and is_pipeline_sink(output))
    if source.capture.timeout != Capture.timeout and not waits:
        log.warning("--timeout changes nothing for %s: it is for a live source or a pipeline.", source.name)
