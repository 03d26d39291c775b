"""The form of attention that TensorRT makes one kernel of."""

from __future__ import annotations

import torch
from torch import Tensor


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """softmax(Q K^T + bias) V on [token, group, width], with a bias [head, query, key]; heads vary fastest.

    It fuses when the three are equally wide, by a multiple of 8 from 16 to 256. The kernel reads tokens outermost, so
    this layout needs no copy. The scale belongs in Q's weights. NVIDIA documents fusion at rank 4 only.
    """
    batch = (1, -1) if bias is None else (-1, len(bias))
    parts = q.permute(1, 0, 2), k.permute(1, 2, 0), v.permute(1, 0, 2)
    queries, keys, values = (part.reshape(*batch, *part.shape[1:]) for part in parts)
    scores = queries @ keys if bias is None else queries @ keys + bias[None]
    return (scores.softmax(-1) @ values).flatten(0, 1).permute(1, 0, 2)


def head_width(width: int) -> int:
    """The least from `width` up that the kernel takes."""
    return max(16, -(-width // 8) * 8)


def pad_heads(rows: Tensor, heads: int, width: int) -> Tensor:
    """[heads * d, ...] to [heads * width, ...], with zeros after each head's rows."""
    split = rows.unflatten(0, (heads, -1))
    return torch.cat([split, split.new_zeros(heads, width - split.shape[1], *split.shape[2:])], 1).flatten(0, 1)


def to_strips(x: Tensor, rows: int) -> Tensor:
    """[N, H, W, C] to [token, N * strip, C]."""
    n, h, w, c = x.shape
    return x.reshape(n * (h // rows), rows * w, c).transpose(0, 1)


def from_strips(tokens: Tensor, views: int, width: int) -> Tensor:
    return tokens.transpose(0, 1).reshape(views, -1, width, tokens.shape[-1])
