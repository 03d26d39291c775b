"""SOAP (Vyas and others, 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

Neighbouring pixels are strongly correlated, so a convolution's gradient is badly conditioned. Undoing that
costs little at our sizes, and it is what makes training on a CPU practical.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, SMOOTHING, EPS = 0.95, 0.99, 1e-12


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                direction = _direction(parameter.grad.flatten(1), self.state[parameter])
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(direction.view(parameter.shape), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        state.update(step=torch.tensor(0), mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        for side, n in zip(("rows", "columns"), gradient.shape, strict=True):
            state[side], state[f"{side}_basis"] = gradient.new_zeros(n, n), torch.eye(n, device=gradient.device)
    step = int(state["step"].add_(1))
    rows, columns = state["rows_basis"], state["columns_basis"]
    rotated = rows.T @ gradient @ columns
    mean = state["mean"].lerp_(rotated, 1 - MOMENTUM) / (1 - MOMENTUM**step)
    square = state["square"].lerp_(rotated.square(), 1 - SMOOTHING) / (1 - SMOOTHING**step)
    direction: Tensor = rows @ (mean / square.sqrt_().add_(EPS)) @ columns.T

    state["rows"].addmm_(gradient, gradient.T, beta=SMOOTHING, alpha=1 - SMOOTHING)
    state["columns"].addmm_(gradient.T, gradient, beta=SMOOTHING, alpha=1 - SMOOTHING)
    if step % (5 if step < 100 else 40) == 0:
        _refresh_bases(state)
    return direction


def _refresh_bases(state: dict[str, Any]) -> None:
    """One power iteration. The running means move with the bases."""
    for axis, side in enumerate(("rows", "columns")):
        old = state[f"{side}_basis"]
        product = state[side] / state[side].trace().clamp_min(1e-30) @ old
        order = (old * product).sum(0).argsort(descending=True, stable=True)
        new = torch.linalg.qr(product[:, order] + 1e-12 * old[:, order]).Q.contiguous()
        turn = new.T @ old
        for name, change in (("mean", turn), ("square", turn.square())):
            state[name] = change @ state[name] if axis == 0 else state[name] @ change.T
        state[f"{side}_basis"] = new
