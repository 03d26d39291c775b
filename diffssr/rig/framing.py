"""What is done to the pixels of raw views of one size: rectify, crop, then resize."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.rig.geometry import Rig

MAX_SIDE, MAX_PIXELS = 16384, 2**26  # of a resized view


class Roi(NamedTuple):
    """A part of the rectified views, in their pixels."""

    x: int
    y: int
    width: int
    height: int

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @classmethod
    def of(cls, roi: str | Sequence[int]) -> Roi:
        text = roi if isinstance(roi, str) else ",".join(map(str, np.ravel(roi)))
        match = re.fullmatch(",".join([r"\s*(\d{1,9})\s*"] * 4), text)
        if not match or 0 in (found := cls(*map(int, match.groups())))[2:]:
            raise DiffssrError(f"{roi!r} is not a region. Give X,Y,W,H in whole pixels, such as 216,120,320,240.")
        return found


def resized_to(resize: str | tuple[int, int]) -> Size:
    size = Size.of(resize)
    if max(size) > MAX_SIDE or size.width * size.height > MAX_PIXELS:
        raise DiffssrError(
            f"Cannot resize to {size}: the limit is {MAX_SIDE} a side and {MAX_PIXELS // 10**6} megapixels. "
            "Give one view's size before upscaling, such as 640x360."
        )
    return size


class Framing:
    """The `size` that views of size `raw` get, and with a rig their `framed` geometry."""

    def __init__(self, raw: Size, rig: Rig | None, roi: Roi | None, resize: Size | None) -> None:
        size = rig.size if rig else raw
        if roi:
            if roi.x + roi.width > size.width or roi.y + roi.height > size.height:
                raise DiffssrError(f"The region {roi} reaches outside the {size} views. Give an X,Y,W,H inside them.")
            rig, size = rig and rig.cropped(*roi), Size(roi.width, roi.height)
        self.raw, self.size = raw, resize or size
        self.framed = rig and rig.scaled(self.size)
        self._roi, self._cropped = roi, rig
        self._maps: list[tuple[Any, Any]] = []  # made on first use

    def apply(self, pair: StereoPair, interpolation: int) -> StereoPair:
        if (rig := self._cropped) and rig.warps:
            self._maps = self._maps or [camera.maps(rig.size) for camera in rig.cameras]
            views = zip((pair.left, pair.right), self._maps, strict=True)
            pair = StereoPair(*(_remapped(view, maps, interpolation) for view, maps in views))
        elif self._roi:
            pair = pair.crop(*self._roi)
        if pair.size == self.size:
            return pair
        resized = (cv2.resize(view, self.size, interpolation=cv2.INTER_AREA) for view in (pair.left, pair.right))
        return StereoPair(*(np.asarray(view, np.uint8) for view in resized))


def _remapped(view: Pixels, maps: tuple[Any, Any], interpolation: int) -> Pixels:
    # OpenCV remaps four channels up to twice as fast as three, conversions included.
    wide = cv2.remap(cv2.cvtColor(view, cv2.COLOR_RGB2RGBA), *maps, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.cvtColor(wide, cv2.COLOR_RGBA2RGB), np.uint8)
