"""The training loss."""

from __future__ import annotations

import torch
from torch import Tensor

from diffssr.model.compact import Descriptor
from diffssr.model.network import Network
from diffssr.train.recipe import Recipe

STRIP_STRIDE = 4  # a quarter of the strips teaches matching as well as all of them


def training_loss(network: Network, lr: Tensor, hr: Tensor, flow: Tensor, covered: Tensor, recipe: Recipe) -> Tensor:
    """Charbonnier loss, plus a push for each SSCAM towards the known matches, and one against a covered lens."""
    descriptors: list[Tensor] = []
    hooks = [
        module.register_forward_hook(lambda _module, _inputs, output: descriptors.append(output))
        for module in network.modules()
        if isinstance(module, Descriptor) and recipe.match_weight
    ]
    output: Tensor = network(lr)
    for hook in hooks:
        hook.remove()
    loss = _charbonnier(output, hr, recipe)
    if recipe.covered_weight and covered.any():
        # The truth alone teaches this slowly: what a covered lens costs is lost among the errors that nothing mends.
        first, pairs = lr[: len(covered)][covered], int(covered.sum())
        with torch.no_grad():
            alone = network(torch.cat([first, first]))[:pairs]
        drift = _charbonnier(output[: len(covered)][covered], alone, recipe)
        loss = loss + recipe.covered_weight * pairs / len(lr) * drift
    for descriptor in descriptors:
        upright = descriptor[:: len(descriptor) // len(lr)]  # a two-pass network's other pass does not fit the flow
        loss = loss + recipe.match_weight * match_loss(upright, flow, network.config.strip)
    return loss


def _charbonnier(output: Tensor, target: Tensor, recipe: Recipe) -> Tensor:
    return ((output.float() - target).square() + recipe.charbonnier**2).sqrt().mean()


def match_loss(descriptors: Tensor, flow: Tensor, strip: int) -> Tensor:
    """Cross-entropy of the first view's attention against the two pixels on either side of each match."""
    _, h, w, _ = flow.shape
    strip = min(strip, h)
    first, second, flow = (
        t[:, : h - h % strip, :w].reshape(-1, strip * w, t.shape[-1])[::STRIP_STRIDE]
        for t in (*descriptors.chunk(2), flow)
    )
    token = torch.arange(strip * w, device=flow.device)
    x, y = token % w + flow[..., 0], token // w + flow[..., 1].round()
    known = (x >= 0) & (x < w - 1) & (y >= 0) & (y < strip)
    target = torch.where(known, y * w + x, 0)
    before, share = target.long(), target.frac()
    log_attention = (first @ second.mT).float().log_softmax(-1)
    picked = log_attention.gather(-1, torch.stack([before, before + 1], -1).clamp_max(strip * w - 1))
    return -(torch.lerp(picked[..., 0], picked[..., 1], share) * known).mean()
