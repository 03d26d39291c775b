"""What a graph must cost, read from its shapes alone."""

from __future__ import annotations

import math

from onnx import helper

from diffssr.graphs.lowering import MOVES
from diffssr.graphs.structure import Structure


def flop(structure: Structure) -> int:
    total = 0
    for node in structure.nodes:
        if node.op_type in ("MatMul", "Gemm"):
            total += 2 * math.prod(structure.shapes[node.output[0]]) * structure.shapes[node.input[0]][-1]
        elif node.op_type == "Conv":
            total += 2 * math.prod(structure.shapes[node.output[0]]) * math.prod(structure.shapes[node.input[1]][1:])
    return total


def least_traffic(structure: Structure) -> int:
    """Bytes that the convolutions and matrix products alone must move."""
    heavy = (node for node in structure.nodes if node.op_type in ("Conv", "MatMul", "Gemm"))
    sizes = _sizes(structure, fused=True)
    return sum(sizes[name] for node in heavy for name in (*node.input, *node.output))


def activation_bytes(structure: Structure, *, fused: bool) -> int:
    """An estimate of the most memory in use at once. `fused` attention keeps no scores."""
    sizes = _sizes(structure, fused=fused)
    last_use = {name: i for i, node in enumerate(structure.nodes) for name in node.input}
    alive: set[str] = set()
    peak = 0
    for i, node in enumerate(structure.nodes):
        alive.update(node.output)
        if node.op_type not in MOVES:
            peak = max(peak, sum(sizes[name] for name in alive))
        alive = {name for name in alive if last_use.get(name, 0) > i}
    return peak


def _sizes(structure: Structure, *, fused: bool) -> dict[str, int]:
    sizes = {
        name: math.prod(shape) * helper.tensor_dtype_to_np_dtype(structure.types[name]).itemsize
        for name, shape in structure.shapes.items()
    }
    return sizes | {name: 0 for attention in structure.attentions() if fused for name in attention.scores}
