"""Where a stream's frames go: a video, a bag, numbered images or a GStreamer pipeline."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, count
from pathlib import Path

import av

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, local_path, refuse_inside, refuse_overwrite
from diffssr.data.images import Picture, write_pictures
from diffssr.data.video import VIDEO_SUFFIXES, VideoWriter, container_format
from diffssr.live import gstreamer
from diffssr.live.feed import Feed
from diffssr.live.frame import SECOND, Frame
from diffssr.live.ros_bags import bag_sink, is_bag_sink
from diffssr.live.sources import Source

log = logging.getLogger(__name__)

NOT_EMPTY = "{} is not empty, and two recordings would mix. Choose a new folder."


@dataclass(frozen=True)
class Sink:
    write: Callable[[Frame], None]
    camera_info: Path | None = None  # the folder in which to describe its cameras, if it has one


def is_pipeline_sink(output: PathLike) -> bool:
    """Text that starts as a pipeline does, with an element or caps. A `Path` never is one."""
    if not isinstance(output, str):
        return False
    chained = re.fullmatch(r"(?s)\s*(?:[a-z][\w-]*\s|video/x-)(?:.*\s)?! (.*)", output)
    if chained and "=" not in output:
        return Path(chained[1]).suffix.lower() not in VIDEO_SUFFIXES
    return bool(chained or re.fullmatch(r"[a-z0-9]+sink( .*=.*)?", output))


def open_sink(output: PathLike, source: Source, *, keep_topics: bool = False) -> AbstractContextManager[Sink]:
    """A pipeline, a bag or a video if the name has a suffix, or else a folder of images.

    A bad output is refused at once, and nothing is made until the result is entered.
    """
    piped = is_pipeline_sink(output)
    is_bag = is_bag_sink("" if piped else os.fspath(output), source, keep_topics=keep_topics)
    if isinstance(output, str) and piped:
        for file in gstreamer.files(output):
            refuse_overwrite(file, *source.files)
        return _pipeline(output, source)
    path = local_path(output)
    refuse_overwrite(path, *source.files)
    if is_bag:
        return _bag(path, source, keep_topics)
    if path.suffix and not path.is_dir():
        container_format(path)
        return _video(path, source)
    refuse_inside(path, *source.files)
    with _written(path):
        if path.exists() and not path.is_dir():
            raise DiffssrError(f"{path} is not a folder. Choose a new one for images, or end a video's name in .mp4.")
        if path.exists() and any(path.iterdir()):
            raise DiffssrError(NOT_EMPTY.format(path))
    return _images(path, source)


@contextmanager
def _written(path: Path) -> Iterator[None]:
    """Only for our own writing: the source's and the model's errors are theirs."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        raise DiffssrError(f"Cannot write {path}: {error.strerror}. Check the path and the free space.") from error


@contextmanager
def _claimed(path: Path) -> Iterator[Path]:
    """A new, empty file. A camera's recording cannot be made again, so it takes a number rather than replace one."""
    if path.exists() and not path.is_file():  # a FIFO or a device
        yield path
        return
    with _written(path):
        for free in chain([path], (path.with_stem(f"{path.stem}-{n}") for n in count(1))):
            target = Path(os.path.realpath(free))
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                target.touch(exist_ok=False)  # which only one of two recorders can do
                break
    if free != path:
        log.warning("%s is kept, and this recording goes to %s.", path, free)
    try:
        yield free
    finally:
        if target.is_file() and not target.stat().st_size:
            target.unlink()


@contextmanager
def _video(path: Path, source: Source) -> Iterator[Sink]:
    """From a file, whole or not at all. From a camera, playable at every moment."""
    if source.live:
        log.info("Encoding H.264 in software. For a hardware encoder, which an Orin Nano lacks, give a pipeline.")
    with _claimed(path) if source.live else atomic_write(path, only_writes=False) as target, ExitStack() as opened:
        path = target if source.live else path
        writer: VideoWriter | None = None
        start = 0

        def write(frame: Frame) -> None:
            nonlocal writer, start
            with _written(path):
                if writer is None:
                    writer = VideoWriter(target, source.timing, live=source.live, audio=source.audio)
                    opened.callback(_written(path)(writer.close))
                    start = 0 if source.audio else frame.left_ns
                writer.write(source.capture.layout.join(frame.pair), (frame.left_ns - start) / SECOND)

        yield Sink(write, path.with_suffix(".camera_info"))


@contextmanager
def _bag(path: Path, source: Source, keep_topics: bool) -> Iterator[Sink]:
    with ExitStack() as opened:
        path = opened.enter_context(_claimed(path)) if source.live else path
        write = opened.enter_context(bag_sink(path, source, keep_topics=keep_topics))
        yield Sink(_written(path)(write), path.with_suffix(".camera_info"))


@contextmanager
def _images(folder: Path, source: Source) -> Iterator[Sink]:
    index, made = folder / "timestamps.csv", not os.path.lexists(folder)
    with _written(folder):
        Path(os.path.realpath(folder)).mkdir(parents=True, exist_ok=True)
        try:
            index.touch(exist_ok=False)  # which only one of two recorders can do
        except FileExistsError:
            raise DiffssrError(NOT_EMPTY.format(folder)) from None

    def write(frame: Frame) -> None:
        name = f"{frame.sequence:06d}.png"
        views = {folder / "left" / name: frame.pair.left, folder / "right" / name: frame.pair.right}
        grey = frame.pair.is_grey()
        write_pictures({path: Picture(view, grey=grey) for path, view in views.items()}, quick=source.live)
        with _written(folder), index.open("a") as times:
            header = "" if times.tell() else "sequence,left_time,right_time\n"
            left, right = (f"{Decimal(ns).scaleb(-9):.9f}" for ns in (frame.left_ns, frame.right_ns))
            times.write(f"{header}{frame.sequence},{left},{right}\n")

    try:
        yield Sink(write, folder)
    finally:
        with suppress(OSError):
            if not index.stat().st_size:  # no frame came
                index.unlink()
                if made:
                    folder.rmdir()


@contextmanager
def _pipeline(pipeline: str, source: Source) -> Iterator[Sink]:
    with Feed(pipeline, source.timing.rate, source.capture.timeout) as feed:
        yield Sink(lambda frame: feed.write(source.capture.layout.join(frame.pair), frame.left_ns))
