"""The region and the size that a user asks for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size

SizeLike = str | tuple[int, int]
RoiLike = str | tuple[int, int, int, int]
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
