"""Weights as float64 arrays, so that folding one into another rounds only once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from diffssr.export.graph import Graph, Value

Array = NDArray[np.float64]


def array(tensor: Tensor | None) -> Array:
    assert tensor is not None
    return tensor.detach().cpu().double().numpy()


def conv(g: Graph, x: Value, module: nn.Module) -> Value:
    assert isinstance(module, nn.Conv2d)
    return g.conv(x, array(module.weight), array(module.bias))


def fusable(width: int) -> int:
    """The least head width from `width` up that TensorRT's attention kernel takes."""
    return max(16, -(-width // 8) * 8)


def pad_heads(rows: Array, heads: int, width: int) -> Array:
    """[heads * d, ...] to [heads * width, ...], with zeros after each head's rows."""
    split = rows.reshape(heads, -1, *rows.shape[1:])
    padded = np.zeros((heads, width, *rows.shape[1:]))
    padded[:, : split.shape[1]] = split
    return padded.reshape(-1, *rows.shape[1:])
