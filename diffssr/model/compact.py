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
EPS = 1e-5
NOISE_GAIN = 1 / 4


@dataclass(frozen=True)
class CompactConfig(Config):
    channels: int = 32
    hidden: int = 32  # of a residual block
    stages: tuple[int, ...] = (3, 2)  # residual blocks in each stage; a DCAL stands between two stages
    mlp_kernel: int = 1  # of the MLP's first layer; 3 adds arithmetic but no memory traffic
    window: int = 8  # in pixels
    strip: int = 2
    differential: bool = True  # False keeps the first map alone: plain window attention
    two_pass: bool = False  # also run the pair upside down through the same weights, and average the two
    takes_noise: bool = False  # the noise level shifts the first convolution's bias
    max_disparity: int | None = None  # how far each pixel of a wide picture is sure to look for its match
    stem: bool = False  # the head and the first block are two convolutions, not three, for half their traffic
    patch: int = 2  # the side of a window's token, in pixels
    match_channels: int | None = None  # SSCAM matches and fetches this many, within a band of disparities

    def __post_init__(self) -> None:
        self.check(
            sum(map(abs, self.stages)), self.channels, self.hidden, self.window, len(self.stages), strip=self.strip
        )
        self.check(0, self.patch, *(size for size in (self.max_disparity, self.match_channels) if size is not None))
        if self.channels % 8 or self.window % self.patch or self.mlp_kernel not in (1, 3):
            raise DiffssrError(
                "A compact network's channels are a multiple of 8, its window holds whole patches, "
                "and its MLP's kernel is 1 or 3."
            )
        if self.match_channels and (self.match_channels % 8 or self.max_disparity is None):
            raise DiffssrError("A band of disparities needs a max_disparity, and match channels in a multiple of 8.")
        if self.stem and (self.stages[0] < 1 or self.hidden < 8):
            raise DiffssrError("A stem stands for a first residual block, of 8 hidden channels or more.")

    @property
    def multiple(self) -> int:
        """What a picture's sides are padded to. With a band, window attention pads its own few tokens instead."""
        return self.patch if self.match_channels else self.window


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
    """One differential head inside windows. A token is a square patch of pixels, which divides its cost."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        c = config.channels
        self.patch, self.side = config.patch, config.window // config.patch
        self.maps = 2 if config.differential else 1
        self.qkv = nn.Linear(self.patch**2 * c, 3 * c, bias=False)
        self.out = nn.Linear(c, self.patch**2 * c, bias=False)
        self.position_table = nn.Parameter(torch.zeros((2 * self.side - 1) ** 2, self.maps))
        self.lambda_ = nn.Parameter(torch.full((self.maps - 1,), 0.5))

    def position_bias(self) -> Tensor:
        """[map, query, key]."""
        return self.position_table[torch.as_tensor(windows.relative_index(self.side))].permute(2, 0, 1)

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        patch, side = self.patch, self.side
        patches = x.permute(0, 2, 3, 1).reshape(n, h // patch, patch, w // patch, patch, c).transpose(2, 3)
        tokens = windows.pad(self.qkv(patches.flatten(3)).permute(0, 3, 1, 2), side).permute(0, 2, 3, 1)
        q, k, v = windows.to_windows(tokens, side).flatten(0, 1).chunk(3, -1)
        q, k = (t.unflatten(-1, (self.maps, -1)).transpose(1, 2) for t in (q, k))  # [window, map, token, d]
        maps = (q * q.shape[-1] ** -0.5 @ k.mT + self.position_bias()).softmax(-1)
        weights = maps[:, 0] - self.lambda_ * maps[:, 1] if self.maps == 2 else maps[:, 0]
        y = windows.from_windows((weights @ v).unflatten(0, (n, -1)), side, *tokens.shape[1:3])
        y = self.out(windows.crop(y, h // patch, w // patch)).reshape(patches.shape)
        return y.transpose(2, 3).reshape(n, h, w, c).permute(0, 3, 1, 2)


class Descriptor(nn.Module):
    """What SSCAM matches, as [2B, H, W, C]. A dot product of two is their correlation times a temperature."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.conv = conv3x3(channels, width)
        self.log_temperature = nn.Parameter(torch.tensor(3.0))

    def gain(self) -> Tensor:
        return (self.log_temperature.exp() / self.conv.out_channels).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(self.conv(x).permute(0, 2, 3, 1), (self.conv.out_channels,), eps=EPS) * self.gain()


class CorrelationSSCAM(nn.Module):
    """Fetch for each pixel the other view's features at its match. Shared descriptors match from the first step."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        self.strip, self.max_disparity = config.strip, config.max_disparity
        self.descriptor = Descriptor(config.channels, config.channels)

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


class BandedSSCAM(nn.Module):
    """SSCAM on fewer channels, and within a band of disparities. It returns what each pixel's match differs by."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        assert config.match_channels and config.max_disparity
        self.strip = config.strip
        # A rectified pair's disparities are positive, and those of a turned pass negative.
        self.band = (-config.max_disparity if config.two_pass else 0, config.max_disparity)
        self.descriptor = Descriptor(config.channels, config.match_channels)
        self.value = nn.Conv2d(config.channels, config.match_channels, 1, bias=False)

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        own = self.value(x)
        q, v = self.descriptor(x), own.permute(0, 2, 3, 1)
        if rows:
            q, v = rows.rectify(q), rows.rectify(v)
        attend = partial(windows.strip_attention, strip=self.strip, scale=1)
        matched = windows.within_band(attend, q, v, self.band)
        return (rows.restore(matched) if rows else matched).permute(0, 3, 1, 2) - own


class BandedDCAL(nn.Module):
    """Its MLP adds a convolution of the pixel to one of the match, since concatenating them would cost a copy."""

    def __init__(self, config: CompactConfig) -> None:
        super().__init__()
        c, kernel = config.channels, config.mlp_kernel
        self.attn = PatchDiffAttention(config)
        self.sscam = BandedSSCAM(config)
        self.fc = nn.Conv2d(c, 2 * c, kernel, padding=kernel // 2)
        self.match_fc = nn.Conv2d(self.sscam.value.out_channels, 2 * c, kernel, padding=kernel // 2, bias=False)
        self.out = nn.Conv2d(2 * c, c, 1)

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        x = x + self.attn(x)
        return x + self.out(F.relu(self.fc(x) + self.match_fc(self.sscam(x, rows))))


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
        layer = BandedDCAL if config.match_channels else CompactDCAL
        self.dcals = nn.ModuleList(layer(config) for _ in config.stages[1:])
        self.exchanges = nn.ModuleList(Exchange(config.channels) for _ in self.dcals if config.two_pass)
        self.tail, self.upsampler = conv3x3(config.channels, 3 * config.scale**2), Upsampler(config.scale)
        for name, parameter in self.named_parameters():
            if ".out." in name or name.startswith("tail."):  # quiet branches at the start learn sooner
                parameter.data.mul_(0.1)

    def forward(self, image: Tensor, rows: Rows | None = None, noise: Tensor | None = None) -> Tensor:
        h, w = image.shape[2:]
        x = windows.pad((image - INPUT_MEAN) * INPUT_GAIN, self.config.multiple)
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
