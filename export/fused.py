"""A network's fast graph, with the contract's input and output around it."""

from __future__ import annotations

import numpy as np
import onnx

from diffssr.export import boundary, compact, paper
from diffssr.export.graph import Graph, Value
from diffssr.formats.graph import INPUT, OUTPUT, GraphSpec
from diffssr.model.compact import CompactNet
from diffssr.model.network import Network


def fused_graph(network: Network, spec: GraphSpec) -> onnx.ModelProto:
    source, result = emit(g := Graph(), network, spec)
    return g.model(source, result, OUTPUT)


def emit(g: Graph, network: Network, spec: GraphSpec) -> tuple[Value, Value]:
    dtype = np.float16 if spec.precision == "fp16" else np.float32
    source = Value(INPUT, spec.shape(), np.dtype(np.uint8 if spec.io == "uint8" else np.float32))
    y = (
        compact.emit(g, network, source, dtype)
        if isinstance(network, CompactNet)
        else paper.emit(g, network, source, dtype)  # type: ignore[arg-type]
    )
    return source, boundary.write(g, y, source)
