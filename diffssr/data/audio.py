"""Carrying a video's audio over to its output."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import av

log = logging.getLogger(__name__)

RESTART = 0.5  # seconds: a longer step back is a clock that starts again, as where clips were joined
PRE_ROLL = 0.1  # seconds kept of what an edit list cuts from the start, for the decoder to settle on


class AudioCopy:
    """The tracks of `source`, which it closes, from `start` seconds on its clock. One that does not fit becomes AAC."""

    def __init__(
        self, source: av.container.InputContainer, path: Path, output: av.container.OutputContainer, start: float
    ) -> None:
        self._source, self._output, self._start = source, output, start
        self._path, self._lost = path, 0
        extras = {"subtitles": source.streams.subtitles, "chapters": source.chapters()}
        if dropped := [name for name, found in extras.items() if found]:
            log.warning("The %s of %s are not copied.", " and ".join(dropped), path)
        self._streams: dict[int, av.AudioStream] = {}
        self._encoded: set[int] = set()
        for track in source.streams.audio:
            if track.codec_context and track.layout.nb_channels:
                self._add(track)
            else:
                log.warning("An audio track of %s cannot be read, and is left out.", path)
        self._packets = self._converted() if self._streams else iter(())
        self._next = next(self._packets, None)

    def _add(self, track: av.AudioStream) -> None:
        try:
            # Some muxers refuse a codec only as they write their header.
            with av.open(io.BytesIO(), "w", self._output.format.name) as trial:
                _twin(track, trial)
                trial.start_encoding()
            stream = _twin(track, self._output)
        except (av.FFmpegError, ValueError):
            log.warning("The %s audio of %s does not fit the output, and becomes AAC.", track.name, self._path)
            stream = self._output.add_stream("aac", 48_000, layout=f"{track.layout.nb_channels}c")
            self._encoded.add(track.index)
        stream.metadata.update({key: track.metadata[key] for key in ("language", "title") if key in track.metadata})
        self._streams[track.index] = stream

    def _converted(self) -> Iterator[av.Packet[av.AudioStream]]:
        for packet in self._shifted():
            stream = self._streams[packet.stream_index]
            if packet.stream_index not in self._encoded:
                packet.stream = stream
                yield packet
                continue
            try:
                for frame in packet.decode():
                    yield from stream.encode(frame)
            except (av.FFmpegError, ValueError):
                self._lost += 1
        for index in self._encoded:
            yield from self._streams[index].encode(None)

    def _shifted(self) -> Iterator[av.Packet[av.AudioStream]]:
        """As far as they can be read. A muxer refuses one that steps back in time, as damage makes some do."""
        last: dict[int, int] = {}
        shifts: dict[int, int] = {}
        tracks = [track for track in self._source.streams.audio if track.index in self._streams]
        with suppress(av.FFmpegError, IndexError):
            for packet in self._source.demux(*tracks):
                if packet.dts is None:
                    continue
                index = packet.stream_index
                time = packet.dts + shifts.setdefault(index, -round(self._start / packet.time_base))
                if (back := last.get(index, time - 1) - time) * packet.time_base > RESTART:
                    shifts[index] += back + (packet.duration or 1)
                elif back >= 0 or time * packet.time_base < -PRE_ROLL:
                    continue
                packet.pts = packet.dts = last[index] = packet.dts + shifts[index]
                yield cast("av.Packet[av.AudioStream]", packet)

    def copy_until(self, time: float) -> None:
        while (packet := self._next) is not None and packet.dts * packet.time_base < time:  # type: ignore[operator]
            try:
                self._output.mux(packet)
            except av.FFmpegError as error:
                if isinstance(error, OSError):  # the disk's fault, and not the packet's
                    raise
                self._lost += 1
            self._next = next(self._packets, None)

    def close(self) -> None:
        self._source.close()
        if self._lost:
            log.warning("%d damaged audio packet(s) of %s are left out.", self._lost, self._path)


def _twin(track: av.AudioStream, output: av.container.OutputContainer) -> av.AudioStream:
    stream = output.add_stream_from_template(track)
    if stream.layout.name.endswith(" channels"):  # AVI only counts them, and MP4 wants their places
        stream.layout = av.AudioLayout(f"{stream.layout.nb_channels}c")
    return stream
