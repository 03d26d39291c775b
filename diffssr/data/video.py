"""Reading video files, through PyAV."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path

import av
import av.filter

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.core.pair import Pixels
from diffssr.core.pairing import Pairer
from diffssr.data import video_tags as tags
from diffssr.data.layout import Layout
from diffssr.data.video_damage import Salvage, broken_at, stated_frames

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
SAME_CLOCK = 2.0  # seconds: one recorder opens its second camera sooner than this
Timed = tuple[av.VideoFrame, float]  # with its time in seconds


@dataclass(frozen=True)
class Timing:
    """What an output takes over from its source."""

    rate: Fraction = Fraction(30)
    tick: Fraction = Fraction(1, 90_000)
    start: float = 0  # the source's clock, in seconds, where the output's is 0
    pixel_aspect: Fraction | None = None  # 2 in half-width side-by-side video
    matrix: int = tags.BT601
    untagged_hd: bool = False  # so the output stays untagged, and each player makes one guess for both
    primaries: int = tags.UNSPECIFIED
    transfer: int = tags.UNSPECIFIED
    stereo: Layout | None = None  # to tag the output with


class VideoReader:
    """One video track of a file, read once. Its first frame is decoded at once, as that holds most of the tags.

    `rate` serves a bare stream of pictures, such as an .h264, which has no timestamps.
    """

    def __init__(self, path: PathLike, track: int = 0, rate: Fraction | None = None) -> None:
        self.path = existing_file(path, "a video")
        broken = broken_at(self.path)
        try:
            # The index at the end of a fragmented MP4 leads past a hole.
            self._container = open_container(self.path, {"use_mfra_for": "pts"} if broken else {})
        except av.FFmpegError as error:
            raise DiffssrError(f"{path} is cut short or is not a video ({error.strerror}). Copy it again.") from error
        try:
            self._begin(track, rate, broken=broken)
        except BaseException:
            self.close()
            raise

    def _begin(self, track: int, given: Fraction | None, *, broken: int | None) -> None:
        container, tracks = self._container, self._tracks()
        self.track_sizes = [(stream.width, stream.height) for stream in tracks]
        self.format = container.format.name
        stream, codec = tracks[track], tracks[track].codec_context
        # Decoding overwrites the container's tags with the frame's, which may be blank.
        self._matrix, primaries, transfer = codec.colorspace, codec.color_primaries, codec.color_trc
        untimed = container.format.flags & av.format.Flags.no_timestamps.value  # type: ignore[operator]
        self.bare = bool(untimed) or self.format == "jpeg_pipe"
        rate = given if given and self.bare else Fraction(stream.guessed_rate or stream.average_rate or Timing.rate)
        self.stereo_mode = stream.metadata.get("stereo_mode", "")
        self._codec, self._frames = codec, iter(Salvage(self.path, stream, float(rate), broken=broken))
        if (first := next(self._frames, None)) is None:
            raise DiffssrError(f"{self.path} is cut short or damaged: no frame of it can be read. Copy it again.")
        self.first_frame, self.first_time = frame, time = first
        self.bits = tags.frame_bits(frame)
        # For a progress bar: the container's count, or an estimate from its length.
        self.frames = stated_frames(stream) or round((container.duration or 0) / av.time_base * rate) or None
        # Audio may begin before the pictures.
        begins = container.start_time if container.streams.audio else None
        aspect = stream.sample_aspect_ratio or None
        self.timing = Timing(
            rate,
            Fraction(stream.time_base or Timing.tick),
            start=time if begins is None else min(begins / av.time_base, time),
            pixel_aspect=1 / aspect if aspect and tags.quarter_turns(frame) % 2 else aspect,
            matrix=tags.colour_matrix(frame, codec, self._matrix),
            untagged_hd=frame.colorspace == self._matrix == tags.UNSPECIFIED and tags.is_hd(frame.width, frame.height),
            primaries=primaries,
            transfer=transfer,
        )

    def _tracks(self) -> list[av.VideoStream]:
        cover = av.stream.Disposition.attached_pic
        tracks = [stream for stream in self._container.streams.video if not stream.disposition & cover]
        if not tracks or not all(stream.codec_context for stream in tracks):
            raise DiffssrError(f"{self.path} holds no video that FFmpeg decodes. Is it the right file?")
        return tracks

    def timed(self, start: float) -> Iterator[tuple[Pixels, int]]:
        """Each frame's pixels, with its nanoseconds since `start`."""
        first = self.first_frame
        frames: Iterator[Timed] = chain([(first, self.first_time)], self._frames)
        if first.interlaced_frame:
            log.info("%s is interlaced, and is deinterlaced at its own frame rate.", self.path)
            frames = _deinterlaced(frames)
        for i, (frame, time) in enumerate(frames):
            image = tags.frame_pixels(frame, tags.colour_matrix(frame, self._codec, self._matrix))
            if i == 0 and image.itemsize == 1 and self.bits > 8:
                log.warning("%s has %d bits a channel, which are reduced to 8.", self.path, self.bits)
            yield image, round((i / self.timing.rate if self.bare else time - start) * 10**9)

    def close(self) -> None:
        self._container.close()


def _deinterlaced(frames: Iterator[Timed]) -> Iterator[Timed]:
    """By FFmpeg's bwdif, which holds each frame back until the next. One filter takes only one size."""
    for (width, height, form), alike in groupby(
        frames, lambda item: (item[0].width, item[0].height, item[0].format.name)
    ):
        graph, times = av.filter.Graph(), deque[float]()
        source = graph.add_buffer(width=width, height=height, format=av.VideoFormat(form), time_base=Timing.tick)
        graph.link_nodes(source, graph.add("bwdif", "send_frame:deint=interlaced"), graph.add("buffersink")).configure()
        for frame, time in chain(alike, [(None, 0.0)]):
            times.append(time)
            graph.vpush(frame)
            with suppress(BlockingIOError, EOFError):  # it has no more frames for now, or at all
                while True:
                    yield graph.vpull(), times.popleft()


class StereoVideo:
    """A video of both views, a video with a track for each, or a video of each.

    Attributes:
        layout: The one given, joined with what the file states.
        bits: The most that a channel of its tracks has.
        bare: Whether it has no timestamps, so that `fps` sets them.
        eyes: An iterator of (picture, nanoseconds) for each eye, or one of pictures that hold both.
    """

    def __init__(self, paths: list[Path], layout: Layout, fps: float | None = None) -> None:
        rate = Fraction(fps).limit_denominator(1001) if fps else None
        with ExitStack() as opened:
            readers = [opened.enter_context(closing(VideoReader(path, rate=rate))) for path in paths]
            first, stated = readers[0], None
            alike = [track for track, size in enumerate(first.track_sizes) if size == first.track_sizes[0]]
            if len(paths) == 1 and len(alike) > 2:
                raise DiffssrError(f"{first.path} has {len(alike)} video tracks alike. Give a video of each eye.")
            if len(paths) == 1 and len(alike) == 2:
                readers.append(opened.enter_context(closing(VideoReader(first.path, alike[1]))))
            elif len(paths) == 1:
                stated = tags.stated_layout(first.first_frame, first.stereo_mode, first.path)
            for reader in readers[: len(paths)]:
                if spare := len(reader.track_sizes) - len(readers) // len(paths):
                    log.warning("%s has %d more video track(s), which are left out.", reader.path, spare)
            self.layout, self.frames, self.bare = layout | stated, first.frames, any(one.bare for one in readers)
            self.bits = max(reader.bits for reader in readers)
            self.timing = replace(first.timing, stereo=stated and self.layout)
            self.eyes = [reader.timed(_start(reader, first)) for reader in readers]
            self._opened = opened.pop_all()

    def pictures(self, pairer: Pairer[Pixels]) -> Iterator[tuple[tuple[Pixels, int], ...]]:
        """For each frame, one picture of both views or one of each, in the order stored."""
        return pairer.merge(*self.eyes) if len(self.eyes) == 2 else zip(self.eyes[0], strict=True)

    def close(self) -> None:
        self._opened.close()


def _start(reader: VideoReader, first: VideoReader) -> float:
    """Files of one recorder share its clock. Any others begin together, whatever their clocks say."""
    offset, length = reader.first_time - first.first_time, (first.frames or 1) / float(first.timing.rate)
    if reader.path == first.path or (reader.format == first.format and abs(offset) < min(SAME_CLOCK, length)):
        if abs(offset) * first.timing.rate > 0.5:
            log.warning("The eyes begin %.3f s apart, and are paired by their timestamps.", abs(offset))
        return first.timing.start
    return first.timing.start + offset


def open_container(path: Path, options: dict[str, str] | None = None) -> av.container.InputContainer:
    # With sortdts an AVI is read by its index, without which the frames after a hole would move up into it.
    options = {"fflags": "+sortdts"} | (options or {})
    # An absolute path cannot be taken for one of FFmpeg's protocols.
    return av.open(str(path.resolve()), container_options=options, metadata_errors="replace")
