"""Fitting a graph to ONNX Runtime's CPU provider, in memory and without changing what it computes."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from diffssr.graphs.structure import Attention, Structure

MOVES = {"Reshape", "Transpose", "Slice", "Concat", "Gather", "DepthToSpace", "Identity", "Relu", "Split"}
MOVES |= {"Squeeze", "Unsqueeze"}
FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16


def lowered(model: onnx.ModelProto, *, round_fp16: bool, fuse: bool = True) -> onnx.ModelProto:
    """An FP32 copy. A CPU has no FP16 arithmetic, so `round_fp16` rounds each FP16 result as a GPU would.

    `fuse` gives strip attention to the provider's own kernel: written out, its scores take gigabytes.
    """
    structure, edited = Structure(model), ir.from_proto(model)
    graph = edited.graph
    made = {node.outputs[0].name: node for node in graph}
    for attention in structure.attentions() if fuse else ():
        if is_plain(attention, structure):
            _fuse(graph, [made[node.output[0]] for node in attention.nodes], structure)
    widen(graph)
    for node in list(graph):
        for value in (value for value in node.outputs if structure.types.get(value.name or "") == HALF):
            value.type = ir.TensorType(FLOAT)
            if round_fp16 and node.op_type not in MOVES:
                _round(node, value)
    graph.opset_imports["com.microsoft"] = 1
    return ir.to_proto(edited)


def widen(graph: ir.Graph) -> None:
    """Make every FP16 constant and cast FP32."""
    for value in graph.initializers.values():
        if value.const_value is not None and value.const_value.dtype == HALF:
            value.const_value, value.type = _widened(value.const_value), ir.TensorType(FLOAT)
    for node in graph:
        for name, attribute in list(node.attributes.items()):
            if name == "to" and attribute.value == HALF:
                node.attributes[name] = ir.AttrInt64(name, FLOAT)
            elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == HALF:
                node.attributes[name] = ir.AttrTensor(name, _widened(attribute.value))


def unquantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """The FP16 graph that an INT8 one was made from."""
    result = ir.serde.deserialize_model(model)
    for node in result.graph:
        if node.op_type == "QuantizeLinear":
            for dequantise in node.successors():
                ir.convenience.replace_all_uses_with(dequantise.outputs[0], node.inputs[0])  # type: ignore[arg-type]
    RemoveUnusedNodesPass()(result)
    return ir.serde.serialize_model(result)


def is_plain(attention: Attention, structure: Structure) -> bool:
    """No bias and no broadcasting, as the provider's kernel wants."""
    operands = (*attention.nodes[0].input, attention.nodes[-1].input[1])
    return not attention.biased and len({structure.shapes[name][:-2] for name in operands}) == 1


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def _round(node: ir.Node, value: ir.Value) -> None:
    uses = list(value.uses())
    there = ir.node("Cast", [value], {"to": HALF}, outputs=[ir.Value(name=f"{value.name}/half")])
    back = ir.node("Cast", there.outputs, {"to": FLOAT}, outputs=[ir.Value(name=f"{value.name}/rounded")])
    node.append([there, back])
    for user, index in uses:
        user.replace_input_with(index, back.outputs[0])


def _fuse(graph: ir.Graph, chain: list[ir.Node], structure: Structure) -> None:
    tape, (result,) = ir.tape.Tape(), chain[-1].outputs

    def reshape(value: ir.Value | None, *shape: int) -> ir.Value:
        return tape.op("Reshape", [value, tape.op("Constant", [], {"value": ir.tensor(list(shape))})])

    operands = (*chain[0].inputs, chain[-1].inputs[1])
    q, k, v = (reshape(value, -1, *structure.shapes[value.name or ""][-2:]) for value in operands if value)
    k = tape.op("Transpose", [k], {"perm": [0, 2, 1]})
    attended = tape.op("MultiHeadAttention", [q, k, v], {"num_heads": 1, "scale": 1.0}, domain="com.microsoft")
    whole = reshape(attended, *structure.shapes[result.name or ""])
    for i, node in enumerate(tape.nodes):
        node.name = node.outputs[0].name = f"{result.name}/fused{i}"
    ir.convenience.replace_nodes_and_values(graph, chain[-1], chain, tape.nodes, [result], [whole])
