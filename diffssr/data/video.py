"""Video files, through PyAV."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.core.pair import Pixels

VIDEO_SUFFIXES = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
BT709_TAG, UNSPECIFIED_TAG, BT601_TAG = 1, 2, 6
# libswscale's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND: its default path darkens by a level and blocks the chroma.
EXACT = 0x2 | 0x2000 | 0x40000


@dataclass(frozen=True)
class Timing:
    """What an output takes over from its source."""

    rate: Fraction = Fraction(30)
    tick: Fraction = Fraction(1, 90_000)
    bt709: bool = False
    pixel_aspect: Fraction | None = None  # 2 in half-width side-by-side video
    primaries: int = UNSPECIFIED_TAG
    transfer: int = UNSPECIFIED_TAG


def frame_pixels(frame: av.VideoFrame) -> Pixels:
    """Upright RGB. An untagged frame is BT.601, which is what FFmpeg and OpenCV write."""
    matrix = Colorspace.ITU709 if frame.colorspace == BT709_TAG else Colorspace.ITU601
    rgb = frame.reformat(format="rgb24", src_colorspace=matrix, src_color_range=frame.color_range, interpolation=EXACT)
    return np.rot90(np.asarray(rgb.to_ndarray(), np.uint8), round(frame.rotation / 90))


class VideoReader:
    def __init__(self, path: PathLike) -> None:
        self.path = existing_file(path, "a video")
        with self._explained():
            # An absolute path cannot be taken for one of FFmpeg's protocols.
            self._container = av.open(str(self.path.resolve()))
        if not self._container.streams.video:
            self.close()
            raise DiffssrError(f"{path} holds no video. Is it the right file?")
        self._stream = stream = self._container.streams.video[0]
        rate = stream.guessed_rate or stream.average_rate or Timing.rate
        tick, codec = Fraction(stream.time_base or Timing.tick), stream.codec_context
        look = codec.colorspace == BT709_TAG, stream.sample_aspect_ratio, codec.color_primaries, codec.color_trc
        self.timing = Timing(Fraction(rate), tick, *look)

    @property
    def frames(self) -> int | None:
        """For a progress bar: the container's count, or an estimate from its length."""
        return self._stream.frames or round((self._container.duration or 0) / av.time_base * self.timing.rate) or None

    def __iter__(self) -> Iterator[tuple[Pixels, float]]:
        """Each frame in RGB, with its time in seconds."""
        step, time, packets, end = 1 / float(self.timing.rate), None, 0, 0.0
        with self._explained():
            for packet in self._container.demux(self._stream):
                packets += packet.size > 0
                end = max(end, float(((packet.pts or 0) + (packet.duration or 0)) * self.timing.tick))
                for frame in packet.decode():
                    assert isinstance(frame, av.VideoFrame)
                    ordered = frame.pts is not None and (time is None or frame.time > time)
                    time = frame.time if ordered else 0.0 if time is None else time + step
                    yield frame_pixels(frame), time
        if time is None or self._is_cut(packets, max(time + step, end)):
            raise DiffssrError(f"{self.path} is cut short: it ends after {packets} frames. Copy it again.")

    def _is_cut(self, packets: int, end: float) -> bool:
        if "matroska" in self._container.format.name:  # which counts no frames, but times each stream
            hours, minutes, seconds = map(float, self._stream.metadata.get("DURATION", "0:0:0").split(":"))
            return hours * 3600 + minutes * 60 + seconds > end + 2 / self.timing.rate
        if self._container.format.name == "avi":  # which counts ticks, and so the gaps of a varying rate too
            return self._stream.frames * self.timing.tick > end + 0.5 / self.timing.rate
        return packets < self._stream.frames and end * self.timing.rate < self._stream.frames - 0.5

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise DiffssrError(
                f"{self.path} is cut short or is not a video ({error.strerror}). Copy it again."
            ) from error

    def close(self) -> None:
        self._container.close()


class VideoWriter:
    """H.264 by libx264, since an Orin Nano has no hardware encoder. `audio` names a file whose audio is copied."""

    def __init__(self, path: Path, timing: Timing, *, live: bool = False, audio: Path | None = None) -> None:
        # Fragments are complete as they are written, so a recording outlives a crash or a full disk.
        crash_safe = {"movflags": "frag_every_frame+empty_moov+default_base_moof", "flush_packets": "1"}
        options = crash_safe | {"cluster_time_limit": "200"} if live else {}
        self._container = av.open(str(path.resolve()), "w", container_format(path), container_options=options)
        self._timing, self._last = timing, -1
        self._stream = self._container.add_stream("libx264", rate=timing.rate)
        # With B-frames, MP4 gets the length of uneven footage wrong.
        self._stream.options = {"crf": "16", "bf": "0"} | (
            {"preset": "ultrafast", "tune": "zerolatency"} if live else {}
        )
        codec = self._stream.codec_context
        self._stream.time_base = codec.time_base = timing.tick
        codec.colorspace, codec.color_range = BT709_TAG if timing.bt709 else BT601_TAG, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = timing.primaries, timing.transfer
        if timing.pixel_aspect:
            codec.sample_aspect_ratio = timing.pixel_aspect
        self._audio = _Audio(audio, self._container) if audio else None

    def write(self, image: Pixels, time: float) -> None:
        stream, timing = self._stream, self._timing
        if self._last < 0:
            stream.height, stream.width = image.shape[:2]
            stream.pix_fmt = "yuv444p" if stream.height % 2 or stream.width % 2 else "yuv420p"
        if image.shape[:2] != (stream.height, stream.width):
            raise DiffssrError("The frames change size, which one video cannot hold. Give --resize, or write images.")
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24").reformat(
            format=stream.pix_fmt,
            dst_colorspace=Colorspace.ITU709 if timing.bt709 else Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts = self._last = max(round(time / timing.tick), self._last + 1)
        frame.time_base = timing.tick
        self._mux(frame)
        if self._audio:
            self._audio.copy_until(time + 1 / float(timing.rate))

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = max(round(1 / self._timing.rate / self._timing.tick), 1)  # or the last frame has none
            self._container.mux(packet)

    def close(self) -> None:
        try:
            if self._last >= 0:
                self._mux(None)
                if self._audio:
                    self._audio.copy_until(float("inf"))
        finally:
            if self._audio:
                self._audio.close()
            self._container.close()


class _Audio:
    def __init__(self, path: Path, output: av.container.OutputContainer) -> None:
        self._source, self._output = av.open(str(path.resolve())), output
        tracks = self._source.streams.audio
        try:
            self._streams = {track.index: output.add_stream_from_template(track) for track in tracks}
        except ValueError as error:
            raise DiffssrError(f"The audio of {path} does not fit the output ({error}). Write a .mkv.") from error
        for stream in self._streams.values():
            if stream.layout.name.endswith(" channels"):  # AVI only counts them, and MP4 wants their places
                stream.layout = av.AudioLayout(f"{stream.layout.nb_channels}c")
        self._packets = (p for p in self._source.demux(*tracks) if p.dts is not None) if tracks else iter(())
        self._next = next(self._packets, None)

    def copy_until(self, time: float) -> None:
        while (packet := self._next) is not None and packet.dts * packet.time_base < time:  # type: ignore[operator]
            packet.stream = self._streams[packet.stream_index]
            self._output.mux(packet)
            self._next = next(self._packets, None)

    def close(self) -> None:
        self._source.close()


def container_format(path: Path) -> str:
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        raise DiffssrError(f"Cannot write video as {path.name}. End its name in {', '.join(VIDEO_SUFFIXES)}.")
    return VIDEO_SUFFIXES[path.suffix.lower()]
