"""`resolve`: the one place that decides what a model argument names."""

from __future__ import annotations

from pathlib import Path

from diffssr.formats import shipped
from diffssr.formats.artifacts import ENGINE_SUFFIXES, Model, is_foreign, name_of, refuse_unknown
from diffssr.runtime.bicubic import Bicubic
from diffssr.runtime.networks import CheckpointFile, Preset, ShippedNetwork, TracedNetwork
from diffssr.runtime.resolved import ResolvedModel
from diffssr.runtime.stored import StoredBundle, StoredEngine, StoredGraph


def resolve(model: Model | ResolvedModel, strip: int | None = None) -> ResolvedModel:
    """It imports neither PyTorch nor a user's code. `strip` replaces a checkpoint's SSCAM strip height."""
    if isinstance(model, ResolvedModel):
        return model
    if is_foreign(model):
        return TracedNetwork(model, strip)
    refuse_unknown(model)
    path = Path(name_of(model))
    if model in shipped.BICUBIC:
        return Bicubic(str(model), strip)
    if model in shipped.checkpoints():
        return ShippedNetwork(str(model)) if strip is None else CheckpointFile(model, strip)
    if not path.exists():
        return Preset(model, strip)
    if path.is_dir():
        return StoredBundle(path, strip)
    if path.suffix.lower() == ".onnx":
        return StoredGraph(path, strip)
    if path.suffix.lower() in ENGINE_SUFFIXES:
        return StoredEngine(path, strip)
    return CheckpointFile(model, strip)
