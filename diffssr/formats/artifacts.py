"""What kind of thing a model argument names."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, sha256
from diffssr.formats import shipped
from diffssr.formats.bundle import read_bundle
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import GraphSpec, read_graph_spec

if TYPE_CHECKING:
    pass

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
