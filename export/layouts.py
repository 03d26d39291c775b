"""Between images [N, H, W, C] and the token-major order that the fused attention kernel reads."""

from __future__ import annotations

import numpy as np

from diffssr.export.graph import MAX_ELEMENTS, Graph, Value
from diffssr.model import windows


def pad(g: Graph, x: Value, multiple: int) -> Value:
    """Of an NCHW image."""
    for axis in (2, 3):
        x = g.take(x, axis, windows.padding_index(x.shape[axis], multiple))
    return x


def roll(g: Graph, x: Value, shift: int, *axes: int) -> Value:
    for axis in axes:
        x = g.take(x, axis, np.roll(np.arange(x.shape[axis]), shift))
    return x


def with_turned(g: Graph, x: Value) -> Value:
    """Follow each image by itself, turned by half a turn: its pixels in reverse order."""
    n, h, w, c = x.shape
    pixels = g.reshape(x, n, -1, c)
    return g.reshape(g.concat([pixels, g.reverse(pixels, 1)], 1), 2 * n, h, w, c)


def other_pass(g: Graph, x: Value) -> Value:
    """Swap each image with its turned copy, and turn both, so that they lie over each other."""
    return g.reshape(g.reverse(g.reshape(x, x.shape[0] // 2, -1, x.shape[-1]), 1), *x.shape)


def sum_passes(g: Graph, x: Value, width: int) -> Value:
    """Undo `with_turned`, and add. Runs of `width` channels are sub-pixels, which turn too."""
    n, h, w, c = x.shape
    pixels, half = g.reshape(x, n // 2, -1, width), h * w * c // width
    upright, turned = g.slice(pixels, 1, 0, half), g.slice(pixels, 1, half, 2 * half)
    return g.reshape(g.add(upright, g.reverse(turned, 1)), n // 2, h, w, c)


def to_windows(g: Graph, x: Value, window: int, patch: int = 1) -> Value:
    """To [token, window, patch^2 * C]."""
    n, h, w, c = x.shape
    side = window // patch
    grid = g.reshape(x, n * h // window, side, patch, w // window, side, patch * c)
    return g.reshape(g.transpose(grid, 1, 4, 0, 3, 2, 5), side**2, -1, patch**2 * c)


def from_windows(g: Graph, tokens: Value, shape: tuple[int, ...], window: int, patch: int = 1) -> Value:
    n, h, w, c = shape
    side = window // patch
    grid = g.reshape(tokens, side, side, n * h // window, w // window, patch, patch * c)
    return g.reshape(g.transpose(grid, 2, 0, 4, 3, 1, 5), *shape)


def strip_bands(g: Graph, height: int, width: int, strip: int, images: int = 2) -> list[tuple[int, int, int]]:
    """The model's bands, cut so that each one's scores stay a legal tensor, even though fusion never stores them."""
    bands = []
    for start, stop, rows in windows.strip_bands(height, strip):
        step = rows * max(MAX_ELEMENTS // (images * (rows * width) ** 2), 1) if g.split_attention else height
        bands += [(top, min(top + step, stop), rows) for top in range(start, stop, step)]
    return bands


def to_strips(g: Graph, x: Value, start: int, stop: int, rows: int) -> Value:
    """A band of rows to [token, N * strip, C]."""
    _, _, w, c = x.shape
    return g.transpose(g.reshape(g.slice(x, 1, start, stop), -1, rows * w, c), 1, 0, 2)


def from_strips(g: Graph, tokens: Value, views: int, width: int) -> Value:
    """From [token, N * strip, C]."""
    return g.reshape(g.transpose(tokens, 1, 0, 2), views, -1, width, tokens.shape[-1])


def channels_last(g: Graph, x: Value) -> Value:
    return g.transpose(x, 0, 2, 3, 1)


def channels_first(g: Graph, x: Value) -> Value:
    return g.transpose(x, 0, 3, 1, 2)


def pixel_shuffle(g: Graph, x: Value, scale: int) -> Value:
    n, c, h, w = x.shape
    return g.op("DepthToSpace", x, shape=(n, c // scale**2, h * scale, w * scale), blocksize=scale, mode="CRD")


def crop(g: Graph, x: Value, height: int, width: int) -> Value:
    """Of an NCHW image."""
    return g.slice(g.slice(x, 2, 0, height), 3, 0, width)
