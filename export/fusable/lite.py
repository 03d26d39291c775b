"""The lite network's branches, folded before the trace so that the graph holds plain weights."""

from __future__ import annotations

from torch import nn

from diffssr.model import lite


def folded(original: lite.SkipConv) -> nn.Conv2d:
    channels, kernel = original.in_channels, original.kernel_size[0]
    conv = nn.Conv2d(channels, channels, kernel, padding=kernel // 2)
    conv.load_state_dict({"weight": original.folded(), "bias": original.bias})
    return conv


SWAPS = {lite.SkipConv: folded}
