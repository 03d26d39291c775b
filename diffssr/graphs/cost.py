"""What a graph must cost, read from its shapes alone."""

from __future__ import annotations

import math

from onnx import NodeProto, helper

from diffssr.graphs.lowering import MOVES
from diffssr.graphs.structure import Structure

PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm"}
# A GridSample's scattered reads are counted as the arithmetic that would take as long. The figure is a judgement.
FLOP_PER_READ = 200
READS = {b"nearest": 1, b"bilinear": 4, b"linear": 4, b"bicubic": 16, b"cubic": 16}


def flop(structure: Structure) -> int:
    return sum(work(structure, node) for node in structure.nodes if node.op_type in PRODUCTS)


def work(structure: Structure, node: NodeProto) -> int:
    """One node's floating-point operations. Those that do one or two for each element count as none."""
    shapes = structure.shapes
    if node.op_type in ("MatMul", "Gemm"):
        return 2 * math.prod(shapes[node.output[0]]) * shapes[node.input[0]][-1]
    if node.op_type == "Conv":
        return 2 * math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
    if node.op_type == "ConvTranspose":  # its weights are [in, out, height, width]
        return 2 * math.prod(shapes[node.input[0]]) * math.prod(shapes[node.input[1]][1:])
    if node.op_type == "GridSample":
        modes = [attribute.s for attribute in node.attribute if attribute.name == "mode"]
        return FLOP_PER_READ * READS[modes[0] if modes else b"bilinear"] * math.prod(shapes[node.output[0]])
    return 0


def activation_bytes(structure: Structure, *, fused: bool) -> int:
    """An estimate of the most memory in use at once. `fused` attention keeps no scores."""
    sizes = tensor_bytes(structure, fused=fused)
    last_use = {name: i for i, node in enumerate(structure.nodes) for name in node.input}
    alive: set[str] = set()
    peak = 0
    for i, node in enumerate(structure.nodes):
        alive.update(node.output)
        if node.op_type not in MOVES:
            peak = max(peak, sum(sizes[name] for name in alive))
        alive = {name for name in alive if last_use.get(name, 0) > i}
    return peak


def tensor_bytes(structure: Structure, *, fused: bool) -> dict[str, int]:
    sizes = {
        name: math.prod(shape) * helper.tensor_dtype_to_np_dtype(structure.types[name]).itemsize
        for name, shape in structure.shapes.items()
    }
    return sizes | {name: 0 for attention in structure.attentions() if fused for name in attention.scores}
