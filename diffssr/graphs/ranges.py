"""How large a graph's tensors get."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from diffssr.graphs.lowering import lowered
from diffssr.graphs.runner import open_session
from diffssr.spec.graph import INPUT


def peaks(model: onnx.ModelProto, names: list[str], inputs: Iterable[NDArray[Any]]) -> dict[str, float]:
    """The largest magnitude of each named tensor, computed in FP32 so that an overflow does not hide its size."""
    probe = lowered(model, round_fp16=False, fuse=False)
    del probe.graph.output[:]
    for name in names:
        probe.graph.node.append(helper.make_node("Abs", [name], [f"{name}/abs"]))
        probe.graph.node.append(helper.make_node("ReduceMax", [f"{name}/abs"], [f"{name}/peak"], keepdims=0))
        probe.graph.output.append(helper.make_tensor_value_info(f"{name}/peak", TensorProto.FLOAT, []))
    session = open_session(probe)
    runs = [session.run(None, {INPUT: tensor}) for tensor in inputs]
    return {name: float(max(run[i] for run in runs)) for i, name in enumerate(names)}
