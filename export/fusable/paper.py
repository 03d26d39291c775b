"""The paper's two attentions, each as matrix products around one fused kernel, and its MLP.

Both attentions append a few constant channels to their input: a one-hot code of the token's region. The code sums to
one, so it carries the projections' biases, which would otherwise be kernels of their own. In rolled windows it also
carries the mask, so no mask tensor exists.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from diffssr.export.fusable.attention import attention, from_strips, head_width, pad_heads, to_strips
from diffssr.model import paper, windows
from diffssr.model.rows import Rows

REGIONS = 4


class FusableDiffAttention(nn.Module):
    """A1 V and A2 V from one attention with twice the queries.

    A head's K holds both maps' keys side by side, which makes it as wide as V. Each map's Q is zero over the other's.
    """

    def __init__(self, original: paper.DiffAttention) -> None:
        super().__init__()
        c, heads, d = original.q_proj.in_features, original.heads, original.width
        self.window, self.odd, self.width = original.window, original.odd, head_width(2 * d + REGIONS)
        q, k, v = (
            pad_heads(_coded(p), heads, self.width).unflatten(0, (heads, -1))
            for p in (original.q_proj, original.k_proj, original.v_proj)
        )
        q *= d**-0.5
        # Their product is 0 within a region and MASKED across two. An image that is not rolled is one region.
        mask = slice(None), slice(2 * d, 2 * d + REGIONS), slice(c, c + REGIONS)
        q[mask], k[mask] = windows.MASKED * (1 - torch.eye(REGIONS)), torch.eye(REGIONS)
        both = torch.stack([q, q])
        both[0, :, d : 2 * d] = both[1, :, :d] = 0
        self.q, self.k, self.v = (weight.flatten(-3, -2).mT.contiguous() for weight in (both, k, v))
        self.bias = original.position_bias().reshape(heads, -1, self.window**2)
        self.lambda_ = float(original.lambda_())
        filled = 2 * d / self.width  # the padding dilutes the mean square by this much
        self.eps = paper.EPS * filled
        self.out = pad_heads(original.out_proj.weight.T, heads, self.width) * (1 - paper.LAMBDA_INIT) * filled**0.5

    def forward(self, x: Tensor) -> Tensor:
        (n, h, w, c), side, width = x.shape, self.window, self.width
        shift, grid = windows.window_shift(h, w, side, self.odd), (n * h // side, side, w // side, side, -1)
        tokens = _with_code(_rolled(x, -shift, 1, 2), shift).reshape(grid).permute(1, 3, 0, 2, 4).flatten(0, 3)
        k, v = ((tokens @ weight).view(side**2, -1, width) for weight in (self.k, self.v))
        q = (tokens[None] @ self.q).view(2 * side**2, -1, width)
        both = attention(q, k, v, self.bias)
        y = both[: side**2] - self.lambda_ * both[side**2 :]
        y = y / ((y * y).mean(-1, keepdim=True) + self.eps).sqrt()
        y = (y.reshape(n * h * w, -1) @ self.out).view(side, side, grid[0], grid[2], c).permute(2, 0, 3, 1, 4)
        return _rolled(y.reshape(x.shape), shift, 1, 2)


class FusableSSCAM(nn.Module):
    """Q and K are projected apart, since TensorRT copies a tensor that serves as both."""

    def __init__(self, original: paper.SSCAM) -> None:
        super().__init__()
        c = len(original.beta)
        self.norm, self.strip, self.shift, self.width = original.norm, original.strip, original.shift, head_width(c)
        keys = [_coded(p) for p in (original.l_proj1, original.r_proj1)]
        values = [_coded(original.l_proj2) * original.gamma[:, None], _coded(original.r_proj2) * original.beta[:, None]]
        self.q, self.k, self.v = (
            [pad_heads(weight, 1, self.width).T.contiguous() for weight in eyes]
            for eyes in ([key * c**-0.5 for key in keys], keys, values)
        )

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        x = self.norm(x)
        return x + (rows.restore(self._branch(rows.rectify(x))) if rows else self._branch(x))

    def _branch(self, x: Tensor) -> Tensor:
        _, h, w, c = x.shape
        coded, bands = _with_code(_rolled(x, -self.shift, 1), 0), []
        for start, stop, height in windows.strip_bands(h, self.strip):
            views = [to_strips(coded[eye : eye + 1, start:stop], height).flatten(0, 1) for eye in (0, 1)]
            attended = []
            for own, other in ((0, 1), (1, 0)):
                parts = ((self.q, own), (self.k, other), (self.v, other))
                q, k, v = ((views[eye] @ weights[eye]).view(height * w, -1, self.width) for weights, eye in parts)
                attended.append(from_strips(attention(q, k, v), 1, w))
            bands.append(torch.cat(attended))
        return _rolled(torch.cat(bands, 1)[..., :c], self.shift, 1)


class FusableDCAL(nn.Module):
    """Only at rank 2 do the MLP's biases and its residual share a kernel with its matrix products."""

    def __init__(self, original: paper.DCAL) -> None:
        super().__init__()
        self.norm1, self.attn, self.sscam = original.norm1, original.attn, original.sscam
        self.norm2, self.fc1, self.fc2 = original.norm2, original.fc1, original.fc2
        self.mlp: Callable[..., Tensor] = type(original).mlp

    def forward(self, x: Tensor, rows: Rows | None = None) -> Tensor:
        x = self.sscam(x + self.attn(self.norm1(x)), rows)
        return (self.mlp(self, self.norm2(x).flatten(0, 2)) + x.flatten(0, 2)).view(x.shape)


def _rolled(x: Tensor, shift: int, *axes: int) -> Tensor:
    """As a gather, which joins its neighbours' kernel."""
    for axis in axes if shift else ():
        x = x.index_select(axis, (torch.arange(x.shape[axis]) - shift + abs(shift) * x.shape[axis]) % x.shape[axis])
    return x


def _with_code(x: Tensor, shift: int) -> Tensor:
    _, h, w, c = x.shape
    codes = range(head_width(c + REGIONS) - c)
    rows = torch.tensor([[[float(code // 2 == (y >= h - shift)) for code in codes]] for y in range(h)])
    columns = torch.tensor([[float(code % 2 == (x >= w - shift)) for code in codes] for x in range(w)])
    # Zeros made from the input keep the simplifier from storing this outer product at the image's size.
    return torch.cat([x, (x[..., :1] * 0 + rows) * columns], 3)


def _coded(linear: nn.Linear) -> Tensor:
    """The weight that applies a linear layer, with its bias, to a coded input."""
    extra = head_width(linear.in_features + REGIONS) - linear.in_features
    return torch.cat([linear.weight, linear.bias[:, None].expand(-1, extra)], 1)


SWAPS = {paper.DiffAttention: FusableDiffAttention, paper.SSCAM: FusableSSCAM, paper.DCAL: FusableDCAL}
