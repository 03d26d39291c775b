"""Changing the ends of a static graph, so that it does what the CPU would otherwise do around it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from diffssr.formats.graph import INPUT, GraphSpec
from diffssr.formats.inputs import NOISE, OUTPUT_GRID, noise_input

LUMA = (0.299, 0.587, 0.114)  # BT.601, as in OpenCV's grey and in the luma that ESPCN and FSRCNN learn
FLOAT = ir.DataType.FLOAT

Step = tuple[str, list[ir.Value], dict[str, Any]]  # an operator, its inputs after the picture, and its attributes


def adapted(model: onnx.ModelProto, spec: GraphSpec, *, grids: bool, grey: bool) -> tuple[onnx.ModelProto, GraphSpec]:
    """The graph with a rig's `grids` as inputs or without them, and with `grey` for views of one channel.

    Grids that are added here rectify the output only. A graph with float ends is returned as it is.
    """
    wanted = replace(spec, grids=grids, grey=grey)
    if wanted == spec or spec.io != "uint8":
        return model, spec
    edited = ir.from_proto(onnx.shape_inference.infer_shapes(model))
    graph = edited.graph
    if spec.grids and not grids:
        skip_sampling(graph)
        common.RemoveUnusedNodesPass()(edited)
    _set_inputs(graph, wanted)
    if grids and not spec.grids:
        _rectify_output(graph)
    if grey:
        _repeat_input(graph)
        _take_luma(graph)
    graph.outputs[0].shape = ir.Shape(wanted.shape(spec.scale))
    return ir.to_proto(edited), wanted


def with_noise_level(model: onnx.ModelProto, spec: GraphSpec, level: float) -> tuple[onnx.ModelProto, GraphSpec]:
    """For a graph that takes the noise level, a copy in which it is a constant."""
    edited = ir.from_proto(model)
    noise = next(value for value in edited.graph.inputs if value.name == NOISE)
    edited.graph.inputs.remove(noise)
    noise.const_value = ir.tensor(noise_input(level)[NOISE], name=NOISE)
    edited.graph.register_initializer(noise)
    return ir.to_proto(edited), replace(spec, noise_input=False, denoise=level)


def skip_sampling(graph: ir.Graph) -> None:
    """Whatever reads by a grid keeps its input's shape, so without a rig it passes that input on."""
    from_grids = {value for value in graph.inputs if value.name not in (INPUT, NOISE)}
    for node in graph:
        if node.op_type in ("Gather", "GridSample") and node.inputs[1] in from_grids:
            skip(node)
        elif from_grids.intersection(node.inputs):
            from_grids.update(node.outputs)


def skip(node: ir.Node) -> None:
    assert node.inputs[0] is not None
    ir.convenience.replace_all_uses_with(node.outputs[0], node.inputs[0])


def rounding_nodes(graph: ir.Graph) -> list[Any]:
    """The nodes that clip, round and cast the output, in their order."""
    nodes: list[Any] = []
    value: Any = graph.outputs[0]
    while (node := value.producer()) and node.op_type in ("Cast", "Round", "Clip") and node.inputs[0].producer():
        nodes.insert(0, node)
        value = node.inputs[0]
    return nodes


def _set_inputs(graph: ir.Graph, spec: GraphSpec) -> None:
    present = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for name, shape in spec.input_shapes().items():
        value = present.get(name) or ir.Value(name=name, type=ir.TensorType(FLOAT))
        value.shape = ir.Shape(shape)
        graph.inputs.append(value)


def _rectify_output(graph: ir.Graph) -> None:
    grid = next(value for value in graph.inputs if value.name == OUTPUT_GRID)
    steps: list[Step] = [
        ("Transpose", [], {"perm": [0, 3, 1, 2]}),
        ("GridSample", [grid], {"mode": "bicubic", "padding_mode": "border", "align_corners": 0}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
    ]
    _before_rounding(graph, "rectified", steps)


def _repeat_input(graph: ir.Graph) -> None:
    """TensorRT takes uint8 only into a Cast, so the channel is repeated after that."""
    for cast in graph.inputs[0].consumers():
        (single,) = cast.outputs
        repeated = ir.Value(name=f"{single.name}/rgb", shape=single.shape, type=single.type)
        ir.convenience.replace_all_uses_with(single, repeated)
        single.shape = graph.inputs[0].shape
        cast.append(ir.node("Concat", [single] * 3, {"axis": 3}, outputs=[repeated], name=repeated.name))


def _take_luma(graph: ir.Graph) -> None:
    def constant(name: str, array: Any) -> ir.Value:
        value = ir.Value(name=name, const_value=ir.tensor(array, name=name))
        graph.register_initializer(value)
        return value

    steps: list[Step] = [
        ("Mul", [constant("luma/weights", np.array(LUMA, np.float32))], {}),
        ("ReduceSum", [constant("luma/axes", np.array([3], np.int64))], {}),
    ]
    _before_rounding(graph, "luma", steps)


def _before_rounding(graph: ir.Graph, name: str, steps: list[Step]) -> None:
    """Apply the steps to the unrounded picture. They run in FP32, since FP16 cannot place a pixel."""
    rounding = rounding_nodes(graph)
    value = rounding[0].inputs[0]
    if value.dtype != FLOAT:
        steps = [("Cast", [], {"to": FLOAT}), *steps, ("Cast", [], {"to": value.dtype})]
    for i, (operator, others, attributes) in enumerate(steps):
        result = ir.Value(name=f"{name}/{operator}_{i}")
        rounding[0].prepend(ir.node(operator, [value, *others], attributes, outputs=[result], name=result.name))
        value = result
    result.type = rounding[0].inputs[0].type
    rounding[0].replace_input_with(0, value)
    for node in rounding:
        node.outputs[0].shape = None
