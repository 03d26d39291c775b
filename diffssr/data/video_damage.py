"""Reading on through a damaged video, and saying what was lost. FFmpeg itself skips most damage in silence."""

from __future__ import annotations

import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av

log = logging.getLogger(__name__)

REORDER = 16  # a decoder gives a frame at most this many frames late
FRAMING = 256  # more bytes than Matroska puts between two packets
TS_PACKETS = (188, 192, 204)
SHOWN = 5
UNKNOWN = 2**30  # the count in an AVI that FFmpeg wrote to a pipe


def stated_frames(stream: av.VideoStream) -> int:
    """By the container, or 0."""
    return stream.frames if stream.frames < UNKNOWN else 0


def broken_at(path: Path) -> int | None:
    """In a fragmented MP4, which counts no frames: the byte that its boxes lead to, if that is not its end."""
    with path.open("rb") as file:
        end, place, kinds = file.seek(0, os.SEEK_END), 0, set()
        while file.seek(place) + 8 <= end:
            size, kind, large = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            if not kind.isalnum():
                break
            kinds.add(kind)
            place += max({0: end - place, 1: large}.get(size, size), 8)
    return place if b"moof" in kinds and place != end else None


class Salvage:
    """The frames of one track that can be decoded, each with its time in seconds on the file's own clock.

    A gap in time is a loss only near a sign of damage, as footage may be uneven by design.
    """

    def __init__(self, path: Path, stream: av.VideoStream, rate: float, *, broken: int | None) -> None:
        self._path, self._stream, self._step, self._broken = path, stream, 1 / rate, broken
        self._container = cast(av.container.InputContainer, stream.container)
        self._format = self._container.format.name
        self._flaws = 0  # packets and frames that were found bad
        self._near = 0  # for this many frames, a gap is put down to damage
        self._joined_at: float | None = None  # the first packet's time, if it is no key frame
        self._packets, self._read_to, self._reached, self._stopped = 0, 0, 0.0, False

    def __iter__(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Ends with a warning if anything was lost."""
        start, time, count, places, told = 0.0, 0.0, 0, list[str](), 0
        for count, frame in enumerate(self._frames(), 1):
            if count == 1:
                start = time = frame.time or 0.0
                if self._joined_at is not None and (lost := round((start - self._joined_at) / self._step)) > 0:
                    places.append(f"{lost} frame(s) are lost before its first key frame")
                    told = self._flaws
            else:
                last, time = time, frame.time if frame.pts is not None and frame.time > time else time + self._step
                if (lost := round((time - last) / self._step) - 1) > 0 and self._near:
                    places.append(f"{lost} frame(s) are lost at {last + self._step - start:.2f} s")
                    told = self._flaws
            if self._flaws > told and self._near <= 1:
                places.append(f"pictures are flawed before {time - start:.2f} s")
                told = self._flaws
            self._near = max(self._near - 1, 0)
            yield frame, time
        end = time + self._step
        if (lost := self._lost_at_end(end)) or self._stopped or self._broken:
            places.append(f"it is cut short at {end - start:.2f} s" + (f", by about {lost} frame(s)" if lost else ""))
        elif self._flaws > told:
            places.append(f"pictures are flawed before {end - start:.2f} s")
        if places and count:
            listed = "; ".join(places[:SHOWN]) + (f"; and {len(places) - SHOWN} more" if len(places) > SHOWN else "")
            log.warning("%s is damaged: %s. The %d frames that could be read are used.", self._path, listed, count)

    def _frames(self) -> Iterator[av.VideoFrame]:
        for packet in self._track():
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                frames = []
                self._flaw()
            for frame in frames:
                if frame.is_corrupt:
                    self._flaw()
                frame.time_base = self._stream.time_base
                yield frame

    def _track(self) -> Iterator[av.Packet[av.VideoStream] | None]:
        """This track's packets, then None, which empties the decoder. Every track's show how far the file goes."""
        matroska, place = "matroska" in self._format, None
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                if packet.pos not in (None, place):  # laced packets share one
                    if matroska and place and packet.pos > self._read_to + FRAMING:
                        self._near = REORDER
                    if self._broken and packet.pos > self._broken:  # a hole, then, and no cut
                        self._near, self._broken = REORDER, None
                    place = self._read_to = packet.pos
                self._read_to += packet.size
                ticks = (packet.pts or 0) + (packet.duration or 0)
                self._reached = max(self._reached, float(ticks * packet.time_base))
                if packet.stream_index == self._stream.index:
                    if not (self._packets or packet.is_keyframe or packet.pts is None):
                        self._joined_at = float(packet.pts * packet.time_base)
                    self._packets += 1
                    if packet.is_corrupt:
                        self._flaw()
                    yield cast("av.Packet[av.VideoStream]", packet)
        except (av.FFmpegError, IndexError):  # the latter from PyAV, when damage reads as a new track
            self._stopped = True
        yield None

    def _flaw(self) -> None:
        self._flaws, self._near = self._flaws + 1, REORDER

    def _lost_at_end(self, end: float) -> int:
        """The frames that the container promised beyond `end`. One that promises none may still show a cut."""
        stream, size = self._stream, self._path.stat().st_size
        if "matroska" in self._format:  # which counts no frames, but has a length once it is finished
            length = (self._container.duration or 0) / av.time_base
            self._stopped |= not length and size > self._read_to + FRAMING
            return round((length - end) / self._step) if length > max(self._reached, end) + 2 * self._step else 0
        if self._format == "avi":  # which counts ticks, and so the gaps of a varying rate too
            return max(round((float(stated_frames(stream) * (stream.time_base or 0)) - end) / self._step), 0)
        if self._format == "mpegts":
            self._stopped |= all(size % packet for packet in TS_PACKETS)
        return max(stream.frames - self._packets, 0) if end / self._step < stream.frames - 0.5 else 0
