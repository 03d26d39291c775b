"""Stereo pairs in memory. Pixels are uint8 RGB everywhere."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.errors import DiffssrError

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]


class Size(NamedTuple):
    """One view's width and height in pixels."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @classmethod
    def of(cls, size: str | tuple[int, int]) -> Size:
        """From `"640x360"` or `(640, 360)`."""
        text = size if isinstance(size, str) else "x".join(map(str, size))
        match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)
        if not match or 0 in (found := cls(int(match[1]), int(match[2]))):
            raise DiffssrError(f"{size!r} is not a size. Give one view's width and height, such as 640x360.")
        return found


@dataclass(frozen=True, eq=False)
class StereoPair:
    """Two views of one size, each held as uint8 [H, W, 3] in RGB order.

    Args:
        left: A uint8 array: [H, W, 3] RGB, or grey as [H, W] or [H, W, 1], which gets three equal channels.
        right: The same for the right eye.
    """

    left: Pixels
    right: Pixels

    def __post_init__(self) -> None:
        for eye in ("left", "right"):
            object.__setattr__(self, eye, _rgb(getattr(self, eye), eye))
        if self.left.shape != self.right.shape:
            raise DiffssrError(
                f"The left view is {self.size} and the right is {self.right.shape[1]}x{self.right.shape[0]}. "
                "Give two views of one size, from the same pair."
            )

    @property
    def size(self) -> Size:
        return Size(self.left.shape[1], self.left.shape[0])

    def stacked(self) -> Pixels:
        """[2, H, W, 3], left first. `StereoPair(*stacked)` goes back."""
        return np.stack([self.left, self.right])

    def is_grey(self) -> bool:
        # A sparse look first, which settles nearly every colour picture.
        views = (self.left[::16, ::16], self.left, self.right)
        return not any(cv2.norm(view, _greyed(view), cv2.NORM_INF) for view in views)

    def greyed(self) -> StereoPair:
        return StereoPair(_greyed(self.left), _greyed(self.right))

    def crop(self, x: int, y: int, width: int, height: int) -> StereoPair:
        return StereoPair(self.left[y : y + height, x : x + width], self.right[y : y + height, x : x + width])


def _greyed(view: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB), np.uint8)


def _rgb(view: object, eye: str) -> Pixels:
    if not isinstance(view, np.ndarray):
        found = "None, as from a read that failed" if view is None else f"a {type(view).__name__}"
        raise DiffssrError(f"The {eye} view is {found}. Give a numpy array of uint8 [height, width, 3] RGB.")
    if view.dtype != np.uint8:
        remedy = "Scale it to 0 to 255, and convert it to uint8."
    elif not view.size:
        remedy = "Give at least one pixel."
    elif view.shape[2:] == (3,):
        return view
    elif view.ndim >= 2 and view.shape[2:] in ((), (1,)):
        return np.asarray(cv2.cvtColor(view, cv2.COLOR_GRAY2RGB), np.uint8)
    else:
        remedy = "Give uint8 [height, width, 3] RGB, with the channels last and no alpha, or [height, width] grey."
    raise DiffssrError(f"The {eye} view is {view.dtype} {list(view.shape)}. {remedy}")


def fill(pair: StereoPair, size: Size) -> StereoPair:
    """Repeat a pair out to `size`. A repeat keeps the disparities, which a mirror would not."""
    rows, columns = np.arange(size.height) % pair.size.height, np.arange(size.width) % pair.size.width
    return StereoPair(*pair.stacked()[:, rows][:, :, columns])


def to_float(views: Pixels) -> Floats:
    """uint8 [N, H, W, 3] to float32 [N, 3, H, W] in [0, 1]."""
    return np.ascontiguousarray(views.transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def to_pixels(views: NDArray[Any]) -> Pixels:
    """Float [N, 3, H, W] to uint8 [N, H, W, 3]. Clipping comes first, or highlights would wrap to black."""
    return np.ascontiguousarray(np.rint(views.clip(0, 1) * 255).transpose(0, 2, 3, 1), np.uint8)
