"""How large a graph's tensors get."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.graphs.lowering import MOVES, is_plain, lowered
from diffssr.graphs.runner import open_session
from diffssr.graphs.structure import Structure

SAMPLED_QUERIES = 64  # of an attention whose scores are never stored


def run_with_peaks(
    model: onnx.ModelProto, feeds: list[dict[str, NDArray[Any]]]
) -> tuple[NDArray[Any], dict[str, float]]:
    """An FP32 graph's outputs, joined, and each tensor's largest magnitude, in the order that they are computed."""
    structure, probe = Structure(model), ir.from_proto(lowered(model, round_fp16=False))
    graph, measured = probe.graph, list[str]()
    values = ir.convenience.create_value_mapping(graph)

    def add(after: ir.Node, kind: str, inputs: list[ir.Value], **attributes: Any) -> ir.Node:
        result = ir.Value(name=f"peak/{len(measured)}/{kind}/{len(graph)}", type=ir.TensorType(ir.DataType.FLOAT))
        after.append(node := ir.node(kind, inputs, attributes, outputs=[result], name=result.name))
        return node

    def measure(name: str, node: ir.Node, value: ir.Value) -> None:
        # At once: left to the end, every tensor would be in memory. A NaN shows in the sum alone.
        graph.outputs.extend(
            add(node, f"Reduce{kind}", [value], keepdims=0).outputs[0] for kind in ("Max", "Min", "Sum")
        )
        measured.append(name)

    for node in [node for node in graph if node.op_type not in MOVES]:
        for value in (value for value in node.outputs if structure.types.get(value.name or "") == ir.DataType.FLOAT):
            measure(value.name or "", node, value)
    for attention in (attention for attention in structure.attentions() if is_plain(attention, structure)):
        (q, k), last = (values[name] for name in attention.nodes[0].input), values[attention.nodes[-1].output[0]]
        queries = structure.shapes[attention.nodes[0].input[0]][-2]
        sampled = ir.tensor(list(range(0, queries, math.ceil(queries / SAMPLED_QUERIES))))
        graph.register_initializer(index := ir.Value(name=f"{last.name}/sampled", const_value=sampled))
        some = add(last.producer() or graph[0], "Gather", [q, index], axis=-2)
        scores = add(some, "MatMul", [some.outputs[0], k])
        measure(attention.scores[0], scores, scores.outputs[0])
    session = open_session(ir.to_proto(probe), in_order=True)
    runs = [session.run(None, feed) for feed in feeds]
    figures = np.array([run[1:] for run in runs], np.float64).reshape(len(runs), -1, 3)
    sizes = np.where(np.isnan(figures[..., 2]), np.nan, np.abs(figures[..., :2]).max(-1)).max(0)
    found, peaks = dict(zip(measured, sizes.tolist(), strict=True)), dict[str, float]()
    for source in structure.nodes:  # a move's result is as large as its sources
        known = [peaks[name] for name in source.input if name in peaks] if source.op_type in MOVES else []
        peaks |= {name: found.get(name, max(known, default=0)) for name in source.output if known or name in found}
    return np.concatenate([run[0] for run in runs]), peaks
