"""What kind of thing a model argument names."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from diffssr.errors import DiffssrError, needs_host
from diffssr.files import PathLike, sha256
from diffssr.spec import shipped
from diffssr.spec.bundle import read_bundle
from diffssr.spec.engine import EngineInfo
from diffssr.spec.graph import GraphSpec, Origin, read_graph_spec

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

Kind = Literal["bicubic", "weights", "graph", "engine", "bundle"]
KINDS: dict[str, Kind] = {".onnx": "graph", ".engine": "engine", ".plan": "engine", ".trt": "engine"}


def kind_of(model: PathLike) -> Kind:
    name = str(model)
    if isinstance(model, str) and name in shipped.BICUBIC:
        return "bicubic"
    if isinstance(model, str) and name in shipped.checkpoints():
        return "weights"
    if Path(name).is_dir():
        return "bundle"
    if not Path(name).exists() and not re.fullmatch(r"paper-x[24]", name):
        names = ", ".join([*shipped.checkpoints(), *shipped.BICUBIC])
        raise DiffssrError(f"{name} is neither a file nor a shipped model. Check the path, or give one of {names}.")
    return KINDS.get(Path(name).suffix.lower(), "weights")


def spec_of(artifact: PathLike) -> GraphSpec:
    """Of a graph, an engine or a bundle."""
    kind = kind_of(artifact)
    if kind == "bundle":
        return read_bundle(artifact).spec
    return EngineInfo.load(Path(artifact)).graph if kind == "engine" else read_graph_spec(artifact)


def identity(model: PathLike) -> str:
    """Changes whenever the model does."""
    kind = kind_of(model)
    if kind == "bicubic" or not (path := shipped.checkpoints().get(str(model), Path(model))).exists():
        return str(model)
    return repr(read_bundle(path).hashes) if kind == "bundle" else sha256(path)


def has_host() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "onnx", "onnxsim", "onnxruntime", "safetensors"))


def open_weights(model: PathLike, job: str, strip: int | None = None) -> Checkpoint:
    if kind_of(model) != "weights":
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
