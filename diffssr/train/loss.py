"""The training loss."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.model.compact import Descriptor
from diffssr.model.network import Network
from diffssr.model.rows import Rows
from diffssr.train.recipe import Recipe

STRIP_STRIDE = 4  # a quarter of the strips teaches matching as well as all of them
FAINT = 10  # the mean square of fine detail, in levels, at which it counts as half faint


def upscale(network: Network, lr: Tensor, noise: Tensor, offsets: Tensor | None) -> Tensor:
    """Run a network, with the noise levels and the rows if it takes them."""
    extras: dict[str, Any] = {"noise": noise} if network.takes_noise else {}
    if offsets is not None and network.takes_grids:
        extras["rows"] = Rows(*offsets)
    output: Tensor = network(lr, **extras)
    return output


class TrainingLoss(nn.Module):
    """Charbonnier loss, plus a push for each SSCAM towards the known matches, and one against a covered lens.

    It is one module with its network, so that DistributedDataParallel sees one call a step in every process.
    """

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(
        self, lr: Tensor, hr: Tensor, flow: Tensor, covered: Tensor, noise: Tensor, offsets: Tensor | None = None
    ) -> Tensor:
        """The arguments are a `Batch`'s."""
        network, recipe = self.network, self.recipe
        descriptors: list[Tensor] = []
        hooks = [
            module.register_forward_hook(lambda _module, _inputs, output: descriptors.append(output))
            for module in network.modules()
            if isinstance(module, Descriptor) and recipe.match_weight
        ]
        output = upscale(network, lr, noise, offsets)
        for hook in hooks:
            hook.remove()
        weights = None
        if recipe.faint_weight:  # a small network would otherwise spend nothing on texture of a level or two
            weights = 1 + recipe.faint_weight * faintness(lr, network.config.scale)
        loss = _charbonnier(output, hr, recipe, weights)
        if recipe.covered_weight and covered.any():
            # The ground truth teaches this slowly: what a covered lens costs is lost among errors that nothing mends.
            first = covered.nonzero()[:, 0]
            twice = first.repeat(2)
            with torch.no_grad():
                alone = upscale(network, lr[twice], noise[twice], None if offsets is None else offsets[:, twice])
            drift = _charbonnier(output[first], alone[: len(first)], recipe)
            loss = loss + recipe.covered_weight * len(first) / len(lr) * drift
        for descriptor in descriptors:
            upright = descriptor[:: len(descriptor) // len(lr)]  # a second pass does not fit the flow
            if offsets is not None:
                upright = Rows(*offsets).padded(*upright.shape[1:3]).rectify(upright)
            loss = loss + recipe.match_weight * match_loss(upright, flow, network.config.strip)
        return loss


def _charbonnier(output: Tensor, target: Tensor, recipe: Recipe, weights: Tensor | None = None) -> Tensor:
    errors = ((output.float() - target).square() + recipe.charbonnier**2).sqrt()
    return (errors if weights is None else errors * weights).mean()


def faintness(lr: Tensor, scale: int) -> Tensor:
    """For each output pixel, 1 where the input is flat and 0 where it has strong detail.

    It depends on the input alone, so weighting by it does not change what the best output is.
    """
    green = lr[:, 1:2] * 255
    detail = green - F.avg_pool2d(green, 3, 1, 1, count_include_pad=False)
    energy = F.avg_pool2d(detail.square(), 5, 1, 2, count_include_pad=False)
    return F.interpolate(1 / (1 + (energy / FAINT) ** 2), scale_factor=scale)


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
