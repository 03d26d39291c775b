"""Calling someone else's network on a pair, in each of the ways that networks take one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from diffssr.formats.artifacts import CallLayout
from diffssr.graphs.adapting import LUMA
from diffssr.model.network import Config

LUMA_LAYOUTS: dict[CallLayout, CallLayout] = {"luma": "single", "luma-pair": "pair", "luma-channels": "channels"}


@dataclass(frozen=True)
class Convention(Config):
    """The arguments of `Foreign`, with none left open."""

    layout: CallLayout
    multiple: int
    range: int


class WrongOutput(ValueError):
    """The network ran, and what it gave is not two views."""


def upscaled(net: Callable[..., Any], image: Tensor, layout: CallLayout, white: int) -> Tensor:
    """RGB [2, 3, H, W] in [0, 1] to the same, larger. `white` is the network's own value for 1."""
    x = image if white == 1 else image * white
    output = _through_luma(net, x, LUMA_LAYOUTS[layout]) if layout in LUMA_LAYOUTS else _called(net, x, layout)
    output = output.to(image.dtype)
    return output if white == 1 else output / white


def _called(net: Callable[..., Any], x: Tensor, layout: CallLayout) -> Tensor:
    channels = x.shape[1]
    if layout == "single":
        return _views([net(x[:1]), net(x[1:])], channels)
    if layout == "pair":
        return _views(net(x[:1], x[1:]), channels)
    return _views(net(x if layout == "batch" else x.reshape(1, 2 * channels, *x.shape[2:])), channels)


def _through_luma(net: Callable[..., Any], x: Tensor, layout: CallLayout) -> Tensor:
    """The network upscales the luma. The colour, which has little detail, is upscaled bicubically."""
    luma = (x * x.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    colour = x - luma
    sharp = _called(net, luma, layout)
    height, width = x.shape[2:]
    scale = min(sharp.shape[2] // height, sharp.shape[3] // width)
    if scale == 0:
        raise WrongOutput(f"it turns {width}x{height} into {sharp.shape[3]}x{sharp.shape[2]}")
    colour = F.interpolate(colour, scale_factor=scale, mode="bicubic")
    # Any padding that the network left stays, as in the other layouts.
    beside, below = sharp.shape[3] - colour.shape[3], sharp.shape[2] - colour.shape[2]
    return sharp + (F.pad(colour, (0, beside, 0, below)) if beside or below else colour)


def _views(result: Any, channels: int) -> Tensor:
    """Of all that the calls returned, the images that have the first one's size."""
    tensors = tensors_in(result)
    images = [t for t in tensors if t.ndim == 4 and t.shape[1] in (channels, 2 * channels)]
    views = [t.reshape(-1, channels, *t.shape[2:]) for t in images if t.shape[2:] == images[0].shape[2:]]
    if sum(len(view) for view in views) != 2:
        kind = "RGB" if channels == 3 else "grey"
        raise WrongOutput(f"it gave {[list(t.shape) for t in tensors]}, not two {kind} views")
    return views[0] if len(views) == 1 else torch.cat(views)


def tensors_in(result: Any) -> list[Tensor]:
    if isinstance(result, (list, tuple, Mapping)):
        return [t for part in (result.values() if isinstance(result, Mapping) else result) for t in tensors_in(part)]
    return [result] if isinstance(result, Tensor) else []
