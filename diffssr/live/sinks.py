"""Where a stream's frames go: a video, numbered images or a GStreamer pipeline."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

import av
import cv2

from diffssr.data.video import VideoWriter, container_format
from diffssr.errors import DiffssrError, redacted
from diffssr.files import refuse_overwrite, whole_file
from diffssr.live import gstreamer
from diffssr.live.frame import Frame
from diffssr.live.sources import Source
from diffssr.pictures import Picture, write_pictures

log = logging.getLogger(__name__)

Write = Callable[[Frame], None]


def is_pipeline_sink(output: str) -> bool:
    return " ! " in output or bool(re.fullmatch(r"[a-z0-9]+sink( .*)?", output))


def open_sink(output: str, source: Source) -> AbstractContextManager[Write]:
    """A name with a suffix is a video, one without is a folder of images, and text with ` ! ` is a pipeline."""
    if is_pipeline_sink(output):
        gstreamer.prepare(output)
        return _pipeline(output, source)
    path = Path(output)
    refuse_overwrite(path, *source.files)
    if path.suffix and not path.is_dir():
        container_format(path)
        return _video(path, source)
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise DiffssrError(f"{path} is not empty, and two recordings would mix. Choose a new folder.")
    return _images(path, source)


@contextmanager
def _written(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        raise DiffssrError(f"Cannot write {path}: {error.strerror}. Check the path and the free space.") from error


@contextmanager
def _video(path: Path, source: Source) -> Iterator[Write]:
    """From a file, whole or not at all. From a camera, playable at every moment: it cannot be made again."""
    if source.live:
        log.info("Encoding H.264 in software. For a hardware encoder, which an Orin Nano lacks, give a pipeline.")
    with nullcontext(path) if source.live else whole_file(path) as target, _written(path), ExitStack() as opened:
        writers: list[VideoWriter] = []
        start = 0.0

        def write(frame: Frame) -> None:
            nonlocal start
            if not writers:  # only now, so that a camera that never starts costs no earlier recording
                target.parent.mkdir(parents=True, exist_ok=True)
                writer = VideoWriter(target, source.timing, live=source.live, sound=source.sound)
                writers.append(opened.enter_context(closing(writer)))
                start = 0 if source.sound else frame.left_time
            writers[0].write(source.capture.layout.join(frame.pair), frame.left_time - start)

        yield write


@contextmanager
def _images(folder: Path, source: Source) -> Iterator[Write]:
    def write(frame: Frame) -> None:
        name = f"{frame.sequence:06d}.png"
        views = {folder / "left" / name: frame.pair.left, folder / "right" / name: frame.pair.right}
        write_pictures({path: Picture(view) for path, view in views.items()}, quick=source.live)
        with _written(folder), (folder / "timestamps.csv").open("a") as times:
            header = "" if times.tell() else "sequence,left_time,right_time\n"
            times.write(f"{header}{frame.sequence},{frame.left_time:.6f},{frame.right_time:.6f}\n")

    yield write


@contextmanager
def _pipeline(pipeline: str, source: Source) -> Iterator[Write]:
    writer = cv2.VideoWriter()

    def write(frame: Frame) -> None:
        image = source.capture.layout.join(frame.pair)
        size, rate = image.shape[1::-1], float(source.timing.rate)
        if not (writer.isOpened() or writer.open(gstreamer.for_output(pipeline), cv2.CAP_GSTREAMER, 0, rate, size)):
            raise DiffssrError(
                f"Cannot open the output {redacted(pipeline)}. Try it with gst-launch-1.0. "
                "An Orin Nano has no hardware encoder: use x264enc there."
            )
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))

    try:
        yield write
    finally:
        writer.release()
