"""Fitting a graph to ONNX Runtime's CPU provider, in memory and without changing what it computes."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from diffssr.graphs.structure import Attention, Structure

MOVES = {"Reshape", "Transpose", "Slice", "Concat", "Gather", "DepthToSpace", "Identity", "Relu", "Split"}


def lowered(model: onnx.ModelProto, *, round_fp16: bool, fuse: bool = True) -> onnx.ModelProto:
    """An FP32 copy. A CPU has no FP16 arithmetic, so `round_fp16` rounds each FP16 result as a GPU would.

    `fuse` gives strip attention to the provider's own kernel: written out, its scores take gigabytes.
    """
    structure = Structure(model)
    constants = [_widened(tensor) for tensor in model.graph.initializer]
    strips = [attention for attention in structure.attentions() if fuse and not attention.biased]
    fused = {attention.nodes[-1].output[0]: attention for attention in strips}
    skipped = {name for attention in strips for name in attention.scores}
    nodes = []
    for original in structure.nodes:
        if (name := original.output[0]) in skipped:
            continue
        nodes += _fused(fused[name], structure, constants) if name in fused else [_widened_node(original)]
        if round_fp16 and structure.types.get(name) == TensorProto.FLOAT16 and original.op_type not in MOVES:
            nodes[-1].output[0] = f"{name}/exact"
            nodes.append(helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=TensorProto.FLOAT16))
            nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT))
    graph = helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, constants)
    opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=opsets)


def _widened(tensor: TensorProto) -> TensorProto:
    if tensor.data_type != TensorProto.FLOAT16:
        return tensor
    return numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)


def _widened_node(original: onnx.NodeProto) -> onnx.NodeProto:
    node = onnx.NodeProto()
    node.CopyFrom(original)
    for attribute in node.attribute:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
        elif attribute.HasField("t"):
            attribute.t.CopyFrom(_widened(attribute.t))
    return node


def _fused(attention: Attention, structure: Structure, constants: list[TensorProto]) -> list[onnx.NodeProto]:
    (q, k), v, name = attention.nodes[0].input, attention.nodes[-1].input[1], attention.nodes[-1].output[0]

    def reshape(source: str, target: str, shape: tuple[int, ...]) -> onnx.NodeProto:
        constants.append(numpy_helper.from_array(np.array(shape, np.int64), f"{target}/shape"))
        return helper.make_node("Reshape", [source, f"{target}/shape"], [target])

    q3, k3, keys, v3, attended = (f"{name}/{part}" for part in ("q", "kt", "k", "v", "attended"))
    return [
        *(reshape(old, new, (-1, *structure.shapes[old][-2:])) for old, new in ((q, q3), (k, k3), (v, v3))),
        helper.make_node("Transpose", [k3], [keys], perm=[0, 2, 1]),
        helper.make_node(
            "MultiHeadAttention", [q3, keys, v3], [attended], domain="com.microsoft", num_heads=1, scale=1.0
        ),
        reshape(attended, name, structure.shapes[name]),
    ]
