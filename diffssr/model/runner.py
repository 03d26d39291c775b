"""A network behind the Runner interface: the reference that every graph and engine is held to."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from diffssr.core.errors import CheckError
from diffssr.core.pair import Floats, StereoPair, to_float, to_pixels
from diffssr.core.runner import Runner
from diffssr.formats.inputs import Inputs
from diffssr.model.network import Network


def sees_gpu() -> bool:
    return torch.cuda.is_available()


class TorchRunner(Runner):
    def __init__(self, network: Network, device: str | torch.device | None = None) -> None:
        self._device = torch.device(device or ("cuda" if sees_gpu() else "cpu"))
        self._network = network.to(self._device).eval()
        self.scale, self.size = network.config.scale, network.fixed_size
        self.backend = network.backend or f"pytorch-{self._device.type}"
        self._inputs: dict[str, torch.Tensor] = {}

    def bind(self, inputs: Inputs) -> None:
        """Set a graph's inputs beside the pair, for every later call. Grids must have the pairs' size."""
        self._inputs = self._inputs | {name: torch.from_numpy(array).to(self._device) for name, array in inputs.items()}

    def infer(self, views: Floats) -> Floats:
        """Float32 [2, 3, H, W] in [0, 1] to the network's unclipped output."""
        # TF32 convolutions are too coarse for a reference.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            output: Floats = self._network.run(torch.from_numpy(views).to(self._device), self._inputs).cpu().numpy()
        if not np.isfinite(output).all():
            raise CheckError("The network gave values that are not finite. Its weights are at fault: use earlier ones.")
        return output

    def __call__(self, pair: StereoPair) -> StereoPair:
        return StereoPair(*to_pixels(self.infer(to_float(pair.stacked()))))


def timing_calls(
    original: Network, pair: StereoPair, *, compiled: bool
) -> tuple[str, Callable[[], object], Callable[[], object]]:
    """PyTorch at its best, as a benchmark's baseline: its name, a call from pair to pair, and one with no copies."""
    device, dtype, precision = ("cuda", torch.float16, "fp16") if sees_gpu() else ("cpu", torch.float32, "fp32")
    network: Any = copy.deepcopy(original).to(device, dtype).requires_grad_(False)
    network = torch.compile(network) if compiled else network
    resident = torch.from_numpy(to_float(pair.stacked())).to(device, dtype)

    def whole() -> object:
        x = torch.from_numpy(pair.stacked()).to(device).permute(0, 3, 1, 2).to(dtype).contiguous() / 255
        return (network(x).clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).contiguous().cpu()

    def bare() -> None:
        network(resident)
        if device == "cuda":
            torch.cuda.synchronize()

    return f"pytorch-{device}-{precision}", whole, bare
