"""NAFSSR's two modules, with the least memory traffic."""

from __future__ import annotations

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.model import nafssr
from diffssr.model.nafssr import EPS, POOL, gate, pooling


def _scaled(conv: nn.Conv2d, gain: Tensor) -> nn.Conv2d:
    """With the gain in its weights, a convolution and the residual after it are one kernel."""
    conv = copy.deepcopy(conv)
    for parameter in conv.parameters():
        parameter *= gain.view(-1, *[1] * (parameter.ndim - 1))
    return conv


class FusableNafBlock(nn.Module):
    """The channel attention is computed once for each distinct window, and spread only where it is applied."""

    def __init__(self, original: nafssr.NafBlock) -> None:
        super().__init__()
        self.norm1, self.conv1, self.conv2, self.sca = original.norm1, original.conv1, original.conv2, original.sca
        self.norm2, self.conv4 = original.norm2, original.conv4
        self.conv3, self.conv5 = _scaled(original.conv3, original.beta), _scaled(original.conv5, original.gamma)

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        (down, rows), (across, columns) = pooling(h, POOL.height), pooling(w, POOL.width)
        y = gate(self.conv2(self.conv1(self.norm1(x)))).permute(0, 2, 3, 1)
        means = down @ (across @ y).flatten(2)
        weights = self.sca(means.view(n, len(down), len(across), c).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = x + self.conv3((y * weights.index_select(1, rows).index_select(2, columns)).permute(0, 3, 1, 2))
        return x + self.conv5(gate(self.conv4(self.norm2(x))))


SWAPS = {nafssr.NafBlock: FusableNafBlock}
