"""Starting one network from another's weights."""

from __future__ import annotations

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from diffssr.core.errors import DiffssrError
from diffssr.model.compact import INPUT_GAIN, INPUT_MEAN, CompactConfig, CompactNet
from diffssr.model.network import Config, Network

COMPACT_FREE = ("stages", "hidden", "mlp_kernel", "two_pass", "takes_noise", "max_disparity", "stem")


def fitted(preset: Config, source: Config) -> Config:
    """The preset, with those of the source's settings that no transfer can change."""
    if not (isinstance(preset, CompactConfig) and isinstance(source, CompactConfig)):
        return preset
    return replace(
        preset,
        stem=preset.stem or source.stem,
        window=source.window,
        patch=source.patch,
        match_channels=source.match_channels,
    )


@torch.no_grad()
def transfer(source: Network, target: Network) -> None:
    """Copy what fits. The target may have another scale or strip; a compact one may be larger, but for its channels.

    What is new starts with no effect, so at the same scale a grown network begins as good as its source.
    A new second pass is the exception: it is averaged in from the start, which helps. A new stem
    is close to the layers that it stands for, and a few hundred steps mend the rest.
    """
    old, new = source.config, target.config
    if old == new:
        target.load_state_dict(source.state_dict())
        return
    free = ("scale", "strip", *(COMPACT_FREE if isinstance(target, CompactNet) else ()))
    if type(old) is not type(new) or replace(old, **{name: getattr(new, name) for name in free}) != new:
        raise DiffssrError(f"Weights of {old} do not fit {new}. Give --init a network of the same family and width.")
    weights = source.state_dict()
    if isinstance(source, CompactNet) and isinstance(target, CompactNet) and target.config.stem > source.config.stem:
        weights |= _stem(weights)
    for name, tensor in target.state_dict().items():
        if ".out." in name or name.endswith("mix.weight"):
            tensor.zero_()
        if name.startswith("tail."):  # each new sub-pixel starts as the old one that it lies in
            nearest = torch.arange(new.scale) * old.scale // new.scale
            tensor.copy_(weights[name].unflatten(0, (3, old.scale, old.scale))[:, nearest][:, :, nearest].flatten(0, 2))
        elif name in weights and name.endswith("fc.weight"):  # a kernel grows or shrinks about its centre
            tensor.copy_(F.pad(weights[name], [(tensor.shape[-1] - weights[name].shape[-1]) // 2] * 4))
        elif name in weights:
            shared = tuple(slice(min(sides)) for sides in zip(tensor.shape, weights[name].shape, strict=True))
            tensor[shared] = weights[name][shared]


def _stem(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A stem's weights, from a head and the block after it. The weakest hidden channels now carry the picture."""
    head, conv, mix = (weights[f"{name}.weight"] for name in ("head", "stages.0.0.conv", "stages.0.0.out"))
    wide = F.conv_transpose2d(conv, head)  # composes the two kernels
    bias = weights["stages.0.0.conv.bias"] + conv.sum((2, 3)) @ weights["head.bias"]
    lift = INPUT_MEAN * INPUT_GAIN  # lifted, the picture passes the ReLU
    weakest = (wide.flatten(1).norm(dim=1) * mix.transpose(0, 1).flatten(1).norm(dim=1)).argsort()[:3]
    mix = mix.clone()
    wide[weakest], bias[weakest], mix[:, weakest] = F.pad(torch.eye(3)[..., None, None], [2] * 4), lift, head
    mix_bias = weights["stages.0.0.out.bias"] + weights["head.bias"] - lift * head.sum((1, 2, 3))
    return {"head.weight": wide, "head.bias": bias, "stages.0.0.mix.weight": mix, "stages.0.0.mix.bias": mix_bias}
