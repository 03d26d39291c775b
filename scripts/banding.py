"""From a compact network with full-width SSCAM to a banded one that computes nearly the same, to train on from."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from diffssr.model.compact import CompactConfig, CompactNet

LAYER = "dcals.0"


@torch.no_grad()
def banded(source: CompactNet, config: CompactConfig, pairs: Iterable[Tensor]) -> CompactNet:
    """`pairs` are low-resolution training pairs. They show which directions of the features matter most."""
    assert config.match_channels
    weights = source.state_dict()
    old = {name.removeprefix(f"{LAYER}."): weights.pop(name) for name in list(weights) if name.startswith(LAYER)}
    descriptors, differences = _second_moments(source, pairs)
    new = old | _descriptor(old, descriptors, config.match_channels) | _mlp(old, differences, config.match_channels)
    new |= _tokens(old, source.config, config.patch // source.config.patch)
    target = CompactNet(config)
    target.load_state_dict(weights | {f"{LAYER}.{name}": tensor for name, tensor in new.items()})
    return target.eval()


def _second_moments(source: CompactNet, pairs: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Of the descriptors, and of what a match differs from its pixel by."""
    descriptors: list[Tensor] = []
    differences: list[Tensor] = []
    hooks = (
        source.get_submodule(f"{LAYER}.sscam.descriptor").register_forward_hook(
            lambda _module, _inputs, output: descriptors.append(output.flatten(0, 2))
        ),
        source.get_submodule(f"{LAYER}.sscam").register_forward_hook(
            lambda _module, inputs, output: differences.append((output - inputs[0]).permute(0, 2, 3, 1).flatten(0, 2))
        ),
    )
    for pair in pairs:
        source(pair)
    for hook in hooks:
        hook.remove()
    return torch.cat(descriptors).T.cov(), torch.cat(differences).T.cov()


def _descriptor(old: dict[str, Tensor], covariance: Tensor, width: int) -> dict[str, Tensor]:
    """The principal components. They go into the directions that the new layer norm's centring leaves alone."""
    components = torch.linalg.eigh(covariance).eigenvectors[:, 1 - width :]
    centred = torch.linalg.eigh(torch.eye(width) - 1 / width).eigenvectors[:, 1:]
    projection = centred @ components.T
    names = "sscam.descriptor.conv.weight", "sscam.descriptor.conv.bias"
    return {name: torch.tensordot(projection, old[name], 1) for name in names}


def _mlp(old: dict[str, Tensor], covariance: Tensor, width: int) -> dict[str, Tensor]:
    """Reduced-rank regression: the values are the mixes of channels from which the MLP's input is best restored."""
    of_own, of_difference = old["fc.weight"].chunk(2, 1)
    root = torch.linalg.cholesky(covariance)
    use = torch.einsum("oiyx,ojyx->ij", of_difference, of_difference)
    kept = torch.linalg.eigh(root.T @ use @ root).eigenvectors[:, -width:]
    value = torch.linalg.qr(root.inverse().T @ kept).Q.T
    restore = covariance @ value.T @ (value @ covariance @ value.T).inverse()
    return {
        "fc.weight": of_own,
        "sscam.value.weight": value[..., None, None],
        "match_fc.weight": torch.einsum("oiyx,im->omyx", of_difference, restore),
    }


def _tokens(old: dict[str, Tensor], config: CompactConfig, factor: int) -> dict[str, Tensor]:
    """A larger token starts as the mean of the smaller ones that it covers."""

    def tiled(weight: Tensor) -> Tensor:
        return (
            weight.unflatten(1, (config.patch, config.patch, config.channels)).repeat(1, factor, factor, 1).flatten(1)
        )

    return {
        "attn.qkv.weight": tiled(old["attn.qkv.weight"]) / factor**2,
        "attn.out.weight": tiled(old["attn.out.weight"].T).T,
    }
