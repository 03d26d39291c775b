"""A cubic or antialiased Resize becomes weighted sums of rows and of columns.

TensorRT has no antialiasing, and some of its versions are reported to get the cubic one wrong.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.export.passes.editing import Replacement, constant, operands, shape
from diffssr.formats.graph import IR_VERSION, OPSET
from diffssr.graphs.runner import open_session


def apply(graph: ir.Graph) -> int:
    return sum(_replace(node) for node in list(graph) if node.op_type == "Resize")


def _replace(node: ir.Node) -> bool:
    x, result, attributes = operands(node)[0], shape(node.outputs[0]), node.attributes
    if attributes.get_string("mode") != "cubic" and not attributes.get_int("antialias"):
        return False
    if len(result) != 4 or result[:2] != shape(x)[:2] or result == shape(x) or "axes" in attributes:
        return False
    new = Replacement(node)
    for axis in (axis for axis in (3, 2) if shape(x)[axis] != result[axis]):
        matrix, sides = _matrix(node, axis), (*shape(x)[:axis], result[axis], *shape(x)[axis + 1 :])
        taps = np.argsort(matrix == 0, axis=1, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
        total = None
        for sources, weights in zip(taps.T, np.take_along_axis(matrix, taps, 1).T, strict=True):
            term = new.op("Gather", [x, new.constant(sources, np.int64)], sides, axis=axis)
            term = new.op("Mul", [term, new.constant(weights.reshape(-1, *[1] * (3 - axis)))], sides)
            total = term if total is None else new.op("Add", [total, term], sides)
        x = total or x
    new.finish(x)
    return True


def _matrix(node: ir.Node, axis: int) -> NDArray[np.float32]:
    """[output, input] along one axis: what this very node makes of the identity, whatever its conventions."""
    length, scales = shape(node.inputs[0])[axis], constant(node.inputs[2])
    if scales is not None and scales.size:
        target = [ir.val("scales", const_value=ir.tensor(np.array([1, 1, scales[axis], 1], np.float32)))]
    else:
        target = [ir.val("sizes", const_value=ir.tensor([1, 1, shape(node.outputs[0])[axis], length]))]
    x, y = ir.val("x", ir.DataType.FLOAT, (1, 1, length, length)), ir.val("y", ir.DataType.FLOAT)
    inputs = [x, None, *target] if target[0].name == "scales" else [x, None, None, *target]
    alone = ir.node("Resize", inputs, node.attributes, outputs=[y])
    graph = ir.Graph([x], [y], nodes=[alone], initializers=target, opset_imports={"": OPSET}, name="resize")
    session = open_session(ir.to_proto(ir.Model(graph, ir_version=IR_VERSION)))
    matrix = session.run(None, {"x": np.eye(length, dtype=np.float32)[None, None]})[0][0, 0]
    return np.where(np.abs(matrix) < 1e-7, np.float32(0), matrix)
