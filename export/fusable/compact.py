"""The compact network's attentions and upsampler, with the least memory traffic."""

from __future__ import annotations

import copy
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.export.fusable.attention import attention, from_strips, head_width, pad_heads, to_strips
from diffssr.model import compact, windows
from diffssr.model.rows import Rows


class FusablePatchAttention(nn.Module):
    """(A1 - lambda A2) V never fuses. A1 V and A2 V come from one attention with twice the queries.

    Its keys hold both maps' side by side, which makes them as wide as V, and each map's queries are zero over the
    other's. The projections are strided convolutions, so only tokens are ever reordered, and never the image.
    """

    def __init__(self, original: compact.PatchDiffAttention) -> None:
        super().__init__()
        c, maps = original.out.in_features, original.maps
        self.patch, self.side, self.width = original.patch, original.side, head_width(c)
        q, k, v = original.qkv.weight.chunk(3)
        qkv = pad_heads(torch.cat([q * (c / maps) ** -0.5, k, v]), 3, self.width)
        out = pad_heads(original.out.weight.T, 1, self.width)
        kernel = (self.patch, self.patch, c)
        self.qkv, self.out = (weight.unflatten(1, kernel).permute(0, 3, 1, 2) for weight in (qkv, out))
        self.of_map = pad_heads(torch.eye(maps).repeat_interleave(c // maps, 0), 1, self.width).T[:, None, None]
        self.bias = original.position_bias().reshape(1, -1, self.side**2).repeat(2, 1, 1)  # one head never fuses
        self.shares = [1.0, *(-original.lambda_).tolist()]

    def forward(self, x: Tensor) -> Tensor:
        side, width = self.side, self.width
        tokens = F.conv2d(x, self.qkv, stride=self.patch)
        qkv = windows.pad(tokens, side).permute(0, 2, 3, 1)
        n, h, w, _ = qkv.shape
        grid = (n * (h // side), side, w // side, side, width)
        q, k, v = (t.reshape(grid).permute(1, 3, 0, 2, 4).reshape(side**2, -1, width) for t in qkv.split(width, -1))
        first, *others = attention((q * self.of_map).flatten(0, 1), k, v, self.bias).split(side**2)
        y = sum((share * other for share, other in zip(self.shares[1:], others, strict=True)), first)
        y = y.reshape(side, side, grid[0], grid[2], width).permute(2, 0, 3, 1, 4).reshape(n, h, w, width)
        y = windows.crop(y, *tokens.shape[2:])
        return F.conv_transpose2d(y.permute(0, 3, 1, 2), self.out, stride=self.patch)


class FusableDescriptor(nn.Module):
    """With the mean taken out in the weights, the norm writes no tensor between its two kernels."""

    def __init__(self, original: compact.Descriptor) -> None:
        super().__init__()
        self.conv, self.gain = copy.deepcopy(original.conv), float(original.gain())
        for parameter in self.conv.parameters():
            parameter.sub_(parameter.mean(0))

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv(x)
        return (y / ((y * y).mean(1, keepdim=True) + compact.EPS).sqrt() * self.gain).permute(0, 2, 3, 1)


class FusableCorrelationSSCAM(nn.Module):
    def __init__(self, original: compact.CorrelationSSCAM) -> None:
        super().__init__()
        self.strip, self.max_disparity, self.descriptor = original.strip, original.max_disparity, original.descriptor

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        q, v = self.descriptor(x), x.permute(0, 2, 3, 1)
        if rows:
            q, v = rows.rectify(q), rows.rectify(v)
        # One attention for each eye: then a view's descriptors are written once, as its queries and the other's keys.
        (left, right), values = q.chunk(2), v.chunk(2)
        eyes = (left, right, values[1]), (right, left, values[0])
        attend = partial(_strip_attention, strip=self.strip)
        matched = torch.cat([windows.in_blocks(attend, *eye, self.max_disparity) for eye in eyes])
        return (rows.restore(matched) if rows else matched).permute(0, 3, 1, 2)


def _strip_attention(q: Tensor, k: Tensor, v: Tensor, strip: int) -> Tensor:
    n, h, w, _ = q.shape
    bands = [
        from_strips(attention(*(to_strips(t[:, start:stop], height) for t in (q, k, v))), n, w)
        for start, stop, height in windows.strip_bands(h, strip)
    ]
    return torch.cat(bands, 1)


class FusableBandedDCAL(nn.Module):
    """Subtracting a pixel's own value is folded into `fc`, so the values need not stay in memory until the merge."""

    def __init__(self, original: compact.BandedDCAL) -> None:
        super().__init__()
        sscam = original.sscam
        self.attn, self.match_fc, self.out = original.attn, original.match_fc, original.out
        self.strip, self.band = sscam.strip, sscam.band
        self.descriptor, self.value = FusableDescriptor(sscam.descriptor), sscam.value
        self.fc = copy.deepcopy(original.fc)
        self.fc.weight.sub_(torch.einsum("omyx,mi->oiyx", original.match_fc.weight, sscam.value.weight.flatten(1)))

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        x = x + self.attn(x)
        q, v = self.descriptor(x), self.value(x).permute(0, 2, 3, 1)
        if rows:
            q, v = rows.rectify(q), rows.rectify(v)
        matched = windows.within_band(partial(_strip_attention, strip=self.strip), q, v, self.band)
        matched = (rows.restore(matched) if rows else matched).permute(0, 3, 1, 2)
        return x + self.out(F.relu(self.fc(x) + self.match_fc(matched)))


class FusableMatchConv(nn.Module):
    """W [x, m - x] = (W_x - W_m) x + W_m m."""

    def __init__(self, original: compact.MatchConv) -> None:
        super().__init__()
        of_own, of_difference = original.weight.chunk(2, 1)
        self.weight = torch.cat([of_own - of_difference, of_difference], 1)
        self.bias, self.padding = original.bias, original.padding

    def forward(self, x: Tensor, matched: Tensor) -> Tensor:
        return F.conv2d(torch.cat([x, matched], 1), self.weight, self.bias, padding=self.padding)


class FusableUpsampler(nn.Module):
    """Channels last, the shuffle, the resize and the output's rounding all share one kernel."""

    def __init__(self, original: compact.Upsampler) -> None:
        super().__init__()
        self.scale = original.scale

    def forward(self, image: Tensor, x: Tensor) -> Tensor:
        (n, c, h, w), s = image.shape, self.scale
        detail = x.permute(0, 2, 3, 1).reshape(n, h, w * c, s, s).permute(0, 1, 3, 2, 4)
        detail = detail.reshape(n * h * s, w, c, s).transpose(2, 3).reshape(n, h * s, w * s, c)
        if torch.onnx.is_in_onnx_export():  # PyTorch has no channels-last resize to trace
            given = (image.permute(0, 2, 3, 1), None, torch.tensor([1.0, s, s, 1.0]))
            smooth = torch.onnx.ops.symbolic("Resize", given, {"mode": "linear"}, dtype=x.dtype, shape=detail.shape)
        else:
            smooth = F.interpolate(image, scale_factor=s, mode="bilinear").permute(0, 2, 3, 1)
        return (smooth + compact.DETAIL_GAIN * detail).permute(0, 3, 1, 2)


SWAPS = {
    compact.PatchDiffAttention: FusablePatchAttention,
    compact.Descriptor: FusableDescriptor,
    compact.MatchConv: FusableMatchConv,
    compact.CorrelationSSCAM: FusableCorrelationSSCAM,
    compact.BandedDCAL: FusableBandedDCAL,
    compact.Upsampler: FusableUpsampler,
}
