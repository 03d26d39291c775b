"""What a video says about its own pictures: colour, orientation and stereo layout."""

from __future__ import annotations

import logging
import mmap
import struct
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange

from diffssr.core.depth import Samples
from diffssr.core.errors import DiffssrError
from diffssr.data.layout import Layout

log = logging.getLogger(__name__)

# The colour matrices of H.273 that libswscale converts. Any other is taken for BT.601.
BT709, UNSPECIFIED, FCC, BT601, SMPTE240, BT2020 = 1, 2, 4, 6, 7, 9
MATRICES = (BT709, FCC, SMPTE240, BT2020)
SD_HEIGHT, HD_WIDTH = 576, 1280
# libswscale's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND: its default path darkens by a level and blocks the chroma.
EXACT = 0x2 | 0x2000 | 0x40000
# By FFmpeg's AVStereo3DType.
FLAT, SIDE_BY_SIDE, TOP_BOTTOM, QUINCUNX = 0, 1, 2, 5
WOVEN = {3: "alternate frames", 4: "a checkerboard", 6: "alternate rows", 7: "alternate columns"}
ST3D = b"\0\0\0\x0dst3d\0\0\0\0"  # the box up to its mode
ST3D_MODES = {b"\1": Layout(top_bottom=True), b"\2": Layout(), b"\4": Layout(swap=True)}


def is_hd(width: int, height: int) -> bool:
    """Whether players take an untagged picture of this size for BT.709."""
    return width >= HD_WIDTH or height > SD_HEIGHT


def colour_matrix(frame: av.VideoFrame, codec: av.VideoCodecContext, container_tag: int) -> int:
    """The frame's tag, or else the container's, or else a guess."""
    tag = container_tag if frame.colorspace == UNSPECIFIED else frame.colorspace
    if tag == UNSPECIFIED:
        # Two SD views side by side are still SD. OpenCV's recordings, in MPEG-4 part 2, are BT.601 at any size.
        return BT709 if frame.height > SD_HEIGHT and codec.name != "mpeg4" else BT601
    return tag if tag in MATRICES else BT601


def frame_pixels(frame: av.VideoFrame, matrix: int | None = None) -> Samples:
    """RGB as a player shows it, or one channel if it is grey.

    Without `matrix`, an untagged frame is BT.601, as cameras send it. 16 bits of grey or RGB stay 16, since a sensor
    may fill only some of them.
    """
    frame.colorspace = matrix or (frame.colorspace if frame.colorspace in MATRICES else BT601)
    is_grey = frame.format.name.startswith("gray")
    if frame_bits(frame) == 16 and (is_grey or frame.format.is_rgb):
        image = frame.reformat(format="gray16le" if is_grey else "rgb48le").to_ndarray()
    elif frame.format.name == "gray" and frame.color_range != ColorRange.MPEG:
        image = frame.to_ndarray()
    else:
        image = frame.reformat(format="rgb24", src_color_range=frame.color_range, interpolation=EXACT).to_ndarray()
        image = image[..., 0] if is_grey else image
    # A display matrix that mirrors is a turn of the picture upside down.
    a, b, _, c, d = _side_data(frame, "DISPLAYMATRIX", 5) or (1, 0, 0, 0, 1)
    return np.rot90(image[::-1] if a * d < b * c else image, quarter_turns(frame))


def frame_bits(frame: av.VideoFrame) -> int:
    return max(part.bits for part in frame.format.components)


def quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90)


def stated_layout(frame: av.VideoFrame, stereo_mode: str, path: Path) -> Layout | None:
    """By Matroska's StereoMode, MP4's st3d box or a frame-packing SEI, which FFmpeg all reads into one form."""
    kind, flags = _side_data(frame, "STEREO3D", 2) or (FLAT, 0)
    if stereo_mode.startswith("anaglyph"):
        raise DiffssrError(f"{path} is an anaglyph, whose views cannot be parted. Give a side-by-side video.")
    if kind in WOVEN:
        raise DiffssrError(
            f"{path} holds its views as {WOVEN[kind]}, which is not read. Put them side by side with FFmpeg's stereo3d."
        )
    if kind in (SIDE_BY_SIDE, QUINCUNX, TOP_BOTTOM):
        return Layout(top_bottom=kind == TOP_BOTTOM, swap=bool(flags & 1))
    if kind == FLAT:
        return None
    if (layout := _st3d(path)) is None:
        log.warning("%s is tagged as stereo, but not as two halves. If it is MV-HEVC, give a video of each eye.", path)
    return layout


def _st3d(path: Path) -> Layout | None:
    """FFmpeg writes a vexu box after this one, and on reading lets that blank out what this one says."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        place = data.rfind(ST3D)
        return ST3D_MODES.get(data[place + len(ST3D) : place + len(ST3D) + 1]) if place >= 0 else None


def _side_data(frame: av.VideoFrame, name: str, count: int) -> tuple[int, ...] | None:
    # Not `frame.side_data`, whose reference cycle would hold each frame until a collection.
    with suppress(ValueError):  # PyAV 17 raises it at any kind of side data that it has no name for
        if data := SideDataContainer(frame).get(name):  # type: ignore[call-arg]
            return struct.unpack_from(f"{count}i", bytes(data))
    return None
