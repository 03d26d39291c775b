"""NAFSSR's two modules, with the least memory traffic."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

from diffssr.export.fusable.attention import attention
from diffssr.model import nafssr
from diffssr.model.nafssr import POOL, pooling


def _scaled(conv: nn.Conv2d, gain: Tensor) -> nn.Conv2d:
    """With the gain in its weights, a convolution and the residual after it are one kernel."""
    conv = copy.deepcopy(conv)
    for parameter in conv.parameters():
        parameter.mul_(gain.view(-1, *[1] * (parameter.ndim - 1)))
    return conv


def _halves(conv: nn.Conv2d) -> nn.ModuleList:
    """With each half of a gate from its own convolution, the product shares the second one's kernel."""
    halves = nn.ModuleList()
    for i in range(2):
        halves.append(half := copy.deepcopy(conv))
        half.groups = max(conv.groups // 2, 1)
        for parameter in half.parameters():
            parameter.data = parameter.chunk(2)[i].clone()
    return halves


class FusableNafBlock(nn.Module):
    """The channel attention is computed once for each distinct window, and spread only where it is applied."""

    def __init__(self, original: nafssr.NafBlock) -> None:
        super().__init__()
        self.norm1, self.norm2, self.sca = original.norm1, original.norm2, original.sca
        self.conv1, self.conv2, self.conv4 = map(_halves, (original.conv1, original.conv2, original.conv4))
        self.conv3, self.conv5 = _scaled(original.conv3, original.beta), _scaled(original.conv5, original.gamma)

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        (down, rows), (across, columns) = pooling(h, POOL.height), pooling(w, POOL.width)
        y = self.norm1(x)
        y = (self.conv2[0](self.conv1[0](y)) * self.conv2[1](self.conv1[1](y))).permute(0, 2, 3, 1)
        means = (down @ (across @ y).flatten(2)).view(n, len(down), len(across), c)
        weights = self.sca(means.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = x + self.conv3((y * weights.index_select(1, rows).index_select(2, columns)).permute(0, 3, 1, 2))
        y = self.norm2(x)
        return x + self.conv5(self.conv4[0](y) * self.conv4[1](y))


class FusableSCAM(nn.Module):
    """Two attentions, on the transposed views: there the projections come out with their tokens outermost."""

    def __init__(self, original: nafssr.SCAM) -> None:
        super().__init__()
        self.norm_l, self.norm_r, self.r_proj1 = original.norm_l, original.norm_r, original.r_proj1
        self.l_proj1 = _scaled(original.l_proj1, torch.tensor(original.beta.numel() ** -0.5))
        self.l_proj2, self.r_proj2 = _scaled(original.l_proj2, original.gamma), _scaled(original.r_proj2, original.beta)

    def forward(self, x: Tensor) -> Tensor:
        left, right = x.mT.chunk(2)
        projected = self.l_proj1(self.norm_l(left)), self.r_proj1(self.norm_r(right))
        q_l, q_r, v_l, v_r = (
            t.squeeze(0).permute(1, 2, 0) for t in (*projected, self.l_proj2(left), self.r_proj2(right))
        )
        return x + torch.stack([attention(q_l, q_r, v_r), attention(q_r, q_l, v_l)]).permute(0, 3, 2, 1)


SWAPS = {nafssr.NafBlock: FusableNafBlock, nafssr.SCAM: FusableSCAM}
