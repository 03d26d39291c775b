"""The paper's two attentions, rewritten so that each is one matrix product and one fused kernel.

Both append a few constant channels to their input: a one-hot code of the token's region. The code sums to one,
so it carries the projections' biases, which would otherwise be kernels of their own. In rolled windows it also
carries the mask, so no mask tensor exists.
"""

from __future__ import annotations

import numpy as np
from torch import nn

from diffssr.export import layouts
from diffssr.export.graph import Graph, Value
from diffssr.export.weights import Array, array, fusable, pad_heads
from diffssr.model import paper, windows

REGIONS = 4


def _with_code(g: Graph, x: Value, shift: int) -> Value:
    _, h, w, c = x.shape
    regions, code = windows.wrap_regions(h, w, shift), np.arange(fusable(c + REGIONS) - c)
    rows, columns = regions[:, :1, None] // 2 == code // 2, regions[:1, :, None] % 2 == code % 2
    # Zeros made from the input keep the simplifier from storing this outer product at the image's size.
    zeros = g.mul(g.slice(x, 3, 0, 1), 0)
    return g.concat([x, g.mul(g.add(zeros, rows), columns)], 3)


def _coded(linear: nn.Linear) -> Array:
    """The weight that applies a linear layer, with its bias, to a coded input."""
    weight, bias = array(linear.weight), array(linear.bias)
    extra = fusable(linear.in_features + REGIONS) - linear.in_features
    return np.concatenate([weight, np.tile(bias[:, None], extra)], 1)


def differential(g: Graph, x: Value, attn: paper.DiffAttention) -> Value:
    """A1 V and A2 V from one attention with twice the queries.

    A head's K holds both maps' keys side by side, which makes it as wide as V. Each map's Q is zero over the other's.
    """
    _, h, w, c = x.shape
    heads, d, width = attn.heads, attn.width, fusable(2 * attn.width + REGIONS)
    shift = windows.window_shift(h, w, attn.window, attn.odd)
    q, k, v = (
        pad_heads(_coded(p), heads, width).reshape(heads, width, -1) for p in (attn.q_proj, attn.k_proj, attn.v_proj)
    )
    q *= d**-0.5
    if shift:  # their product is 0 within a region and MASKED across two
        mask = np.s_[:, 2 * d : 2 * d + REGIONS, c : c + REGIONS]
        q[mask], k[mask] = windows.MASKED * (1 - np.eye(REGIONS)), np.eye(REGIONS)
    q1, q2 = q.copy(), q
    q1[:, d : 2 * d] = q2[:, :d] = 0

    tokens = layouts.to_windows(g, _with_code(g, layouts.roll(g, x, -shift, 1, 2), shift), attn.window)
    count = attn.window**2
    keys, values = (g.reshape(g.linear(tokens, w.reshape(heads * width, -1)), count, -1, width) for w in (k, v))
    both = g.constant(np.stack([q1, q2]).reshape(2, heads * width, -1).swapaxes(1, 2), x.dtype)
    queries = g.reshape(g.matmul(g.reshape(tokens, 1, -1, tokens.shape[-1]), both), 2 * count, -1, width)
    y = g.attention(queries, keys, values, array(attn.position_bias()).reshape(heads, 2 * count, count))
    y = g.add(g.slice(y, 0, 0, count), g.mul(g.slice(y, 0, count, 2 * count), -array(attn.lambda_())))
    filled = 2 * d / width  # the padding dilutes the mean square by this much
    y = g.unit_rms(y, paper.EPS * filled)
    out = pad_heads(array(attn.out_proj.weight).T, heads, width).T * (1 - paper.LAMBDA_INIT) * filled**0.5
    y = layouts.from_windows(g, g.linear(g.reshape(y, -1, heads * width), out), x.shape, attn.window)
    return layouts.roll(g, y, shift, 1, 2)


def stereo(g: Graph, x: Value, sscam: paper.SSCAM) -> Value:
    """SSCAM's branch. Q and K are projected apart, since TensorRT copies a tensor that serves as both."""
    _, h, w, c = x.shape
    width = fusable(c)
    keys = [_coded(p) for p in (sscam.l_proj1, sscam.r_proj1)]
    queries = [weight * c**-0.5 for weight in keys]
    values = [
        _coded(p) * array(gain)[:, None] for p, gain in ((sscam.l_proj2, sscam.gamma), (sscam.r_proj2, sscam.beta))
    ]
    coded, bands = _with_code(g, layouts.roll(g, x, -sscam.shift, 1), 0), []
    for band in layouts.strip_bands(g, h, w, sscam.strip):
        views = [layouts.to_strips(g, g.slice(coded, 0, eye, eye + 1), *band) for eye in (0, 1)]
        attended = []
        for own, other in ((0, 1), (1, 0)):
            q, k, v = (
                g.reshape(g.linear(views[eye], pad_heads(weights[eye], 1, width)), views[eye].shape[0], -1, width)
                for weights, eye in ((queries, own), (keys, other), (values, other))
            )
            attended.append(layouts.from_strips(g, g.attention(q, k, v), 1, w))
        bands.append(g.concat(attended, 0))
    return layouts.roll(g, g.slice(g.concat(bands, 1), 3, 0, c), sscam.shift, 1)
