"""The compact network as a graph."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from diffssr.export import boundary, layouts
from diffssr.export.graph import Graph, Value
from diffssr.export.weights import array, conv, fusable, pad_heads
from diffssr.model import compact


def emit(g: Graph, network: compact.CompactNet, source: Value, dtype: DTypeLike) -> Value:
    """The graph's input to a float32 image, computing in `dtype` between."""
    scale, two_pass = network.config.scale, network.config.two_pass
    with g.scope("head"):
        centred = layouts.channels_first(g, boundary.read(g, source, dtype, compact.INPUT_MEAN, compact.INPUT_GAIN))
        _, _, h, w = centred.shape
        x = layouts.pad(g, centred, network.config.window)
        if two_pass:
            x = layouts.channels_first(g, layouts.with_turned(g, layouts.channels_last(g, x)))
        x = conv(g, x, network.head)
    for i, stage in enumerate(network.stages):
        if i and two_pass:
            with g.scope(f"exchanges.{i - 1}"):
                x = _exchange(g, x, network.exchanges[i - 1])
        if i:
            with g.scope(f"dcals.{i - 1}"):
                x = _dcal(g, x, network.dcals[i - 1])
        for j, block in enumerate(stage.children()):
            assert isinstance(block, compact.Residual)
            with g.scope(f"stages.{i}.{j}"):
                x = g.add(conv(g, g.op("Relu", conv(g, x, block.conv)), block.out), x)
    with g.scope("tail"):
        # Channels last, the shuffle, the resize and the output's rounding all share one kernel, where FP32 is free.
        order = np.arange(3 * scale**2).reshape(3, -1).T.flatten()
        weight, bias = array(network.tail.weight)[order], array(network.tail.bias)[order]
        detail = g.conv(x, weight, bias)
        if two_pass:
            detail = layouts.channels_first(g, layouts.sum_passes(g, layouts.channels_last(g, detail), 3))
        detail = layouts.channels_last(g, layouts.crop(g, detail, h, w))
        detail = g.reshape(g.transpose(g.reshape(detail, 2, h, w, scale, -1), 0, 1, 3, 2, 4), 2, h * scale, -1, 3)
        scales = g.constant([1, scale, scale, 1], np.float32)
        smooth = g.op("Resize", boundary.read(g, source, np.float32), None, scales, shape=detail.shape, mode="linear")
        return g.add(g.mul(g.cast(detail, np.float32), compact.DETAIL_GAIN / (2 if two_pass else 1)), smooth)


def _exchange(g: Graph, x: Value, exchange: object) -> Value:
    assert isinstance(exchange, compact.Exchange)
    other = layouts.channels_first(g, layouts.other_pass(g, layouts.channels_last(g, x)))
    return g.add(conv(g, other, exchange.out), x)


def _dcal(g: Graph, x: Value, dcal: object) -> Value:
    assert isinstance(dcal, compact.CompactDCAL)
    with g.scope("attn"):
        x = g.add(x, layouts.channels_first(g, _window_attention(g, layouts.channels_last(g, x), dcal.attn)))
    with g.scope("sscam"):
        matched = _sscam(g, x, dcal.sscam)
    with g.scope("mlp"):
        # W [x, m - x] = (W_x - W_m) x + W_m m
        of_own, of_difference = np.split(array(dcal.fc.weight), 2, 1)
        weight = np.concatenate([of_own - of_difference, of_difference], 1)
        hidden = g.op("Relu", g.conv(g.concat([x, matched], 1), weight, array(dcal.fc.bias)))
        return g.add(conv(g, hidden, dcal.out), x)


def _window_attention(g: Graph, x: Value, attn: compact.PatchDiffAttention) -> Value:
    """(A1 - lambda A2) V never fuses. As A1 V - lambda A2 V it is two plain heads, subtracted by the projection."""
    q, k, v = np.split(array(attn.qkv.weight), 3)
    maps, width = attn.maps, fusable(len(v))
    weights = (q * (len(q) / maps) ** -0.5, k, np.tile(v, (maps, 1)))
    out = np.concatenate([array(attn.out.weight).T * share for share in (1, *-array(attn.lambda_))])

    tokens = layouts.to_windows(g, x, attn.window, compact.PATCH)
    queries, keys, values = (
        g.reshape(g.linear(tokens, pad_heads(w, maps, width)), tokens.shape[0], -1, width) for w in weights
    )
    heads = g.reshape(g.attention(queries, keys, values, array(attn.position_bias())), -1, maps * width)
    return layouts.from_windows(g, g.linear(heads, pad_heads(out, maps, width).T), x.shape, attn.window, compact.PATCH)


def _sscam(g: Graph, x: Value, sscam: compact.CorrelationSSCAM) -> Value:
    n, c, h, w = x.shape
    gain = np.full(c, array(sscam.descriptor.gain()))
    descriptors = g.layer_norm(layouts.channels_last(g, conv(g, x, sscam.descriptor.conv)), gain, 0 * gain, compact.EPS)
    keys, values = (g.take(t, 0, np.roll(np.arange(n), n // 2)) for t in (descriptors, layouts.channels_last(g, x)))
    bands = []
    for band in layouts.strip_bands(g, h, w, sscam.strip, n):
        q, k, v = (layouts.to_strips(g, t, *band) for t in (descriptors, keys, values))
        bands.append(layouts.from_strips(g, g.attention(q, k, v), n, w))
    return layouts.channels_first(g, g.concat(bands, 1))
