"""All that a run needs to take its next step, and its file."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from diffssr.core.errors import CheckError
from diffssr.formats import records
from diffssr.model.checkpoint import write_tensors
from diffssr.model.network import Network
from diffssr.train.batches import Batch
from diffssr.train.loss import TrainingLoss
from diffssr.train.recipe import Recipe
from diffssr.train.soap import Soap

EMA = 0.999


class State:
    def __init__(self, network: Network, recipe: Recipe, device: torch.device, settings: dict[str, Any]) -> None:
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.recipe, self.device, self.step = recipe, device, 0
        self.settings = settings
        named = dict(self.network.named_parameters())
        matrices = [
            name for name, p in named.items() if recipe.optimizer == "soap" and p.ndim > 1 and "table" not in name
        ]
        others = [p for name, p in named.items() if name not in matrices]
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(others, betas=(0.9, 0.99), eps=1e-10, fused=True)
        ]
        if matrices:
            self.optimizers.append(Soap([named[name] for name in matrices], recipe.weight_decay))
        cuda = device.type == "cuda"
        self.bfloat16 = torch.cuda.is_bf16_supported(False) if cuda else torch.cpu._is_avx512_bf16_supported()
        self._loss: torch.nn.Module = TrainingLoss(self.network, recipe)
        if dist.is_initialized():
            for parameter in named.values():  # plain attention has an empty one, whose gradient never comes
                parameter.requires_grad_(parameter.numel() > 0)
            self._loss = DistributedDataParallel(self._loss)

    def advance(self, batch: Batch) -> float:
        """Take one step, and return its loss."""
        tensors = (None if array is None else torch.as_tensor(array, device=self.device) for array in batch)
        self.network.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = self._loss(*tensors)
        loss.backward()
        gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
        if not torch.nn.utils.get_total_norm([loss.detach(), *gradients]).isfinite():
            raise CheckError(
                f"The loss or its gradient is not finite at step {self.step + 1}. The last good checkpoint is kept: "
                "fine-tune it into a new folder with a lower --learning-rate."
            )
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = self.recipe.rate(self.step)
            optimizer.step()
        self.step += 1
        with torch.no_grad():  # the average forgets quickly at first, or a short run would stay at its start
            share = max(1 - EMA, min(50 / self.step, 1))
            torch._foreach_lerp_(list(self.average.parameters()), list(self.network.parameters()), share)
        return float(loss.detach())

    def save(self, path: Path) -> None:
        tensors: dict[str, Tensor] = {}
        for part in ("network", "average"):
            tensors |= {f"{part}/{name}": tensor for name, tensor in getattr(self, part).state_dict().items()}
        for i, optimizer in enumerate(self.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{i}/{index}/{name}": tensor for name, tensor in state.items()}
        write_tensors(path, tensors, records.dump("training-state", {"step": self.step, "settings": self.settings}))

    def restore(self, step: int, tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t.clone() for name, t in tensors.items() if name.startswith(prefix)}

        self.step = step
        self.network.load_state_dict(under("network/"))
        self.average.load_state_dict(under("average/"))
        for i, optimizer in enumerate(self.optimizers):
            for index, parameter in enumerate(optimizer.param_groups[0]["params"]):
                for name, tensor in under(f"optimizer{i}/{index}/").items():
                    # Fused Adam reads its moments in the parameter's memory order.
                    like = isinstance(optimizer, torch.optim.Adam) and name != "step"
                    value = torch.empty_like(parameter).copy_(tensor) if like else tensor.to(self.device)
                    optimizer.state[parameter][name] = value
