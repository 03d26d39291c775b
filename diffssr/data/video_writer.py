"""Writing H.264 video that keeps the faint texture which stereo matching needs."""

from __future__ import annotations

from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels
from diffssr.data import video_tags as tags
from diffssr.data.audio import AudioCopy
from diffssr.data.video import VIDEO_SUFFIXES, Timing, open_container

# The quantiser is constant, because x264's CRF takes bits from whatever moves, where only a person would not miss them.
# `python -m tests.benchmarks.video_quality` measures what each value keeps.
DEFAULT_QP, MAX_QP = 6, 51
# Fragments are complete as they are written, so a recording outlives a crash or a full disk.
CRASH_SAFE = {
    "movflags": "frag_every_frame+empty_moov+default_base_moof",
    "flush_packets": "1",
    "cluster_time_limit": "200",
}


class VideoWriter:
    """Encodes with libx264, since an Orin Nano has no hardware encoder. `audio` names a file whose audio is copied."""

    def __init__(
        self, path: Path, timing: Timing, *, live: bool = False, audio: Path | None = None, qp: int = DEFAULT_QP
    ) -> None:
        kind = container_format(path)
        self._container = av.open(str(path.resolve()), "w", kind, container_options=CRASH_SAFE if live else {})
        self._timing, self._last = timing, -1
        self._stream = self._container.add_stream("libx264", rate=timing.rate)
        # Slower presets smooth faint texture away. CABAC changes no pixel, and trades time for a smaller file.
        speed = {"preset": "ultrafast"} | ({"tune": "zerolatency"} if live else {"coder": "cabac"})
        # With B-frames, MP4 gets the length of uneven footage wrong.
        self._stream.options = {"qp": str(qp), "bf": "0", **speed}
        # One tag only: FFmpeg 9 cannot convert a file that has both.
        if timing.stereo and kind == "matroska":
            self._stream.metadata["stereo_mode"] = "top_bottom" if timing.stereo.top_bottom else "left_right"
        elif timing.stereo:
            self._stream.options["x264-params"] = f"frame-packing={4 if timing.stereo.top_bottom else 3}"
        codec = self._stream.codec_context
        self._stream.time_base = codec.time_base = timing.tick
        codec.color_range = ColorRange.JPEG  # all 256 levels: television's 220 would round faint texture away
        codec.color_primaries, codec.color_trc = timing.primaries, timing.transfer
        if timing.pixel_aspect:
            codec.sample_aspect_ratio = timing.pixel_aspect
        self._audio = AudioCopy(open_container(audio), audio, self._container, timing.start) if audio else None

    def comment(self, text: str) -> None:
        """Tag the file, before its first frame."""
        self._container.metadata["comment"] = text

    def write(self, image: Pixels, time: float) -> None:
        self.encode(self.convert(image), time)

    def convert(self, image: Pixels) -> av.VideoFrame:
        """An RGB or grey picture in the encoder's format. Any thread may call this, while another encodes."""
        height, width = image.shape[:2]
        frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image), "gray" if image.ndim == 2 else "rgb24")
        frame.colorspace = self._timing.matrix
        planes = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        return frame.reformat(format=planes, src_color_range=ColorRange.JPEG, dst_color_range=ColorRange.JPEG)

    def encode(self, frame: av.VideoFrame, time: float) -> None:
        """Add a frame from `convert`, at `time` seconds."""
        stream, timing = self._stream, self._timing
        if self._last < 0:
            stream.width, stream.height = frame.width, frame.height
            stream.pix_fmt = frame.format.name
            untagged = timing.untagged_hd and tags.is_hd(stream.width, stream.height)
            stream.codec_context.colorspace = tags.UNSPECIFIED if untagged else timing.matrix
        if (frame.width, frame.height) != (stream.width, stream.height):
            raise DiffssrError("The frames change size, which one video cannot hold. Write to a folder.")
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


def container_format(path: Path) -> str:
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        raise DiffssrError(f"Cannot write video as {path.name}. End its name in {', '.join(VIDEO_SUFFIXES)}.")
    return VIDEO_SUFFIXES[path.suffix.lower()]
