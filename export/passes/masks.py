"""A softmax's mask of -1e9 or minus infinity would hold its scores in FP32, where attention never fuses."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from diffssr.export.passes.editing import Replacement, constant

MASKED = -1e4  # its exponential is zero too, and two such masks add up within FP16
CARRIERS = {"Add", "Where", "Expand", "Trilu", "Reshape", "Unsqueeze", "Squeeze", "Transpose", "Identity", "Tile"}


def apply(graph: ir.Graph) -> int:
    count, ends_in_softmax = 0, set[ir.Node]()
    for node in reversed(list(graph)):
        users = node.successors()
        if node.op_type == "Softmax":
            ends_in_softmax.add(node)
        elif node.op_type in CARRIERS and users and ends_in_softmax.issuperset(users):
            ends_in_softmax.add(node)
            for i, array in enumerate(map(constant, node.inputs)):
                if array is not None and array.dtype == np.float32 and array.min(initial=0) < MASKED:
                    node.replace_input_with(i, Replacement(node).constant(np.maximum(array, MASKED)))
                    count += 1
    return count
