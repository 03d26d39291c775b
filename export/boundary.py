"""The two ends of a graph. Inside, images are [2, H, W, 3]."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from diffssr.export import layouts
from diffssr.export.graph import Graph, Value


def read(g: Graph, source: Value, dtype: DTypeLike, mean: ArrayLike = 0, gain: float = 1) -> Value:
    """(image - mean) * gain in `dtype`, where the image runs from 0 to 1."""
    if source.dtype != np.uint8:
        return g.cast(g.mul(g.add(layouts.channels_last(g, source), -np.asarray(mean)), gain), dtype)
    # FP16 holds every level exactly.
    return g.mul(g.add(g.cast(source, dtype), -255 * np.asarray(mean)), gain / 255)


def write(g: Graph, image: Value, like: Value) -> Value:
    """A float32 image in the input's form."""
    if like.dtype != np.uint8:
        return layouts.channels_first(g, image)
    # TensorRT's cast truncates, and is undefined out of range.
    levels = g.op("Clip", g.mul(image, 255), g.constant(0, image.dtype), g.constant(255, image.dtype))
    return g.cast(g.op("Round", levels), np.uint8)
