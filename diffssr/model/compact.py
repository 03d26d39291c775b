"""DIFFSSR cut down for small GPUs, where memory traffic sets the speed. Features are [2B, C, H, W]."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.model import windows
from diffssr.model.network import Config, Network
from diffssr.model.rows import Rows

INPUT_MEAN, INPUT_GAIN, DETAIL_GAIN = 0.44, 4.0, 0.1
PATCH = 2
EPS = 1e-5
NOISE_GAIN = 1 / 4


@dataclass(frozen=True)
class CompactConfig(Config):
    channels: int = 32
    hidden: int = 32  # of a residual block
    stages: tuple[int, ...] = (3, 2)  # residual blocks in each stage; a DCAL stands between two stages
    mlp_kernel: int = 1  # of the MLP's first layer; 3 adds arithmetic but no memory traffic
    window: int = 8  # in pixels; a token is 2x2 of them
    strip: int = 2
    differential: bool = True  # False keeps the first map alone: plain window attention
    two_pass: bool = False  # also run the pair upside down through the same weights, and average the two
    takes_noise: bool = False  # the noise level shifts the first convolution's bias
    max_disparity: int | None = None  # how far each pixel of a wide picture is sure to look for its match
    stem: bool = False  # the head and the first block are two convolutions, not three, for half their traffic

    def __post_init__(self) -> None:
        self.check(
            sum(map(abs, self.stages)), self.channels, self.hidden, self.window, len(self.stages), strip=self.strip
        )
        if self.max_disparity is not None:
            self.check(0, self.max_disparity)
        if self.channels % 8 or self.window % 2 or self.mlp_kernel not in (1, 3):
            raise DiffssrError(
                "A compact network's channels are a multiple of 8, its window is even, and its MLP's kernel is 1 or 3."
            )
        if self.stem and (self.stages[0] < 1 or self.hidden < 8):
            raise DiffssrError("A stem stands for a first residual block, of 8 hidden channels or more.")


def conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Residual(nn.Module):
    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.conv, self.out = conv3x3(config.channels, config.hidden), conv3x3(config.hidden, config.channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.out(F.relu(self.conv(x)))


class Stem(nn.Module):
    """The rest of a first block whose first convolution is part of the head: two 3x3 in a row are one 5x5."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.mix = conv3x3(config.hidden, config.channels)

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.mix(F.relu(x))
        return features


class PatchDiffAttention(nn.Module):
    """One differential head inside windows. Tokens are 2x2 patches, which quarters its cost."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        c, self.window, self.maps = config.channels, config.window, 2 if config.differential else 1
        self.qkv = nn.Linear(PATCH**2 * c, 3 * c, bias=False)
        self.out = nn.Linear(c, PATCH**2 * c, bias=False)
        self.position_table = nn.Parameter(torch.zeros((2 * self.window // PATCH - 1) ** 2, self.maps))
        self.lambda_ = nn.Parameter(torch.full((self.maps - 1,), 0.5))

    def position_bias(self) -> Tensor:
        """[map, query, key]."""
        return self.position_table[torch.as_tensor(windows.relative_index(self.window // PATCH))].permute(2, 0, 1)

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        side = self.window // PATCH
        grid = (n, h // self.window, side, PATCH, w // self.window, side, PATCH, c)
        tokens = x.permute(0, 2, 3, 1).reshape(grid).permute(0, 1, 4, 2, 5, 3, 6, 7)
        q, k, v = self.qkv(tokens.reshape(-1, side**2, PATCH**2 * c)).chunk(3, -1)
        q, k = (t.unflatten(-1, (self.maps, -1)).transpose(1, 2) for t in (q, k))  # [window, map, token, d]
        maps = (q * q.shape[-1] ** -0.5 @ k.mT + self.position_bias()).softmax(-1)
        weights = maps[:, 0] - self.lambda_ * maps[:, 1] if self.maps == 2 else maps[:, 0]
        y = self.out(weights @ v).reshape(tokens.shape).permute(0, 1, 3, 5, 2, 4, 6, 7)
        return y.reshape(n, h, w, c).permute(0, 3, 1, 2)


class Descriptor(nn.Module):
    """What SSCAM matches, as [2B, H, W, C]. A dot product of two is their correlation times a temperature."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels, channels)
        self.log_temperature = nn.Parameter(torch.tensor(3.0))

    def gain(self) -> Tensor:
        return (self.log_temperature.exp() / self.conv.out_channels).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(self.conv(x).permute(0, 2, 3, 1), (x.shape[1],), eps=EPS) * self.gain()


class CorrelationSSCAM(nn.Module):
    """Fetch for each pixel the other view's features at its match. Shared descriptors match from the first step."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.strip, self.max_disparity = config.strip, config.max_disparity
        self.descriptor = Descriptor(config.channels)

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        q, v = self.descriptor(x), x.permute(0, 2, 3, 1)
        if rows:
            q, v = rows.rectify(q), rows.rectify(v)
        attend = partial(windows.strip_attention, strip=self.strip, scale=1)
        matched = windows.in_blocks(attend, q, windows.other_view(q), windows.other_view(v), self.max_disparity)
        return (rows.restore(matched) if rows else matched).permute(0, 3, 1, 2)


class MatchConv(nn.Conv2d):
    """The match differs from the pixel by what the other camera sampled and this one missed."""

    def forward(self, x: Tensor, matched: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(torch.cat([x, matched - x], 1))


class CompactDCAL(nn.Module):
    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        c = config.channels
        self.attn, self.sscam = PatchDiffAttention(config), CorrelationSSCAM(config)
        self.fc = MatchConv(2 * c, 2 * c, config.mlp_kernel, padding=config.mlp_kernel // 2)
        self.out = nn.Conv2d(2 * c, c, 1)

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        x = x + self.attn(x)
        return x + self.out(F.relu(self.fc(x, self.sscam(x, rows))))


class Exchange(nn.Module):
    """Show each pass of a two-pass network what the other found at the same place in the scene."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        found = self.out(x).permute(0, 2, 3, 1).unflatten(0, (-1, 2))  # [view, pass, H, W, C]
        return x + found.flip(1, 2, 3).flatten(0, 1).permute(0, 3, 1, 2)


class Upsampler(nn.Module):
    """The bilinear picture, plus the detail that the network found for each of its sub-pixels."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, image: Tensor, x: Tensor) -> Tensor:
        detail = F.pixel_shuffle(x, self.scale).to(image.dtype)
        return F.interpolate(image, scale_factor=self.scale, mode="bilinear") + DETAIL_GAIN * detail


class CompactNet(Network):
    family, config_type, light, takes_grids = "compact", CompactConfig, True, True
    largest_tile, proxy_size = Size(1280, 376), Size(160, 96)
    config: CompactConfig

    def __init__(self, config: CompactConfig) -> None:
        super().__init__(config)
        self.head = nn.Conv2d(3, config.hidden, 5, padding=2) if config.stem else conv3x3(3, config.channels)
        if config.takes_noise:
            self.noise_shift = nn.Parameter(torch.zeros(self.head.out_channels))
        self.stages = nn.ModuleList(nn.Sequential(*(Residual(config) for _ in range(n))) for n in config.stages)
        if config.stem:
            self.stages[0].set_submodule("0", Stem(config))
        self.dcals = nn.ModuleList(CompactDCAL(config) for _ in config.stages[1:])
        self.exchanges = nn.ModuleList(Exchange(config.channels) for _ in self.dcals if config.two_pass)
        self.tail, self.upsampler = conv3x3(config.channels, 3 * config.scale**2), Upsampler(config.scale)
        for name, parameter in self.named_parameters():
            if ".out." in name or name.startswith("tail."):  # quiet branches at the start learn sooner
                parameter.data.mul_(0.1)

    def forward(self, image: Tensor, rows: Rows | None = None, noise: Tensor | None = None) -> Tensor:
        h, w = image.shape[2:]
        x = windows.pad((image - INPUT_MEAN) * INPUT_GAIN, self.config.window)
        rows = rows and rows.padded(*x.shape[2:])
        if self.config.two_pass:  # each view is followed by itself, turned by half a turn
            x, rows = torch.stack([x, x.flip(2, 3)], 1).flatten(0, 1), rows and rows.with_turned()
        x = self.head(x.contiguous(memory_format=torch.channels_last))
        if self.takes_noise and noise is not None:  # as a fourth input plane, it would cost TensorRT 8% more traffic
            levels = noise.repeat_interleave(2) if self.config.two_pass and len(noise) > 1 else noise
            x = x + (levels.view(-1, 1, 1, 1) * NOISE_GAIN * self.noise_shift.view(-1, 1, 1)).to(x.dtype)
        x = self.stages[0](x)
        for i, (dcal, stage) in enumerate(zip(self.dcals, self.stages[1:], strict=True)):
            x = stage(dcal(self.exchanges[i](x) if self.config.two_pass else x, rows))
        x = self.tail(x)
        if self.config.two_pass:  # the sub-pixels of a pixel turn too
            x = (x[::2] + x[1::2].unflatten(1, (3, -1)).flip(2, 3, 4).flatten(1, 2)) / 2
        return self.upsampler(image, x.narrow(2, 0, h).narrow(3, 0, w))
