"""Attention in bands, so that its scores stay a legal tensor or, in the fallback, fit a small board's memory."""

from __future__ import annotations

import math
from dataclasses import replace

import onnx
import onnx_ir as ir

from diffssr.formats.graph import GraphSpec
from diffssr.graphs import cost, limits
from diffssr.graphs.structure import Structure

UNFUSED_SCORES = 2**26  # in one band


def finished(model: onnx.ModelProto, spec: GraphSpec, *, fused: bool) -> tuple[onnx.ModelProto, GraphSpec]:
    """A static graph, ready to build. Without `fused` it is the fallback, which a fused graph can still become."""
    keeps_scores = not fused or spec.precision == "fp32"  # FP32 attention never fuses
    model = in_bands(model, UNFUSED_SCORES if keeps_scores else limits.MAX_ELEMENTS)
    if not fused:
        model = _barred(model)
    memory = cost.activation_bytes(Structure(model), fused=not keeps_scores)
    return model, replace(spec, fused=fused, activation_bytes=memory)


def in_bands(model: onnx.ModelProto, most: int) -> onnx.ModelProto:
    """Cut each attention with more than `most` scores along its groups, or its queries if one group is too many."""
    structure = Structure(model)
    large = [a for a in structure.attentions() if math.prod(structure.shapes[a.scores[0]]) > most]
    if not large:
        return model
    edited = ir.from_proto(onnx.shape_inference.infer_shapes(model))
    made = {node.outputs[0].name: node for node in edited.graph}
    for attention in large:
        shape = structure.shapes[attention.scores[0]]
        axis = max(range(-len(shape), -2), key=shape.__getitem__, default=-2)
        axis = axis if math.prod(shape) // shape[axis] <= most else -2
        count = math.ceil(shape[axis] / max(most // (math.prod(shape) // shape[axis]), 1))
        edges = [i * shape[axis] // count for i in range(count + 1)]
        _cut(edited.graph, [made[node.output[0]] for node in attention.nodes], axis, edges)
    return onnx.shape_inference.infer_shapes(ir.to_proto(edited))


def _cut(graph: ir.Graph, chain: list[ir.Node], axis: int, edges: list[int]) -> None:
    tape, results = ir.tape.Tape(), []

    def add(name: str, kind: str, inputs: list[ir.Value | None], attributes: object = None) -> ir.Value:
        value = tape.op(kind, inputs, attributes, name=name)  # type: ignore[arg-type]
        value.name = name
        return value

    for band in range(len(edges) - 1):
        bounds = [
            add(f"{chain[0].name}/{what}/band{band}", "Constant", [], {"value": ir.tensor([n])})
            for what, n in (("start", edges[band]), ("stop", edges[band + 1]), ("axis", axis))
        ]
        own: dict[ir.Value | None, ir.Value] = {}
        for node in chain:
            inputs = [own.get(value, value) for value in node.inputs]
            for i, value in enumerate(node.inputs):
                assert value is not None and value.shape is not None
                of_keys = axis == -2 and node.op_type == "MatMul" and i == 1
                if value not in own and not of_keys and len(value.shape) >= -axis and value.shape[axis] != 1:
                    inputs[i] = add(f"{node.name}/input{i}/band{band}", "Slice", [value, *bounds])
            own[node.outputs[0]] = add(f"{node.outputs[0].name}/band{band}", node.op_type, inputs, node.attributes)
        results.append(own[chain[-1].outputs[0]])
    whole = add(f"{chain[-1].name}/bands", "Concat", [*results], {"axis": axis})
    ir.convenience.replace_nodes_and_values(graph, chain[-1], chain, tape.nodes, chain[-1].outputs, [whole])


def _barred(model: onnx.ModelProto) -> onnx.ModelProto:
    """Put a Relu after each Softmax. It changes no value, and TensorRT no longer sees an attention to fuse."""
    edited = ir.from_proto(model)
    for softmax in [node for node in edited.graph if node.op_type == "Softmax"]:
        (weights,), uses = softmax.outputs, softmax.outputs[0].uses()
        barred = ir.Value(name=f"{weights.name}/unfused", shape=weights.shape, type=weights.type)
        for user, index in list(uses):
            user.replace_input_with(index, barred)
        softmax.append(ir.node("Relu", [weights], outputs=[barred], name=barred.name))
    return ir.to_proto(edited)
