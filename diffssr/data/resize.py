"""MATLAB's antialiased bicubic resize, by which the stereo benchmarks are defined."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.pair import Pixels, Size, StereoPair

HALF_UP = 2**-12  # OpenCV rounds halves to even. This lifts them, and is too small to move any other sum


def _cubic(d: NDArray[np.float64]) -> NDArray[np.float64]:
    """The weight of a pixel at the distance `d`."""
    return np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2) * (d < 2)


@lru_cache(maxsize=64)
def _taps(old: int, new: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Source positions and their weights, both [taps, new]."""
    stretch = max(old / new, 1)  # a shrink widens the kernel, which is the antialiasing
    centre = (np.arange(new) + 0.5) * old / new - 0.5
    index = np.floor(centre - 2 * stretch).astype(np.int64) + 1 + np.arange(math.ceil(4 * stretch))[:, None]
    weight = _cubic(np.abs(centre - index) / stretch)
    index %= 2 * old
    return np.minimum(index, 2 * old - 1 - index), weight / weight.sum(axis=0)


def _resize_axis(images: Pixels, axis: int, length: int) -> Pixels:
    rows = np.ascontiguousarray(np.moveaxis(images, axis, 0))
    total: Any = 0.5  # halves round up
    for index, weight in zip(*_taps(len(rows), length), strict=True):
        total += rows[index].reshape(length, -1) * weight[:, None]
    return np.moveaxis(total.clip(0, 255).astype(np.uint8).reshape(length, *rows.shape[1:]), 0, axis)


def resize(images: Pixels, size: Size) -> Pixels:
    """uint8 [..., H, W, C] to `size`: height first, rounded to uint8 after each pass."""
    return np.ascontiguousarray(_resize_axis(_resize_axis(images, -3, size.height), -2, size.width))


def enlarge(view: Pixels, scale: int) -> Pixels:
    """The pixels of `resize` for one view and a scale of 2 or 4, many times faster.

    Every `scale`-th row or column of the result is one small filter of the source, which is exact in float32.
    """
    height, width, *channels = view.shape
    phases = (np.arange(scale) + 0.5) / scale - 0.5
    kernels = _cubic(np.abs(phases[:, None] - np.arange(-2, 3))).astype(np.float32)

    def filtered(source: Pixels, kernel: Any, into: Any = None) -> Any:
        return cv2.filter2D(source, -1, kernel, into, delta=HALF_UP, borderType=cv2.BORDER_REFLECT)

    tall = np.empty((height * scale, width, *channels), np.uint8)
    for phase, kernel in enumerate(kernels):
        filtered(view, kernel[:, None], tall[phase::scale])
    wide = cv2.merge([filtered(tall, kernel[None]) for kernel in kernels])
    return np.asarray(wide, np.uint8).reshape(height * scale, width * scale, *channels)


def resize_pair(pair: StereoPair, size: Size) -> StereoPair:
    return StereoPair(resize(pair.left, size), resize(pair.right, size))


def shrink(hr: StereoPair, scale: int) -> StereoPair:
    """The protocol's low-resolution pair. The truth's sides are multiples of `scale`."""
    return resize_pair(hr, Size(hr.size.width // scale, hr.size.height // scale))
