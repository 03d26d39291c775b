"""NAFSSR (Chu, Chen and Yu, 2022), so that its published checkpoints load. Features are [2B, C, H, W]."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.core.pair import Size
from diffssr.model.network import Config, Network

EPS = 1e-6
POOL = Size(135, 45)  # one and a half training patches
RENAMES = ((r"^module\.", ""), (r"^(body\.\d+)\.(module\.)?", r"\1."), (r"\.sca\.1\.", ".sca."), (r"^up\.0\.", "up."))


@dataclass(frozen=True)
class NafssrConfig(Config):
    channels: int = 48
    blocks: int = 16

    def __post_init__(self) -> None:
        self.check(self.blocks, self.channels, self.blocks)


class ChannelNorm(nn.LayerNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, EPS)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def gate(x: Tensor) -> Tensor:
    first, second = x.chunk(2, 1)
    return first * second


def pooling(length: int, window: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the matrix of the means over each window that fits, and which one each position takes."""
    window = min(window, length)
    positions, starts = np.arange(length), np.arange(length - window + 1)[:, None]
    means = ((starts <= positions) & (positions < starts + window)) / window
    return torch.tensor(means, dtype=torch.float32), torch.tensor((positions - (window - 1) // 2).clip(0, starts.max()))


def local_mean(x: Tensor) -> Tensor:
    """By matrices: running sums lose their precision in FP16 as a picture grows."""
    (down, rows), (across, columns) = pooling(x.shape[2], POOL.height), pooling(x.shape[3], POOL.width)
    return (down.to(x) @ (x @ across.to(x).T))[:, :, rows][..., columns]


class NafBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = ChannelNorm(c), ChannelNorm(c)
        self.conv1, self.conv2 = nn.Conv2d(c, 2 * c, 1), nn.Conv2d(2 * c, 2 * c, 3, padding=1, groups=2 * c)
        self.sca, self.conv3 = nn.Conv2d(c, c, 1), nn.Conv2d(c, c, 1)
        self.conv4, self.conv5 = nn.Conv2d(c, 2 * c, 1), nn.Conv2d(c, c, 1)
        self.beta, self.gamma = (nn.Parameter(torch.zeros(1, c, 1, 1)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        y = gate(self.conv2(self.conv1(self.norm1(x))))
        x = x + self.beta * self.conv3(y * self.sca(local_mean(y)))
        return x + self.gamma * self.conv5(gate(self.conv4(self.norm2(x))))


class SCAM(nn.Module):
    """Attention between the views, within each row."""

    def __init__(self, c: int) -> None:
        super().__init__()
        self.norm_l, self.norm_r = ChannelNorm(c), ChannelNorm(c)
        self.l_proj1, self.r_proj1, self.l_proj2, self.r_proj2 = (nn.Conv2d(c, c, 1) for _ in range(4))
        self.beta, self.gamma = (nn.Parameter(torch.zeros(1, c, 1, 1)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        left, right = x.chunk(2)
        projected = self.l_proj1(self.norm_l(left)), self.r_proj1(self.norm_r(right))
        q_l, q_r, v_l, v_r = (t.permute(0, 2, 3, 1) for t in (*projected, self.l_proj2(left), self.r_proj2(right)))
        scores = q_l @ q_r.mT / math.sqrt(x.shape[1])
        to_left, to_right = (t.permute(0, 3, 1, 2) for t in (scores.softmax(-1) @ v_r, scores.mT.softmax(-1) @ v_l))
        return torch.cat([left + self.beta * to_left, right + self.gamma * to_right])


class NafssrBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.blk, self.fusion = NafBlock(channels), SCAM(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.fusion(self.blk(x))


class NafssrNet(Network):
    family, config_type = "nafssr", NafssrConfig
    config: NafssrConfig

    def __init__(self, config: NafssrConfig) -> None:
        super().__init__(config)
        self.intro = nn.Conv2d(3, config.channels, 3, padding=1)
        self.body = nn.Sequential(*(NafssrBlock(config.channels) for _ in range(config.blocks)))
        self.up = nn.Conv2d(config.channels, 3 * config.scale**2, 3, padding=1)

    @classmethod
    def recognise(cls, stored: dict[str, Tensor]) -> tuple[Config, dict[str, Tensor]] | None:
        state = {}
        for key, tensor in stored.items():
            for old, new in RENAMES:
                key = re.sub(old, new, key)
            state[key] = tensor
        if "body.0.blk.sca.weight" not in state:
            return None
        outputs, channels = state["up.weight"].shape[:2]
        blocks = sum(key.endswith(".blk.beta") for key in state)
        return NafssrConfig(math.isqrt(outputs // 3), channels, blocks), state

    def forward(self, image: Tensor) -> Tensor:
        detail = F.pixel_shuffle(self.up(self.body(self.intro(image))), self.config.scale)
        return F.interpolate(image, scale_factor=self.config.scale, mode="bilinear") + detail
