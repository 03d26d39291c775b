"""Placing Q/DQ where TensorRT fuses it: DQ, Conv, residual Add, Relu and the next Q make one INT8 kernel."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.graphs.structure import Structure

# The least normal FP16: a scale must stay positive, for an all-zero channel too, and hardware may flush subnormals.
MIN_SCALE = float(np.finfo(np.float16).tiny)

# By layer, the magnitude that its input keeps, and then its residual's. Padding renames tensors from one size to
# another, but never layers.
LayerRanges = dict[str, tuple[float, ...]]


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
    """The plain FP16 convolutions, by name.

    Matrix products stay as they are, since around attention INT8 would undo the fusion. So do grouped convolutions,
    which have few weights, and whatever was kept in FP32.
    """
    found = {}
    for conv in (node for node in structure.nodes if node.op_type == "Conv"):
        (source, weight, *_), (result,) = conv.input, conv.output
        grouped = any(attribute.name == "group" and attribute.i > 1 for attribute in conv.attribute)
        if grouped or weight not in structure.constants or structure.types[weight] != onnx.TensorProto.FLOAT16:
            continue
        after, residual = structure.consumers[result], None
        if len(after) == 1 and after[0].op_type == "Add":
            other = next(name for name in after[0].input if name != result)
            if other not in structure.constants and structure.shapes.get(other) == structure.shapes.get(result):
                residual = after[0].name, other
        found[conv.name] = Layer(conv.name, math.prod(structure.shapes[weight]), source, residual)
    return _one_for_each_add(found)


def _one_for_each_add(found: dict[str, Layer]) -> dict[str, Layer]:
    """Where two convolutions are added, the later takes the sum. Quantising both inputs would let neither fuse."""
    takers = {layer.residual[0]: name for name, layer in found.items() if layer.residual}
    return {name: layer if name in takers.values() else replace(layer, residual=None) for name, layer in found.items()}


def tensors_of(chosen: Collection[Layer]) -> list[str]:
    return list(dict.fromkeys(name for layer in chosen for name in layer.tensors))


def by_layer(chosen: Collection[Layer], ranges: dict[str, float]) -> LayerRanges:
    return {layer.name: tuple(ranges[name] for name in layer.tensors) for layer in chosen}


def with_ranges(model: onnx.ModelProto, ranges: LayerRanges) -> onnx.ModelProto:
    """A copy with these layers in INT8. The ranges may have been measured on the same network at another size."""
    present = layers(Structure(model))
    chosen = [present[name] if len(ranges[name]) > 1 else replace(present[name], residual=None) for name in ranges]
    by_tensor = {name: most for layer in chosen for name, most in zip(layer.tensors, ranges[layer.name], strict=False)}
    return quantised(model, chosen, by_tensor)


def quantised(model: onnx.ModelProto, chosen: Collection[Layer], ranges: dict[str, float]) -> onnx.ModelProto:
    """A copy with the chosen layers in INT8. `ranges` has the magnitude that each of their tensors keeps."""
    result = ir.serde.deserialize_model(model)
    graph, made = result.graph, dict[str, ir.Value]()
    inputs = {layer.name: [layer.input] for layer in chosen}
    convs = set(inputs)
    for add, other in (layer.residual for layer in chosen if layer.residual):
        inputs.setdefault(add, []).append(other)

    def through_int8(node: ir.Node, place: int, magnitude: NDArray[Any] | float, **axis: int) -> None:
        """One pair a tensor, so that a convolution and a residual read the same INT8 copy."""
        value: Any = node.inputs[place]
        if (name := value.name) not in made:
            scale = np.asarray(np.maximum(np.asarray(magnitude, np.float32) / 127, MIN_SCALE), np.float16)
            arrays: dict[str, NDArray[Any]] = {f"{name}/scale": scale, f"{name}/zero": np.zeros(scale.shape, np.int8)}
            parameters = [ir.Value(name=key, const_value=ir.tensor(array, name=key)) for key, array in arrays.items()]
            for parameter in parameters:
                graph.register_initializer(parameter)
            for kind, target in (("QuantizeLinear", f"{name}/q"), ("DequantizeLinear", f"{name}/dq")):
                source, value = value, ir.Value(name=target)
                graph.insert_before(node, ir.node(kind, [source, *parameters], axis, outputs=[value], name=target))
            made[name] = value
        node.replace_input_with(place, made[name])

    for node in [node for node in graph if node.name in inputs]:
        for place, value in enumerate(node.inputs):
            if value is not None and value.name in inputs[node.name or ""]:
                through_int8(node, place, ranges[value.name])
            elif place == 1 and node.name in convs and value is not None and value.const_value is not None:
                weight = np.abs(value.const_value.numpy())
                through_int8(node, place, weight.reshape(len(weight), -1).max(1), axis=0)
    return ir.serde.serialize_model(result)
