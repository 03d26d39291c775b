"""Swapping a network's modules for fusable ones, each on the proof that it computes the same."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from diffssr.export.fusable import compact, lite, nafssr, paper

log = logging.getLogger(__name__)

# By exact type: a subclass may compute something else.
SWAPS: dict[Any, Callable[[Any], nn.Module]] = {**compact.SWAPS, **lite.SWAPS, **nafssr.SWAPS, **paper.SWAPS}
TOLERANCE = 1e-3  # of the output's largest value; rounding gives under a hundredth of it


@torch.no_grad()
def swapped(model: nn.Module, trial: tuple[Tensor, ...]) -> nn.Module:
    """A copy with the known modules swapped. One that its fusable form no longer matches on `trial` stays."""
    if not any(type(module) in SWAPS for module in model.modules()):
        return model
    model, stale = copy.deepcopy(model).requires_grad_(False), set[str]()
    fusable: dict[nn.Module, nn.Module] = {}

    def prove(module: nn.Module, arguments: Any, keywords: Any, expected: Tensor) -> None:
        for hook in hooks.pop(module):
            hook.remove()
        for name, child in module.named_children():  # which ran before it
            setattr(module, name, fusable.get(child, child))
        try:
            candidate = SWAPS[type(module)](module).eval()
            torch.testing.assert_close(
                candidate(*arguments, **keywords), expected, rtol=0, atol=TOLERANCE * float(expected.abs().max())
            )
            fusable[module] = candidate
        except (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            stale.add(type(module).__name__)

    hooks = {m: [m.register_forward_hook(prove, with_kwargs=True)] for m in model.modules() if type(m) in SWAPS}
    model(*trial)
    for (hook,) in hooks.values():
        hook.remove()
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            setattr(parent, name, fusable.get(child, child))
    for name in sorted(stale):
        log.warning("%s no longer computes what its fusable form does, so it is traced as it is, and is slower.", name)
    return model
