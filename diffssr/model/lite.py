"""A plain chain of convolutions, with no attention. It upscales each view alone. Features are [2B, C, H, W]."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.model.compact import INPUT_GAIN, INPUT_MEAN, NOISE_GAIN, Upsampler, conv3x3
from diffssr.model.network import Config, Network
from diffssr.model.rows import Rows

SLOPE = 0.1  # with a plain ReLU, an eighth of so few channels dies in a long run


@dataclass(frozen=True)
class LiteConfig(Config):
    channels: int = 32
    kernels: tuple[int, ...] = (3, 3, 3, 1)  # of the convolutions between the head and the tail
    takes_noise: bool = True  # the noise level shifts the head's bias

    def __post_init__(self) -> None:
        self.check(len(self.kernels), self.channels, *self.kernels)
        if not all(kernel % 2 for kernel in self.kernels):
            raise DiffssrError("A lite network's kernels are odd.")


class SkipConv(nn.Conv2d):
    """A convolution with an identity branch beside it, which helps training. Export folds the two into one kernel."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__(channels, channels, kernel, padding=kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.folded(), self.bias, padding=self.padding)

    def folded(self) -> Tensor:
        identity = torch.eye(self.in_channels, dtype=self.weight.dtype, device=self.weight.device)
        return self.weight + F.pad(identity[..., None, None], [self.kernel_size[0] // 2] * 4)


class LiteNet(Network):
    family, config_type, light, takes_grids = "lite", LiteConfig, True, True
    largest_tile, proxy_size = Size(1920, 1080), Size(160, 96)
    config: LiteConfig

    def __init__(self, config: LiteConfig) -> None:
        super().__init__(config)
        self.head = nn.Conv2d(3, config.channels, 5, padding=2)
        if config.takes_noise:
            self.noise_shift = nn.Parameter(torch.zeros(config.channels))
        self.layers = nn.ModuleList(SkipConv(config.channels, kernel) for kernel in config.kernels)
        self.tail = conv3x3(config.channels, 3 * config.scale**2)
        self.upsampler = Upsampler(config.scale)
        self.tail.weight.data.mul_(0.1)  # a new network then starts near the bilinear picture

    def forward(self, image: Tensor, rows: Rows | None = None, noise: Tensor | None = None) -> Tensor:
        """`rows` goes unused, since only stereo attention needs rectified rows."""
        x = (image - INPUT_MEAN) * INPUT_GAIN
        x = self.head(x.contiguous(memory_format=torch.channels_last))
        if self.takes_noise and noise is not None:
            x = x + (noise.view(-1, 1, 1, 1) * NOISE_GAIN * self.noise_shift.view(-1, 1, 1)).to(x.dtype)
        x = F.leaky_relu(x, SLOPE)
        for layer in self.layers:
            x = F.leaky_relu(layer(x), SLOPE)
        return self.upsampler(image, self.tail(x))
