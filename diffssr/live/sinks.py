"""Where a stream's frames go: a video, a bag, numbered images or a GStreamer pipeline."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, count
from pathlib import Path

import av
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write, local_path, refuse_inside, refuse_overwrite
from diffssr.core.pair import Pixels, StereoPair
from diffssr.data.images import MODEL_NOTE, quick_png
from diffssr.data.stamps import INDEX
from diffssr.data.video import VIDEO_SUFFIXES
from diffssr.data.video_writer import DEFAULT_QP, MAX_QP, VideoWriter, container_format
from diffssr.live import gstreamer
from diffssr.live.backlog import Backlog
from diffssr.live.feed import Feed
from diffssr.live.frame import SECOND, Frame, PlayClock
from diffssr.live.ros_bags import bag_sink, is_bag_sink
from diffssr.live.sources import Source

log = logging.getLogger(__name__)

NOT_EMPTY = "{} is not empty, and two recordings would mix. Choose a new folder."
NOT_A_VIDEO = "--qp is the quality of a video output, such as -o run.mp4. Give one, or leave it out."
MOST_PNG_THREADS = 8  # each holds a frame, so this also bounds the memory


@dataclass(frozen=True)
class Sink:
    write: Callable[[Frame], Future[None] | None]  # a future, if the frame is finished in the background
    camera_info: Path | None = None  # the folder in which to describe its cameras, if it has one


def is_pipeline_sink(output: PathLike) -> bool:
    """Text that starts as a pipeline does, with an element or caps. A `Path` never is one."""
    if not isinstance(output, str):
        return False
    chained = re.fullmatch(r"(?s)\s*(?:[a-z][\w-]*\s|video/x-)(?:.*\s)?! (.*)", output)
    if chained and not re.search("=|://", output):
        return Path(chained[1]).suffix.lower() not in VIDEO_SUFFIXES
    return bool(chained or re.fullmatch(r"[a-z0-9]+sink( .*=.*)?", output))


def open_sink(
    output: PathLike,
    source: Source,
    *,
    raw: bool = False,
    model: str | None = None,
    qp: int | None = None,
    keep_topics: bool | None = None,
    rig_files: Sequence[Path] = (),
) -> AbstractContextManager[Sink]:
    """A pipeline, a bag or a video if the name has a suffix, or else a folder of images.

    A bad output is refused at once, and nothing is made until the result is entered.
    """
    inputs = [*source.files, *rig_files, *([Path(model)] if model else [])]
    model = model and Path(model).name
    piped = is_pipeline_sink(output)
    is_bag = is_bag_sink("" if piped else os.fspath(output), source, keep_topics=keep_topics)
    path = None if piped else local_path(output)
    is_video = bool(path and path.suffix and not path.is_dir() and not is_bag)
    if qp is not None and not is_video:
        raise DiffssrError(NOT_A_VIDEO)
    if path is None:
        _refuse_inputs(str(output), inputs)
        return _pipeline(str(output), source)
    refuse_overwrite(path, *source.files, *rig_files)
    if is_bag:
        return _bag(path, source, raw=raw, model=model, keep_topics=keep_topics)
    if is_video:
        _check_video(path, raw, qp)
        return _video(path, source, DEFAULT_QP if qp is None else qp, model)
    refuse_inside(path, *source.files)
    with _written(path):
        if path.exists() and not path.is_dir():
            raise DiffssrError(f"{path} is not a folder. Choose a new one for images, or end a video's name in .mp4.")
        if path.exists() and any(path.iterdir()):
            raise DiffssrError(NOT_EMPTY.format(path))
    return _images(path, {MODEL_NOTE: model} if model else {})


def _refuse_inputs(pipeline: str, inputs: list[Path]) -> None:
    # By inode, since both sides may be thousands of numbered files.
    named = {(stat.st_dev, stat.st_ino): file for file in gstreamer.files(pipeline) for stat in [file.stat()]}
    for stat in map(os.stat, filter(os.path.exists, inputs if named else ())):
        if file := named.get((stat.st_dev, stat.st_ino)):
            raise DiffssrError(f"The pipeline's output {file} is also an input. Choose another output.")


def _check_video(path: Path, raw: bool, qp: int | None) -> None:
    if raw:
        raise DiffssrError(
            f"--raw records untouched pairs, and {path.name} would keep neither their exact pixels nor their stamps. "
            f"Record to {path.stem}.mcap, or to a folder."
        )
    container_format(path)
    if qp is not None and qp not in range(MAX_QP + 1):
        raise DiffssrError(f"--qp cannot be {qp}. Give a whole number from 0, the best, to {MAX_QP}, the smallest.")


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
def _video(path: Path, source: Source, qp: int, model: str | None) -> Iterator[Sink]:
    """From a file, whole or not at all. From a camera, playable at every moment."""
    if source.live:
        log.info("Encoding H.264 in software. For a hardware encoder, which an Orin Nano lacks, give a pipeline.")
    with _claimed(path) if source.live else atomic_write(path, only_writes=False) as target, ExitStack() as opened:
        path = target if source.live else path
        with _written(path):
            writer = VideoWriter(target, source.timing, live=source.live, audio=source.audio, qp=qp)
        if model:
            writer.comment(f"Upscaled by diffssr with {model}")
        opened.callback(_written(path)(writer.close))
        clock = PlayClock(source.timing.rate, start=0 if source.audio else None)

        def convert(frame: Frame) -> av.VideoFrame:
            return writer.convert(_joined(frame.pair, source))

        def encode(frame: Frame, converted: av.VideoFrame) -> None:
            with _written(path):
                writer.encode(converted, clock.time_ns(frame.left_ns) / SECOND)

        def write_at_once(frame: Frame) -> None:
            encode(frame, convert(frame))

        # One frame is converted while the one before is encoded, and x264 cuts each into a slice for every core.
        backlog = opened.enter_context(Backlog(convert, encode, depth=2))
        # A FIFO can block for ever, and Ctrl-C interrupts only the main thread.
        yield Sink(write_at_once if target.is_fifo() else backlog.add, path.with_suffix(".camera_info"))


def _joined(pair: StereoPair, source: Source) -> Pixels:
    """Both views in one picture, with as many channels as they have."""
    return np.concatenate(pair.views, source.capture.layout.axis)


@contextmanager
def _bag(path: Path, source: Source, *, raw: bool, model: str | None, keep_topics: bool | None) -> Iterator[Sink]:
    with ExitStack() as opened:
        path = opened.enter_context(_claimed(path)) if source.live else path
        write = opened.enter_context(bag_sink(path, source, raw=raw, model=model, keep_topics=keep_topics))
        yield Sink(_written(path)(write), path.with_suffix(".camera_info"))


@contextmanager
def _images(folder: Path, notes: dict[str, str]) -> Iterator[Sink]:
    index, made = folder / INDEX, not os.path.lexists(folder)
    with _written(folder):
        Path(os.path.realpath(folder)).mkdir(parents=True, exist_ok=True)
        try:
            index.touch(exist_ok=False)  # which only one of two recorders can do
        except FileExistsError:
            raise DiffssrError(NOT_EMPTY.format(folder)) from None

    def write_views(frame: Frame) -> None:
        pair = frame.pair.greyed() if frame.pair.is_grey() else frame.pair
        with ExitStack() as drafts:  # neither view takes its name until both are written
            for eye, view in zip(("left", "right"), pair.views, strict=True):
                draft = drafts.enter_context(atomic_write(folder / eye / f"{frame.sequence:06d}.png"))
                draft.write_bytes(quick_png(view, notes))

    def write_stamps(frame: Frame, _: None) -> None:
        with _written(folder), index.open("a") as times:
            header = "" if times.tell() else "sequence,left_time,right_time\n"
            left, right = (f"{Decimal(ns).scaleb(-9):.9f}" for ns in (frame.left_ns, frame.right_ns))
            times.write(f"{header}{frame.sequence},{left},{right}\n")

    try:
        with Backlog(write_views, write_stamps, depth=min(os.cpu_count() or 1, MOST_PNG_THREADS)) as backlog:
            yield Sink(backlog.add, folder)
    finally:
        with suppress(OSError):
            if not index.stat().st_size:  # no frame came
                index.unlink()
                if made:
                    folder.rmdir()


@contextmanager
def _pipeline(pipeline: str, source: Source) -> Iterator[Sink]:
    with Feed(pipeline, source.timing.rate, source.capture.timeout) as feed:

        def write(frame: Frame) -> None:
            # A pipeline keeps the format of its first picture, and a folder may hold both grey and colour pairs.
            image = _joined(frame.pair, source) if source.live else source.capture.layout.join(frame.pair)
            feed.write(image, frame.left_ns)

        yield Sink(write)
