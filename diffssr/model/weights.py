"""The weights behind a name or a graph. Importing this needs no torch."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import PathLike
from diffssr.formats.artifacts import Kind, kind_of
from diffssr.formats.graph import Origin

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint


def has_host() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "onnx", "onnxsim", "onnxruntime", "safetensors"))


def open_weights(model: PathLike, job: str, strip: int | None = None) -> Checkpoint:
    if kind_of(model) is not Kind.WEIGHTS:
        raise DiffssrError(
            f"{job} needs a network's weights, and {model} is none. Give a shipped name or a checkpoint."
        )
    with needs_host(job):
        from diffssr.model import checkpoint
    return checkpoint.load(model, strip)


def original_weights(origin: Origin) -> Checkpoint | None:
    """The weights that a graph was made from, if they are still here and unchanged."""
    if not has_host():
        return None
    from diffssr.model import checkpoint

    try:
        weights = (
            checkpoint.untrained(origin.model, origin.strip)
            if origin.untrained
            else checkpoint.load(origin.model, origin.strip)
        )
    except DiffssrError:
        return None
    return weights if weights.origin.fingerprint == origin.fingerprint else None
