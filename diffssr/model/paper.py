"""DIFFSSR as published. Between convolutions, features are [2B, H, W, C]."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.model import windows
from diffssr.model.config import PaperConfig

MEAN = (0.4488, 0.4371, 0.4040)
LAMBDA_INIT = 0.8
EPS = 1e-5
MAX_DROP_RATE = 0.1


class DiffAttention(nn.Module):
    """Window attention that subtracts one softmax map from another, so that their common noise cancels."""

    def __init__(self, config: PaperConfig, odd: bool) -> None:
        super().__init__()
        c, self.heads, self.window, self.odd = config.channels, config.heads, config.window, odd
        self.width = c // (2 * self.heads)
        self.q_proj, self.k_proj, self.v_proj = nn.Linear(c, c), nn.Linear(c, c), nn.Linear(c, c)
        self.out_proj = nn.Linear(c, c, bias=False)
        self.lambda_q1, self.lambda_k1, self.lambda_q2, self.lambda_k2 = (
            nn.Parameter(0.1 * torch.randn(self.width)) for _ in range(4)
        )
        self.position_table = nn.Parameter(0.02 * torch.randn((2 * self.window - 1) ** 2, 2 * self.heads))

    def lambda_(self) -> Tensor:
        return (
            (self.lambda_q1 * self.lambda_k1).sum().exp() - (self.lambda_q2 * self.lambda_k2).sum().exp() + LAMBDA_INIT
        )

    def position_bias(self) -> Tensor:
        """[head * map, query, key]."""
        return self.position_table[torch.as_tensor(windows.relative_index(self.window))].permute(2, 0, 1)

    def forward(self, x: Tensor) -> Tensor:
        _, h, w, _ = x.shape
        shift = windows.window_shift(h, w, self.window, self.odd)
        tokens = windows.to_windows(x.roll((-shift, -shift), (1, 2)) if shift else x, self.window)
        q = self.q_proj(tokens).unflatten(-1, (2 * self.heads, -1)).transpose(2, 3)  # [N, window, head * map, token, d]
        k = self.k_proj(tokens).unflatten(-1, (2 * self.heads, -1)).transpose(2, 3)
        v = self.v_proj(tokens).unflatten(-1, (self.heads, -1)).transpose(2, 3)  # [N, window, head, token, 2d]

        scores = q * self.width**-0.5 @ k.mT + self.position_bias()
        if shift:
            regions = torch.as_tensor(windows.wrap_regions(h, w, shift), device=x.device)
            region = windows.to_windows(regions[None, :, :, None], self.window)[0, :, None]  # [window, 1, token, 1]
            scores = scores + (region != region.mT).to(scores.dtype) * windows.MASKED
        maps = scores.softmax(-1)
        heads = (maps[:, :, 0::2] - self.lambda_() * maps[:, :, 1::2]) @ v
        wide = heads.float()  # FP16 squares overflow past 256
        heads = (wide * (wide.square().mean(-1, keepdim=True) + EPS).rsqrt()).to(heads.dtype) * (1 - LAMBDA_INIT)

        y = windows.from_windows(self.out_proj(heads.transpose(2, 3).flatten(-2)), self.window, h, w)
        return y.roll((shift, shift), (1, 2)) if shift else y


class SSCAM(nn.Module):
    """Each view attends to the other inside strips of rows, which tolerates imperfect rectification."""

    def __init__(self, config: PaperConfig, odd: bool) -> None:
        super().__init__()
        c, self.strip = config.channels, config.strip
        self.shift = self.strip // 2 if odd else 0
        self.norm = nn.LayerNorm(c, EPS)
        self.l_proj1, self.r_proj1, self.l_proj2, self.r_proj2 = (nn.Linear(c, c) for _ in range(4))
        self.beta, self.gamma = nn.Parameter(torch.zeros(c)), nn.Parameter(torch.zeros(c))

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        left, right = (x.roll(-self.shift, 1) if self.shift else x).chunk(2)
        q_left, q_right, scale = self.l_proj1(left), self.r_proj1(right), x.shape[-1] ** -0.5
        to_left = windows.strip_attention(q_left, q_right, self.r_proj2(right), self.strip, scale)
        to_right = windows.strip_attention(q_right, q_left, self.l_proj2(left), self.strip, scale)
        y = torch.cat([self.beta * to_left, self.gamma * to_right])
        return x + (y.roll(self.shift, 1) if self.shift else y)


class DCAL(nn.Module):
    """Diff Cross Attention Layer: within a view, across the views, then per pixel."""

    def __init__(self, config: PaperConfig, odd: bool, drop_rate: float) -> None:
        super().__init__()
        c, self.drop_rate = config.channels, drop_rate
        self.norm1, self.attn = nn.LayerNorm(c, EPS), DiffAttention(config, odd)
        self.sscam = SSCAM(config, odd)
        self.norm2, self.fc1, self.fc2 = nn.LayerNorm(c, EPS), nn.Linear(c, config.hidden), nn.Linear(config.hidden, c)

    def _drop(self, branch: Tensor) -> Tensor:
        if not self.training:
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1, 1), self.drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self._drop(self.attn(self.norm1(x)))
        x = self.sscam(x)
        return x + self._drop(self.fc2(F.gelu(self.fc1(self.norm2(x)))))


class DCAB(nn.Module):
    """Diff Cross Attention Block."""

    def __init__(self, config: PaperConfig, index: int) -> None:
        super().__init__()
        rate = MAX_DROP_RATE / max(config.blocks * config.layers - 1, 1)
        layers = (DCAL(config, i % 2 == 1, rate * (index * config.layers + i)) for i in range(config.layers))
        self.layers = nn.Sequential(*layers)
        self.conv = nn.Conv2d(config.channels, config.channels, config.kernel, padding=config.kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(self.layers(x).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class PaperNet(nn.Module):
    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        c, self.config = config.channels, config
        self.conv_first = nn.Conv2d(3, c, 3, padding=1)
        self.norm_first = nn.LayerNorm(c, EPS)
        self.blocks = nn.Sequential(*(DCAB(config, i) for i in range(config.blocks)))
        self.norm = nn.LayerNorm(c, EPS)
        self.conv_after_body = nn.Conv2d(c, c, 3, padding=1)
        self.conv_before_upsample = nn.Conv2d(c, 64, 3, padding=1)
        self.upsample = nn.ModuleList(nn.Conv2d(64, 256, 3, padding=1) for _ in range(config.scale // 2))
        self.conv_last = nn.Conv2d(64, 3, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        (h, w), scale = image.shape[2:], self.config.scale
        mean = image.new_tensor(MEAN).view(3, 1, 1)
        shallow = self.conv_first(windows.pad(image, self.config.window) - mean)
        deep = self.norm(self.blocks(self.norm_first(shallow.permute(0, 2, 3, 1))))
        y = F.leaky_relu(self.conv_before_upsample(self.conv_after_body(deep.permute(0, 3, 1, 2)) + shallow), 0.01)
        for conv in self.upsample:
            y = F.pixel_shuffle(conv(y), 2)
        return (self.conv_last(y) + mean)[:, :, : h * scale, : w * scale]
