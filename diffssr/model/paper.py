"""DIFFSSR as published. Between convolutions, features are [2B, H, W, C]."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.core.errors import DiffssrError
from diffssr.model import windows
from diffssr.model.network import Config, Network
from diffssr.model.rows import Rows

MEAN = (0.4488, 0.4371, 0.4040)
LAMBDA_INIT = 0.8
EPS = 1e-5
MAX_DROP_RATE = 0.1
# From the authors' key names to ours.
RENAMES = (
    (r"^module\.", ""),
    (r"^layers\.", "blocks."),
    (r"residual_group\.blocks", "layers"),
    (r"relative_position_bias_table", "position_table"),
    (r"scam_layer", "sscam"),
    (r"mlp\.", ""),
    (r"patch_embed\.norm", "norm_first"),
    (r"conv_before_upsample\.0", "conv_before_upsample"),
    (r"upsample\.2", "upsample.1"),
)
BUFFERS = ("mean", "relative_position_index_SA")


@dataclass(frozen=True)
class PaperConfig(Config):
    channels: int = 180
    hidden: int = 360  # of the MLP
    blocks: int = 13
    layers: int = 3  # DCALs in a block
    window: int = 16
    heads: int = 3
    kernel: int = 3  # of a block's last convolution; only 3 gives the published parameter counts
    strip: int = 4

    def __post_init__(self) -> None:
        sizes = self.channels, self.hidden, self.blocks, self.layers, self.window, self.heads, self.kernel
        self.check(self.blocks * self.layers, *sizes, strip=self.strip)
        if self.channels % (2 * self.heads):
            raise DiffssrError(f"{self.channels} channels do not split into {self.heads} heads of two maps.")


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

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        x = self.norm(x)
        return x + (rows.restore(self.branch(rows.rectify(x))) if rows else self.branch(x))

    def branch(self, x: Tensor) -> Tensor:
        left, right = (x.roll(-self.shift, 1) if self.shift else x).chunk(2)
        q_left, q_right, scale = self.l_proj1(left), self.r_proj1(right), x.shape[-1] ** -0.5
        to_left = windows.strip_attention(q_left, q_right, self.r_proj2(right), self.strip, scale)
        to_right = windows.strip_attention(q_right, q_left, self.l_proj2(left), self.strip, scale)
        y = torch.cat([self.beta * to_left, self.gamma * to_right])
        return y.roll(self.shift, 1) if self.shift else y


class DCAL(nn.Module):
    """Diff Cross Attention Layer: within a view, across the views, then per pixel."""

    def __init__(self, config: PaperConfig, odd: bool, drop_rate: float) -> None:
        super().__init__()
        c, self.drop_rate = config.channels, drop_rate
        self.norm1, self.attn = nn.LayerNorm(c, EPS), DiffAttention(config, odd)
        self.sscam = SSCAM(config, odd)
        self.norm2, self.fc1, self.fc2 = nn.LayerNorm(c, EPS), nn.Linear(c, config.hidden), nn.Linear(config.hidden, c)

    def mlp(self, x: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(x)))

    def _drop(self, branch: Tensor) -> Tensor:
        if not self.training:
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1, 1), self.drop_rate)

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        x = x + self._drop(self.attn(self.norm1(x)))
        x = self.sscam(x, rows)
        return x + self._drop(self.mlp(self.norm2(x)))


class DCAB(nn.Module):
    """Diff Cross Attention Block."""

    def __init__(self, config: PaperConfig, index: int) -> None:
        super().__init__()
        rate = MAX_DROP_RATE / max(config.blocks * config.layers - 1, 1)
        layers = (DCAL(config, i % 2 == 1, rate * (index * config.layers + i)) for i in range(config.layers))
        self.layers = nn.ModuleList(layers)
        self.conv = nn.Conv2d(config.channels, config.channels, config.kernel, padding=config.kernel // 2)

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        y = x
        for layer in self.layers:
            y = layer(y, rows)
        return x + self.conv(y.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class PaperNet(Network):
    family, config_type, takes_grids = "paper", PaperConfig, True
    config: PaperConfig

    def __init__(self, config: PaperConfig) -> None:
        super().__init__(config)
        c = config.channels
        self.conv_first = nn.Conv2d(3, c, 3, padding=1)
        self.norm_first = nn.LayerNorm(c, EPS)
        self.blocks = nn.ModuleList(DCAB(config, i) for i in range(config.blocks))
        self.norm = nn.LayerNorm(c, EPS)
        self.conv_after_body = nn.Conv2d(c, c, 3, padding=1)
        self.conv_before_upsample = nn.Conv2d(c, 64, 3, padding=1)
        self.upsample = nn.ModuleList(nn.Conv2d(64, 256, 3, padding=1) for _ in range(config.scale // 2))
        self.conv_last = nn.Conv2d(64, 3, 3, padding=1)

    @classmethod
    def recognise(cls, stored: dict[str, Tensor]) -> tuple[Config, dict[str, Tensor]] | None:
        state = {}
        for key, tensor in stored.items():
            for old, new in RENAMES:
                key = re.sub(old, new, key)
            if ".sscam." in key and tensor.ndim == 4:  # 1x1 convolutions, and scales shaped [1, C, 1, 1]
                tensor = tensor.flatten(1).squeeze(0)
            if key not in BUFFERS:
                state[key] = tensor

        if "blocks.0.layers.0.attn.position_table" not in state:
            return None

        def count(pattern: str) -> int:
            return sum(bool(re.fullmatch(pattern, key)) for key in state)

        positions, maps = state["blocks.0.layers.0.attn.position_table"].shape
        hidden, channels = state["blocks.0.layers.0.fc1.weight"].shape
        config = PaperConfig(
            scale=2 ** count(r"upsample\.\d+\.weight"),
            channels=channels,
            hidden=hidden,
            blocks=count(r"blocks\.\d+\.conv\.weight"),
            layers=count(r"blocks\.0\.layers\.\d+\.fc1\.weight"),
            window=(math.isqrt(positions) + 1) // 2,
            heads=maps // 2,
            kernel=state["blocks.0.conv.weight"].shape[-1],
        )
        return config, state

    def forward(self, image: Tensor, rows: Rows | None = None) -> Tensor:
        (h, w), scale = image.shape[2:], self.config.scale
        mean = image.new_tensor(MEAN).view(3, 1, 1)
        shallow = self.conv_first(windows.pad(image, self.config.window) - mean)
        deep, rows = self.norm_first(shallow.permute(0, 2, 3, 1)), rows and rows.padded(*shallow.shape[2:])
        for block in self.blocks:
            deep = block(deep, rows)
        deep = self.norm(deep)
        y = F.leaky_relu(self.conv_before_upsample(self.conv_after_body(deep.permute(0, 3, 1, 2)) + shallow), 0.01)
        for conv in self.upsample:
            y = F.pixel_shuffle(conv(y), 2)
        return (self.conv_last(y) + mean)[:, :, : h * scale, : w * scale]
