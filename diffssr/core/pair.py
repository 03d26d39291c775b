"""Stereo pairs in memory. Pixels are uint8: RGB, or one channel of grey."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.errors import DiffssrError

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]
MAX_PIXELS = 130_000_000  # of one picture, in a file or in a bag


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


class StereoPair:
    """Two views of one size. `left` and `right` are uint8 [H, W, 3] in RGB order.

    A grey pair is held as one channel, and is expanded only when `left` or `right` is read. `views` expands nothing.

    Args:
        left: A uint8 array: [H, W, 3] RGB, or grey as [H, W] or [H, W, 1].
        right: The same for the right eye.
    """

    size: Size
    channels: int  # 1 or 3

    def __init__(self, left: Pixels, right: Pixels) -> None:
        left, right = _checked(left, "left"), _checked(right, "right")
        self.size = Size(left.shape[1], left.shape[0])
        if left.shape[:2] != right.shape[:2]:
            raise DiffssrError(
                f"The left view is {self.size} and the right is {right.shape[1]}x{right.shape[0]}. "
                "Give two views of one size, from the same pair."
            )
        self.channels = 1 if left.ndim == right.ndim == 2 else 3
        self._views = (left, right) if self.channels == 1 else (_rgb(left), _rgb(right))

    @classmethod
    def of(cls, pair: PairLike) -> StereoPair:
        """From a StereoPair, or from `(left, right)`."""
        if isinstance(pair, StereoPair):
            return pair
        try:
            left, right = pair
        except (TypeError, ValueError):
            raise DiffssrError(f"A {type(pair).__name__} is not two views. Give (left, right).") from None
        return cls(left, right)

    @property
    def left(self) -> Pixels:
        return self._expanded()[0]

    @property
    def right(self) -> Pixels:
        return self._expanded()[1]

    @property
    def views(self) -> tuple[Pixels, Pixels]:
        """Left and right, each [H, W] if `channels` is 1, and otherwise [H, W, 3]."""
        left, right = self._views
        return (_grey(left), _grey(right)) if self.channels == 1 else (left, right)

    def stacked(self) -> Pixels:
        """RGB [2, H, W, 3], left first. `StereoPair(*stacked)` goes back."""
        return np.stack([_rgb(view) for view in self._views])

    def map(self, change: Callable[[Pixels], Any]) -> StereoPair:
        """The pair with `change` applied to each of `views`."""
        return StereoPair(*map(change, self.views))

    def crop(self, x: int, y: int, width: int, height: int) -> StereoPair:
        return self.map(lambda view: view[y : y + height, x : x + width])

    def is_grey(self) -> bool:
        """Whether it has one channel, or three equal ones."""
        if self.channels == 1:
            return True
        # A sparse look comes first, since it settles nearly every colour picture.
        views = (self.left[::16, ::16], self.left, self.right)
        return not any(cv2.norm(view, _rgb(_grey(view)), cv2.NORM_INF) for view in views)

    def greyed(self) -> StereoPair:
        """The pair's luma, as one channel."""
        return self if self.channels == 1 else self.map(_grey)

    def _expanded(self) -> tuple[Pixels, Pixels]:
        # The expansion replaces the grey arrays, so that what a caller draws on `left` is not lost.
        left, right = self._views
        self._views = _rgb(left), _rgb(right)
        return self._views


PairLike = StereoPair | tuple[Pixels, Pixels]


def _grey(view: Pixels) -> Pixels:
    return view if view.ndim == 2 else np.asarray(cv2.cvtColor(view, cv2.COLOR_RGB2GRAY), np.uint8)


def _rgb(view: Pixels) -> Pixels:
    return view if view.ndim == 3 else np.asarray(cv2.cvtColor(view, cv2.COLOR_GRAY2RGB), np.uint8)


def _checked(view: object, eye: str) -> Pixels:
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
        return view.reshape(view.shape[:2])
    else:
        remedy = "Give uint8 [height, width, 3] RGB, with the channels last and no alpha, or [height, width] grey."
    raise DiffssrError(f"The {eye} view is {view.dtype} {list(view.shape)}. {remedy}")


def fill(pair: StereoPair, size: Size) -> StereoPair:
    """Repeat a pair out to `size`. A repeat keeps the disparities, which a mirror would not."""
    rows, columns = np.arange(size.height) % pair.size.height, np.arange(size.width) % pair.size.width
    return pair.map(lambda view: view[rows][:, columns])


def to_float(views: Pixels) -> Floats:
    """uint8 [N, H, W, 3] to float32 [N, 3, H, W] in [0, 1]."""
    return np.ascontiguousarray(views.transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def to_pixels(views: NDArray[Any]) -> Pixels:
    """Float [N, 3, H, W] to uint8 [N, H, W, 3]. Clipping comes first, or highlights would wrap to black."""
    return np.ascontiguousarray(np.rint(views.clip(0, 1) * 255).transpose(0, 2, 3, 1), np.uint8)
