"""The paper's network as a graph. Between convolutions, features are [2, H, W, C]."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike
from torch import nn

from diffssr.export import boundary, layouts, paper_attention
from diffssr.export.graph import Graph, Value
from diffssr.export.weights import array, conv
from diffssr.model import paper


def emit(g: Graph, network: paper.PaperNet, source: Value, dtype: DTypeLike) -> Value:
    """The graph's input to a float32 image, computing in `dtype` between."""
    config = network.config
    with g.scope("head"):
        centred = layouts.channels_first(g, boundary.read(g, source, dtype, paper.MEAN))
        _, _, h, w = centred.shape
        shallow = conv(g, layouts.pad(g, centred, config.window), network.conv_first)
        x = _norm(g, layouts.channels_last(g, shallow), network.norm_first)
    for i, block in enumerate(network.blocks):
        assert isinstance(block, paper.DCAB)
        with g.scope(f"blocks.{i}"):
            y = x
            for j, layer in enumerate(block.layers):
                assert isinstance(layer, paper.DCAL)
                with g.scope(f"layers.{j}"):
                    y = _dcal(g, y, layer)
            x = g.add(layouts.channels_last(g, conv(g, layouts.channels_first(g, y), block.conv)), x)
    with g.scope("tail"):
        y = g.add(conv(g, layouts.channels_first(g, _norm(g, x, network.norm)), network.conv_after_body), shallow)
        y = g.op("LeakyRelu", conv(g, y, network.conv_before_upsample), alpha=0.01)
        for upsample in network.upsample:
            y = layouts.pixel_shuffle(g, conv(g, y, upsample), 2)
        y = layouts.crop(g, conv(g, y, network.conv_last), h * config.scale, w * config.scale)
        return g.add(g.cast(layouts.channels_last(g, y), np.float32), paper.MEAN)


def _norm(g: Graph, x: Value, norm: nn.LayerNorm) -> Value:
    return g.layer_norm(x, array(norm.weight), array(norm.bias), norm.eps)


def _dcal(g: Graph, x: Value, layer: paper.DCAL) -> Value:
    with g.scope("attn"):
        x = g.add(x, paper_attention.differential(g, _norm(g, x, layer.norm1), layer.attn))
    with g.scope("sscam"):
        x = _norm(g, x, layer.sscam.norm)
        x = g.add(x, paper_attention.stereo(g, x, layer.sscam))
    with g.scope("mlp"):
        hidden = g.linear(_norm(g, x, layer.norm2), array(layer.fc1.weight), array(layer.fc1.bias))
        # GELU is an operator only from opset 20.
        hidden = g.mul(g.mul(hidden, 0.5), g.add(g.op("Erf", g.mul(hidden, 1 / math.sqrt(2))), 1))
        y = g.add(g.linear(hidden, array(layer.fc2.weight), array(layer.fc2.bias)), g.reshape(x, -1, x.shape[-1]))
        return g.reshape(y, *x.shape)
