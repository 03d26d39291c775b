"""Starting one network from another's weights."""

from __future__ import annotations

from dataclasses import replace

import torch
import torch.nn.functional as F

from diffssr.core.errors import DiffssrError
from diffssr.model.compact import CompactNet
from diffssr.model.network import Network


@torch.no_grad()
def transfer(source: Network, target: Network) -> None:
    """Copy what fits. The target may have another scale or strip; a compact one may be larger, but for its channels.

    What is new starts with no effect, so at the same scale a grown network begins as good as its source.
    A new second pass is the exception: it is averaged in from the start, which helps.
    """
    old, new = source.config, target.config
    free = (
        "scale",
        "strip",
        *(("stages", "hidden", "mlp_kernel", "two_pass") if isinstance(target, CompactNet) else ()),
    )
    if type(old) is not type(new) or replace(old, **{name: getattr(new, name) for name in free}) != new:
        raise DiffssrError(f"Weights of {old} do not fit {new}. Give --init a network of the same family and width.")
    weights = source.state_dict()
    for name, tensor in target.state_dict().items():
        if ".out." in name:
            tensor.zero_()
        if name.startswith("tail."):  # each new sub-pixel starts as the old one that it lies in
            nearest = torch.arange(new.scale) * old.scale // new.scale
            tensor.copy_(weights[name].unflatten(0, (3, old.scale, old.scale))[:, nearest][:, :, nearest].flatten(0, 2))
        elif name in weights and name.endswith("fc.weight"):  # a kernel grows or shrinks about its centre
            tensor.copy_(F.pad(weights[name], [(tensor.shape[-1] - weights[name].shape[-1]) // 2] * 4))
        elif name in weights:
            shared = tuple(slice(min(sides)) for sides in zip(tensor.shape, weights[name].shape, strict=True))
            tensor[shared] = weights[name][shared]
