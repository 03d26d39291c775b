"""Placing Q/DQ where TensorRT fuses it: DQ, Conv, residual Add, Relu and the next Q make one INT8 kernel."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from diffssr.graphs.structure import Structure

# The least normal FP16: a scale must stay positive, for an all-zero channel too, and hardware may flush subnormals.
MIN_SCALE = float(np.finfo(np.float16).tiny)


@dataclass(frozen=True)
class Layer:
    """A convolution, with the tensors that are quantised along with it."""

    name: str
    weights: int
    input: str
    residual: tuple[str, str] | None  # the Add after it, and that Add's other input

    @property
    def tensors(self) -> list[str]:
        return [self.input, *(self.residual[1:] if self.residual else ())]


def layers(structure: Structure) -> dict[str, Layer]:
    """By name. Matrix products stay in FP16: around attention, INT8 would undo the fusion."""
    found = {}
    for conv in (node for node in structure.nodes if node.op_type == "Conv"):
        after, residual = structure.consumers[conv.output[0]], None
        if len(after) == 1 and after[0].op_type == "Add":
            other = next(name for name in after[0].input if name != conv.output[0])
            residual = None if other in structure.constants else (after[0].name, other)
        found[conv.name] = Layer(conv.name, math.prod(structure.shapes[conv.input[1]]), conv.input[0], residual)
    return found


def quantised(model: onnx.ModelProto, chosen: Collection[Layer], ranges: dict[str, float]) -> onnx.ModelProto:
    """A copy with the chosen layers in INT8. `ranges` has the magnitude that each of their tensors keeps."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph, nodes, made = result.graph, [], set[str]()
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    convs = {layer.name for layer in chosen}
    adds = dict(layer.residual for layer in chosen if layer.residual)

    def through_int8(name: str, magnitude: NDArray[Any] | float, **axis: Any) -> str:
        """One pair a tensor, so that a convolution and a residual read the same INT8 copy."""
        if name not in made:
            made.add(name)
            scale = np.maximum(np.asarray(magnitude, np.float32) / 127, MIN_SCALE).astype(np.float16)
            parameters: dict[str, Any] = {
                f"{name}/scale": np.asarray(scale),
                f"{name}/zero": np.zeros(scale.shape, np.int8),
            }
            graph.initializer.extend(numpy_helper.from_array(array, key) for key, array in parameters.items())
            for kind, source, target in (("QuantizeLinear", name, "q"), ("DequantizeLinear", f"{name}/q", "dq")):
                nodes.append(
                    helper.make_node(kind, [source, *parameters], [f"{name}/{target}"], f"{name}/{target}", **axis)
                )
        return f"{name}/dq"

    for node in graph.node:
        if node.name in convs:
            weight = np.abs(numpy_helper.to_array(constants[node.input[1]]))
            node.input[0] = through_int8(node.input[0], ranges[node.input[0]])
            node.input[1] = through_int8(node.input[1], weight.max(axis=(1, 2, 3)), axis=0)
        elif node.name in adds:
            other = adds[node.name]
            node.input[list(node.input).index(other)] = through_int8(other, ranges[other])
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)
    return result
