"""The geometry of attention: padding, windows and strips."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

MASKED = -100.0
WIDEST_BLOCK = 768  # narrower blocks would save arithmetic, but cost more traffic in their overlaps
BAND_BLOCK = 128  # the same trade, for a band whose keys overlap on one side and are half as wide


def padding_index(length: int, multiple: int, device: torch.device | None = None) -> Tensor:
    """Where each position of a padded axis reads from: a reflection, or the edge if too short to reflect."""
    place = torch.arange((length + multiple - 1) // multiple * multiple, device=device)
    reflected = 2 * (length - 1) - place
    return torch.where(place < length, place, torch.where(reflected[-1] >= 0, reflected, length - 1))


def pad(x: Tensor, multiple: int) -> Tensor:
    """Pad [..., H, W] at the bottom and the right. It never branches on a size, which a trace may leave free."""
    for axis in (-2, -1):
        if not statically_known_true(x.shape[axis] % multiple == 0):
            x = x.index_select(axis, padding_index(x.shape[axis], multiple, x.device))
    return x


def crop(x: Tensor, h: int, w: int) -> Tensor:
    """Undo `pad` on [N, H, W, C]. It never branches on a free size either."""
    for axis, length in ((1, h), (2, w)):
        if not statically_known_true(x.shape[axis] == length):
            x = x.index_select(axis, torch.arange(length, device=x.device))
    return x


def to_windows(x: Tensor, window: int) -> Tensor:
    """[N, H, W, C] to [N, windows, window^2, C]."""
    n, h, w, c = x.shape
    return x.reshape(n, h // window, window, w // window, window, c).transpose(2, 3).reshape(n, -1, window**2, c)


def from_windows(x: Tensor, window: int, h: int, w: int) -> Tensor:
    """The inverse of `to_windows`."""
    n, _, _, c = x.shape
    return x.reshape(n, h // window, w // window, window, window, c).transpose(2, 3).reshape(n, h, w, c)


def relative_index(window: int) -> NDArray[np.int64]:
    """[query, key]: the row of the position table for each pair of a window's tokens."""
    y, x = np.divmod(np.arange(window**2), window)
    return (y[:, None] - y + window - 1) * (2 * window - 1) + (x[:, None] - x + window - 1)


def window_shift(h: int, w: int, window: int, odd: bool) -> int:
    return window // 2 if odd and min(h, w) > window else 0


def wrap_regions(h: int, w: int, shift: int) -> NDArray[np.int64]:
    """[H, W], 0 to 3: on which side of the wrap-around each token of the rolled image lies."""
    return 2 * (np.arange(h)[:, None] >= h - shift) + (np.arange(w) >= w - shift)


def strip_bands(h: int, strip: int) -> list[tuple[int, int, int]]:
    """(first row, end row, strip height) of the whole strips, then of a shorter last one."""
    whole = h - h % strip
    return [band for band in ((0, whole, strip), (whole, h, h - whole)) if band[1] > band[0]]


def strip_attention(q: Tensor, k: Tensor, v: Tensor, strip: int, scale: float) -> Tensor:
    """Attention inside strips of `strip` rows by the full width. All tensors are [N, H, W, C]."""
    n, h, w, _ = q.shape
    bands = []
    for start, stop, rows in strip_bands(h, strip):
        qs, ks, vs = (t[:, start:stop].reshape(n, -1, rows * t.shape[2], t.shape[3]) for t in (q, k, v))
        if q.requires_grad and q.is_cpu:  # the CPU's fused kernel is four times slower backwards
            attended = (qs * scale @ ks.mT).softmax(-1) @ vs
        else:
            attended = F.scaled_dot_product_attention(qs, ks, vs, scale=scale)
        bands.append(attended.reshape(n, stop - start, w, -1))
    return bands[0] if len(bands) == 1 else torch.cat(bands, 1)


def in_blocks(attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, max_disparity: int | None) -> Tensor:
    """Cut wide [N, H, W, C] into blocks of columns whose keys overlap, so that a pixel's cost stops growing with W."""
    if max_disparity is None or statically_known_true(q.shape[2] <= WIDEST_BLOCK):
        return attend(q, k, v)
    return _blockwise(attend, (q, k, v), WIDEST_BLOCK, before=max_disparity, after=max_disparity)


def within_band(attend: Callable[..., Tensor], q: Tensor, v: Tensor, band: tuple[int, int]) -> Tensor:
    """Each view of [2B, H, W, C] attends to the other, and sees every disparity from `band`'s first to its second.

    A view's queries are the other's keys. With one attention for each eye, they are written only once.
    """
    (left, right), values = q.chunk(2), v.chunk(2)
    of_left, of_right = (left, right, values[1]), (right, left, values[0])
    if statically_known_true(q.shape[2] <= BAND_BLOCK):
        return torch.cat([attend(*of_left), attend(*of_right)])
    least, greatest = band
    for_left = _blockwise(attend, of_left, BAND_BLOCK, before=greatest, after=-least)
    for_right = _blockwise(attend, of_right, BAND_BLOCK, before=-least, after=greatest)
    return torch.cat([for_left, for_right])


def _blockwise(attend: Callable[..., Tensor], qkv: tuple[Tensor, ...], widest: int, before: int, after: int) -> Tensor:
    """A block of queries sees the keys of its own columns, and `before` and `after` columns more."""
    q, k, v = qkv
    n, h, w, _ = q.shape
    count = (w + widest - 1) // widest
    block = (w + count - 1) // count
    span = torch.sym_min(block + before + after, w)
    starts = torch.arange(count, device=q.device)[:, None] * block
    own = (starts + torch.arange(block, device=q.device)).clamp(max=w - 1)
    seen = (starts - before).clamp(min=0).clamp(max=w - span) + torch.arange(span, device=q.device)
    q, k, v = (  # with the columns outermost, TensorRT makes this part of the kernel before it
        t.permute(2, 0, 1, 3).index_select(0, columns.flatten()).unflatten(0, columns.shape).permute(2, 0, 3, 1, 4)
        for t, columns in ((q, own), (k, seen), (v, seen))
    )
    blocks = attend(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1))
    whole = blocks.unflatten(0, (n, count)).transpose(1, 2).reshape(n, h, count * block, -1)
    return whole.index_select(2, torch.arange(w, device=q.device))


def other_view(x: Tensor) -> Tensor:
    """Swap the left half of the batch with the right."""
    return torch.cat(x.chunk(2)[::-1])
