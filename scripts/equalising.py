"""Rescaling a lite network's channels, so that one INT8 range suits all of a tensor's. Its output stays the same."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from diffssr.model.lite import LiteNet, SkipConv

# How far the activations are evened out. The weights that read them grow as uneven, and are rounded to INT8 too.
STRENGTH = 0.75
OUTLIERS = 1e-5  # share of a channel's values that may lie outside its range


@torch.no_grad()
def equalised(source: LiteNet, batches: Iterable[tuple[Tensor, Tensor]]) -> LiteNet:
    """`batches` are low-resolution training views with their noise levels.

    A leaky ReLU commutes with a positive factor, so one convolution can take it out and the next put it back.
    """
    ranges = input_ranges(source, batches)
    network = copy.deepcopy(source)
    convs: list[Any] = [network.head, *network.layers, network.tail]
    kernels = [_kernel(conv) for conv in convs]
    for i, activations in enumerate(ranges):
        factors = activations**STRENGTH / kernels[i + 1].abs().amax((0, 2, 3)) ** (1 - STRENGTH)
        factors /= factors.log().mean().exp()  # the tensor keeps its size, which FP16 and fine-tuning rely on
        kernels[i] /= factors.view(-1, 1, 1, 1)
        convs[i].get_parameter("bias").div_(factors)
        kernels[i + 1] *= factors.view(1, -1, 1, 1)
        if i == 0 and network.takes_noise:
            network.noise_shift.div_(factors)
    for conv, kernel in zip(convs, kernels, strict=True):
        conv.weight.add_(kernel - _kernel(conv))
    return network


def _kernel(conv: nn.Conv2d) -> Tensor:
    return conv.folded() if isinstance(conv, SkipConv) else conv.weight.clone()


def input_ranges(network: LiteNet, batches: Iterable[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """For each convolution after the head, the magnitude that each of its input's channels reaches."""
    seen: dict[nn.Module, list[Tensor]] = {conv: [] for conv in (*network.layers, network.tail)}

    def note(conv: nn.Module, inputs: tuple[Tensor]) -> None:
        seen[conv].append(inputs[0].abs().transpose(0, 1).flatten(1))

    hooks = [conv.register_forward_pre_hook(note) for conv in seen]
    for views, noise in batches:
        network(views, noise=noise)
    for hook in hooks:
        hook.remove()
    return [torch.cat(values, 1).quantile(1 - OUTLIERS, dim=1) for values in seen.values()]
