"""Where a stream's frames go: a video, numbered images or a GStreamer pipeline."""

from __future__ import annotations

import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

import av
import numpy as np

from diffssr.core.errors import DiffssrError, redacted
from diffssr.core.files import atomic_write, refuse_inside, refuse_overwrite
from diffssr.core.pair import Size
from diffssr.data.images import Picture, write_pictures
from diffssr.data.video import VIDEO_SUFFIXES, VideoWriter, container_format
from diffssr.live import gstreamer
from diffssr.live.frame import Frame
from diffssr.live.sources import Source

log = logging.getLogger(__name__)

Write = Callable[[Frame], None]
DRAIN_SECONDS = 25


def is_pipeline_sink(output: str) -> bool:
    return " ! " in output or bool(re.fullmatch(r"[a-z0-9]+sink( .*)?", output))


def unused(output: str, source: Source) -> str:
    """A camera's video gets a number rather than replace an earlier one, which could not be made again."""
    path = Path(output)
    if not source.live or is_pipeline_sink(output) or path.suffix.lower() not in VIDEO_SUFFIXES or not path.is_file():
        return output
    free = next(name for n in count(1) if not (name := path.with_stem(f"{path.stem}-{n}")).exists())
    log.warning("%s is kept, and this recording goes to %s.", path, free)
    return str(free)


def open_sink(output: str, source: Source) -> AbstractContextManager[Write]:
    """A name with a suffix is a video, one without is a folder of images, and text with ` ! ` is a pipeline."""
    if is_pipeline_sink(output):
        if not shutil.which("gst-launch-1.0"):
            raise DiffssrError("An output pipeline needs gst-launch-1.0. Run `sudo apt install gstreamer1.0-tools`.")
        gstreamer.check_elements(output)
        for file in gstreamer.files(output):
            refuse_overwrite(file, *source.files)
        return _pipeline(output, source)
    path = Path(output)
    refuse_overwrite(path, *source.files)
    if path.suffix and not path.is_dir():
        container_format(path)
        return _video(path, source)
    refuse_inside(path, *source.files)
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
    with nullcontext(path) if source.live else atomic_write(path) as target, _written(path), ExitStack() as opened:
        writers: list[VideoWriter] = []
        start = 0.0

        def write(frame: Frame) -> None:
            nonlocal start
            if not writers:  # only now, so that a camera that never starts leaves no file
                target.parent.mkdir(parents=True, exist_ok=True)
                writer = VideoWriter(target, source.timing, live=source.live, audio=source.audio)
                writers.append(opened.enter_context(closing(writer)))
                start = 0 if source.audio else frame.left_time
            writers[0].write(source.capture.layout.join(frame.pair), frame.left_time - start)

        yield write


@contextmanager
def _images(folder: Path, source: Source) -> Iterator[Write]:
    def write(frame: Frame) -> None:
        name = f"{frame.sequence:06d}.png"
        views = {folder / "left" / name: frame.pair.left, folder / "right" / name: frame.pair.right}
        grey = frame.pair.is_grey()
        write_pictures({path: Picture(view, grey=grey) for path, view in views.items()}, quick=source.live)
        with _written(folder), (folder / "timestamps.csv").open("a") as times:
            header = "" if times.tell() else "sequence,left_time,right_time\n"
            times.write(f"{header}{frame.sequence},{frame.left_time:.6f},{frame.right_time:.6f}\n")

    yield write


@contextmanager
def _pipeline(pipeline: str, source: Source) -> Iterator[Write]:
    started: list[Popen[bytes]] = []

    def write(frame: Frame) -> None:
        image = np.ascontiguousarray(source.capture.layout.join(frame.pair))
        if not started:
            command = gstreamer.output_command(pipeline, Size(*image.shape[1::-1]), source.timing.rate)
            # Its own session keeps Ctrl-C away: it ends with its input, and so finishes its files.
            started.append(Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=errors, start_new_session=True))
        assert started[0].stdin is not None
        started[0].stdin.write(image.data)
        started[0].stdin.flush()

    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        broken = False
        try:
            yield write
        except BrokenPipeError:
            broken = True
        finally:
            codes = [_finish(process) for process in started]
        if broken or any(codes):
            errors.seek(0)
            cause = next((line for line in errors if line.startswith(("ERROR", "WARNING"))), "it stopped").strip()
            raise DiffssrError(
                f"The output {redacted(pipeline)} failed ({redacted(cause)}). Try it with gst-launch-1.0. "
                "An Orin Nano has no hardware encoder: use x264enc there."
            )


def _finish(process: Popen[bytes]) -> int:
    try:
        process.communicate(timeout=DRAIN_SECONDS)
    except TimeoutExpired:
        process.kill()
    return process.wait()
