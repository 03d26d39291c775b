"""How large a graph's tensors get."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from diffssr.formats.graph import INPUT
from diffssr.graphs.lowering import lowered
from diffssr.graphs.runner import open_session


def peaks(model: onnx.ModelProto, names: list[str], inputs: Iterable[NDArray[Any]]) -> dict[str, float]:
    """The largest magnitude of each named tensor, computed in FP32 so that an overflow does not hide its size."""
    probe = lowered(model, round_fp16=False, fuse=False)
    nodes, wanted = [], set(names)
    # Each tensor is measured as soon as it exists. Left to the end, all of them would be in memory at once.
    for node in probe.graph.node:
        nodes.append(node)
        if (name := node.output[0]) in wanted:
            nodes.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
            nodes.append(helper.make_node("ReduceMax", [f"{name}/abs"], [f"{name}/peak"], keepdims=0))
    outputs = [helper.make_tensor_value_info(f"{name}/peak", TensorProto.FLOAT, []) for name in names]
    probe.graph.CopyFrom(helper.make_graph(nodes, "peaks", probe.graph.input, outputs, probe.graph.initializer))
    session = open_session(probe, in_order=True)
    runs = [session.run(None, {INPUT: tensor}) for tensor in inputs]
    return {name: float(max(run[i] for run in runs)) for i, name in enumerate(names)}
