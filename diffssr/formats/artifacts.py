"""What kind of thing a model argument names."""

from __future__ import annotations

import os
import re
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, sha256
from diffssr.formats import shipped
from diffssr.formats.bundle import read_bundle
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import GraphSpec, read_graph_spec

if TYPE_CHECKING:
    from torch import nn


# A name or a path. Where PyTorch is installed, an `nn.Module` serves too.
Model: TypeAlias = "PathLike | nn.Module"


class Kind(Enum):
    BICUBIC = auto()
    WEIGHTS = auto()  # anything that opens as a PyTorch network
    GRAPH = auto()
    ENGINE = auto()
    BUNDLE = auto()


SUFFIXES = {".onnx": Kind.GRAPH, ".engine": Kind.ENGINE, ".plan": Kind.ENGINE, ".trt": Kind.ENGINE}


def kind_of(model: Model) -> Kind:
    if not isinstance(model, (str, os.PathLike)):
        return Kind.WEIGHTS
    name = str(model)
    if isinstance(model, str) and name in shipped.BICUBIC:
        return Kind.BICUBIC
    if isinstance(model, str) and name in shipped.checkpoints():
        return Kind.WEIGHTS
    if Path(name).is_dir():
        return Kind.BUNDLE
    if not Path(name).exists() and not re.fullmatch(r"paper-x[24]", name):
        names = ", ".join([*shipped.checkpoints(), *shipped.BICUBIC])
        raise DiffssrError(f"{name} is neither a file nor a shipped model. Check the path, or give one of {names}.")
    return SUFFIXES.get(Path(name).suffix.lower(), Kind.WEIGHTS)


def spec_of(artifact: PathLike) -> GraphSpec:
    """Of a graph, an engine or a bundle."""
    kind = kind_of(artifact)
    if kind is Kind.BUNDLE:
        return read_bundle(artifact).spec
    return EngineInfo.load(Path(artifact)).graph if kind is Kind.ENGINE else read_graph_spec(artifact)


def identity(model: PathLike) -> str:
    """Changes whenever the model does."""
    kind = kind_of(model)
    if kind is Kind.BICUBIC or not (path := shipped.checkpoints().get(str(model), Path(model))).exists():
        return str(model)
    return repr(read_bundle(path).hashes) if kind is Kind.BUNDLE else sha256(path)
