"""Feeds an output pipeline its pictures, each with its time of capture.

OpenCV's writer would hide a failure such as a full disk, so the pipeline is a process that reads standard input.
Bare pixels carry no time, so they go as a minimal Matroska stream. FFmpeg's muxer would hold each picture back until
the next, and GStreamer refuses a block over 15 MB, so that is written here.
"""

from __future__ import annotations

import re
import subprocess
from concurrent import futures
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels
from diffssr.data.video_tags import BT601, BT709, SD_HEIGHT
from diffssr.live.frame import SECOND, PlayClock
from diffssr.live.gstreamer import Launch

# The queue lets pictures wait for a sink that keeps to their times, so that we need not.
READER = (
    "fdsrc blocksize=1048576 ! matroskademux ! rawvideoparse use-sink-caps=true ! "
    "queue max-size-buffers=0 max-size-bytes=0 max-size-time=200000000 ! videoconvert"
)
I420_CAPS = r"\s*video/x-raw,\s*format\s*=\s*(\(string\))?I420\s*!"
BLOCK_BYTES = 14 * 10**6
PIPE_BYTES = 2**20  # the most that Linux grants by default. With the usual 64 kB, a picture takes 150 reads
INTERRUPTED_SECONDS = 2  # that a picture may still take after Ctrl-C
# Matroska's element IDs.
EBML, DOC_TYPE, SEGMENT, VOID, INFO, TIMESTAMP_SCALE = 0x1A45DFA3, 0x4282, 0x18538067, 0xEC, 0x1549A966, 0x2AD7B1
TRACKS, TRACK, NUMBER, UID, TYPE, CODEC, DEFAULT_DURATION = 0x1654AE6B, 0xAE, 0xD7, 0x73C5, 0x83, 0x86, 0x23E383
VIDEO, WIDTH, HEIGHT, FOURCC, CLUSTER, TIMESTAMP, BLOCK = 0xE0, 0xB0, 0xBA, 0x2EB524, 0x1F43B675, 0xE7, 0xA3
UNKNOWN_LENGTH, KEYFRAME_OF_TRACK_1 = 2**56 - 1, b"\x81\0\0\x80"


class Feed:
    """Use it in a `with` block. A pipeline that takes nothing for `timeout` seconds is an error."""

    def __init__(self, pipeline: str, rate: Fraction, timeout: float) -> None:
        self._name, self._rate, self._timeout = pipeline, rate, timeout
        rest = re.sub(r"^\s*appsrc[^!]*!", "", pipeline)
        self._wants_i420 = bool(re.match(I420_CAPS, rest))
        self._launch = Launch(f"{READER} ! {rest}", "--quiet", stdin=subprocess.PIPE, pipesize=PIPE_BYTES)
        # A write to a pipe cannot time out, so a thread does it.
        self._thread = futures.ThreadPoolExecutor(1)
        self._pending = self._thread.submit(self._push, _preamble())
        self._shape: tuple[int, ...] = ()
        self._clock = PlayClock(rate)

    def __enter__(self) -> Feed:
        try:
            # Once it is reading, the first picture is a fresh one, and its start-up does not delay all the others.
            self._await(max(self._timeout, 10))
        except BaseException:
            self._end(0)
            raise
        return self

    def write(self, image: Pixels, ns: int) -> None:
        fourcc, pixels = _packed(image, i420=self._wants_i420)
        header = b""
        if not self._shape:
            self._shape = image.shape
            header = _tracks(image, fourcc, self._rate)
        if image.shape[2:] != self._shape[2:]:
            raise DiffssrError("The frames change between grey and colour, which one pipeline cannot take.")
        if image.shape != self._shape:
            raise DiffssrError("The frames change size, which one pipeline cannot take. Give --resize.")
        self._pending = self._thread.submit(self._push, header, *_cluster(pixels, self._clock.time_ns(ns)))
        self._await(self._timeout)

    def _push(self, *parts: bytes | memoryview) -> None:
        assert self._launch.process.stdin
        self._launch.process.stdin.writelines(parts)
        self._launch.process.stdin.flush()

    def _await(self, seconds: float) -> None:
        try:
            self._pending.result(seconds)
        except futures.TimeoutError:
            self._end(0)
            raise DiffssrError(
                f"The output {self._name} took no picture for {seconds:g} s, and was stopped. "
                "Try it with gst-launch-1.0, or raise --timeout."
            ) from None
        except OSError:
            self._end(INTERRUPTED_SECONDS)
            raise self._failure() from None

    def _end(self, seconds: float) -> bool:
        """It ends with its input, and so finishes its files. False if it had to be killed."""
        assert self._launch.process.stdin
        with suppress(RuntimeError):  # it has been ended before
            self._thread.submit(self._launch.process.stdin.close)
        try:
            return self._launch.wait(seconds)
        finally:
            self._thread.shutdown()

    def _failure(self) -> DiffssrError:
        cause = next(iter(self._launch.faults()), "it stopped")
        hint = " An Orin Nano has no hardware encoder: use x264enc there." if "nvv4l2" in self._name else ""
        return DiffssrError(f"The output {self._name} failed ({cause}). Try it with gst-launch-1.0.{hint}")

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        seconds = 0.0
        try:
            if self._shape and futures.wait([self._pending], INTERRUPTED_SECONDS).done:
                seconds = INTERRUPTED_SECONDS if failure else self._timeout
        finally:
            ended = self._end(seconds)
        if failure or not self._shape:
            return
        if not ended:
            raise DiffssrError(
                f"The output {self._name} had stalled, and was stopped: what it wrote may be incomplete. "
                "Try it with gst-launch-1.0, or raise --timeout."
            )
        if self._launch.process.returncode:
            raise self._failure()


def _preamble() -> bytes:
    """Padded to more than the pipe holds, so that writing it ends only once the pipeline reads."""
    info = _element(INFO, _element(TIMESTAMP_SCALE, 1))  # in nanoseconds
    header = _element(EBML, _element(DOC_TYPE, b"matroska"))
    return header + _head(SEGMENT, UNKNOWN_LENGTH) + info + _element(VOID, bytes(2 * PIPE_BYTES))


def _packed(image: Pixels, *, i420: bool) -> tuple[bytes, Pixels]:
    """A picture's FourCC, and its rows as GStreamer lays them out, each a multiple of four bytes."""
    height, width = image.shape[:2]
    image = np.ascontiguousarray(image)
    # I420 is half the bytes to send, and FFmpeg converts faster than videoconvert. Other sizes would need padding.
    if i420 and image.ndim == 3 and not (width % 8 or height % 2):
        frame = av.VideoFrame.from_numpy_buffer(image, "rgb24")
        frame.colorspace = BT709 if height > SD_HEIGHT else BT601  # as GStreamer takes an untagged picture
        planes = frame.reformat(format="yuv420p", dst_color_range=ColorRange.MPEG)
        return b"I420", np.asarray(planes.to_ndarray(), np.uint8)
    rows = image.reshape(height, -1)
    if padding := -rows.shape[1] % 4:
        rows = np.pad(rows, ((0, 0), (0, padding)))
    return b"Y800" if image.ndim == 2 else b"RGB\x18", rows


def _tracks(image: Pixels, fourcc: bytes, rate: Fraction) -> bytes:
    video = _element(WIDTH, image.shape[1]) + _element(HEIGHT, len(image)) + _element(FOURCC, fourcc)
    fields = {NUMBER: 1, UID: 1, TYPE: 1, DEFAULT_DURATION: round(SECOND / rate)}
    track = b"".join(map(_element, fields, fields.values())) + _element(CODEC, b"V_UNCOMPRESSED")
    return _element(TRACKS, _element(TRACK, track + _element(VIDEO, video)))


def _cluster(rows: Pixels, ns: int) -> list[bytes | memoryview]:
    data = rows.reshape(-1).data
    parts: list[bytes | memoryview] = [_element(TIMESTAMP, ns)]
    for at in range(0, len(data), BLOCK_BYTES):
        block = data[at : at + BLOCK_BYTES]
        parts += [_head(BLOCK, len(KEYFRAME_OF_TRACK_1) + len(block)) + KEYFRAME_OF_TRACK_1, block]
    return [_head(CLUSTER, sum(map(len, parts))), *parts]


def _element(name: int, value: int | bytes) -> bytes:
    body = value.to_bytes(8, "big") if isinstance(value, int) else value
    return _head(name, len(body)) + body


def _head(name: int, length: int) -> bytes:
    return name.to_bytes((name.bit_length() + 7) // 8, "big") + (2**56 + length).to_bytes(8, "big")
