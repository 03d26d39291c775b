"""The weights behind a model argument or a graph. Importing this needs no torch."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.formats.artifacts import Foreign, Model, is_foreign, name_of
from diffssr.formats.graph import GraphSpec, Origin
from diffssr.formats.inputs import noise_input

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint
    from diffssr.model.runner import TorchRunner


def has_host() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "onnxsim", "safetensors"))


def open_weights(model: Model, job: str, strip: int | None = None) -> Checkpoint:
    """A shipped name, a checkpoint or a foreign network. FILE.py:NAME is run: call this only on what the user named."""
    with needs_host(job):
        from diffssr.model import checkpoint, foreign
    if not is_foreign(model):
        return checkpoint.load(str(model), strip)
    if strip is not None:
        raise DiffssrError(f"--strip sets DIFFSSR's SSCAM, and does not apply to {name_of(model)}. Leave it out.")
    return foreign.load(model if isinstance(model, Foreign) else Foreign(model))


def open_like(model: Model, origin: Origin, strip: int | None = None) -> Checkpoint:
    """Weights to compare a graph with. What the user does not set is as it was when the graph was made."""
    if not is_foreign(model):
        strip = (origin.strip or None) if strip is None else strip
    elif origin.convention and not isinstance(model, Foreign):
        model = Foreign(model, **origin.convention)
    return open_weights(model, "Comparing with PyTorch", strip)


def in_pytorch(weights: Checkpoint, spec: GraphSpec) -> TorchRunner:
    """The network on the CPU, told what the graph has baked in."""
    from diffssr.model.runner import TorchRunner

    network, told = weights.network, spec.noise_input or spec.denoise is not None
    if network.config.scale != spec.scale or told > network.takes_noise:
        raise DiffssrError(
            f"{weights.origin.model} has another scale or other inputs than this x{spec.scale} graph. "
            "Give the graph's own weights."
        )
    runner = TorchRunner(network, "cpu")
    runner.bind({} if spec.denoise is None else noise_input(spec.denoise))
    return runner


def original_weights(origin: Origin) -> Checkpoint | None:
    """The weights that a graph was made from, if they are still here and unchanged. It never runs a user's code."""
    if not has_host():
        return None
    from diffssr.model import checkpoint

    try:
        if origin.untrained:
            weights = checkpoint.untrained(origin.model, origin.strip or None)
        elif Path(origin.model).suffix.lower() == ".onnx":
            weights = open_like(origin.model, origin)
        else:
            weights = checkpoint.load(origin.model, origin.strip or None)
    except DiffssrError:
        return None
    return weights if weights.origin.fingerprint == origin.fingerprint else None
