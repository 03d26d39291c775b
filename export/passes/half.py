"""From FP32 to FP16, but for what FP16 cannot carry."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections.abc import Callable, Collection, Mapping

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from diffssr.export.passes.editing import constant
from diffssr.export.passes.exponentials import unbounded
from diffssr.graphs.lowering import MOVES
from diffssr.graphs.structure import Structure

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST = 65504 / 2  # half of the range is left for pictures brighter or busier than the probe's
SMALLEST = 2.0**-14  # below it FP16 sheds digits
CANCELLED = 32  # a sum this much smaller than its terms has lost 5 of FP16's 11 bits
STRETCHES = 16  # each halving costs two runs of the network
HEAVY = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"}
SUMS = {"Add", "Sub"}
SCALINGS = {"Mul", "Div", "Pow", "Sqrt", "Reciprocal"}
REDUCTIONS = {"ReduceMean", "ReduceSum"}
RUNNING_SUM = "is a running sum"
# Inputs that are float32 whatever the data's type.
ALWAYS_FLOAT = {("Resize", 1), ("Resize", 2)}

Reasons = dict[str, str]  # by a tensor's name, why it must be FP32


def to_fp16(model: onnx.ModelProto, wide: Collection[str] = ()) -> onnx.ModelProto:
    """Nodes that read or write a `wide` tensor stay in FP32, as do norms and whatever carries the picture itself."""
    converted = ir.from_proto(model)
    graph = converted.graph
    half = {node for node in _body(graph) if not any(value.name in wide for value in _floats(node))}
    copies: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}

    def cast(value: ir.Value, dtype: ir.DataType, before: ir.Node) -> ir.Value:
        if (value, dtype) not in copies:
            copy = ir.Value(name=f"{value.name}/{dtype.short_name()}", shape=value.shape, type=ir.TensorType(dtype))
            if (array := constant(value)) is not None:
                with np.errstate(over="ignore"):  # the result is run, and an infinity then shows
                    copy.const_value = ir.tensor(array.astype(dtype.numpy()), name=copy.name)
                graph.register_initializer(copy)
            else:
                graph.insert_before(before, ir.node("Cast", [value], {"to": dtype}, outputs=[copy], name=copy.name))
            copies[value, dtype] = copy
        return copies[value, dtype]

    for node in list(graph):
        for i, value in enumerate(node.inputs):
            dtype = HALF if node in half and (node.op_type, i) not in ALWAYS_FLOAT else FLOAT
            if value is not None and value.dtype in (FLOAT, HALF) and value.dtype != dtype:
                node.replace_input_with(i, cast(value, dtype, node))
        for value in node.outputs if node in half else ():
            if value.dtype == FLOAT:
                value.type = ir.TensorType(HALF)
    for i, value in enumerate(graph.outputs):
        if value.dtype == HALF:
            name, value.name = value.name, f"{value.name}/half"
            graph.append(last := ir.node("Cast", [value], {"to": FLOAT}, name=f"{name}/Cast"))
            graph.outputs[i] = output = last.outputs[0]
            output.name, output.shape, output.type = name, value.shape, ir.TensorType(FLOAT)
    return ir.to_proto(RemoveUnusedNodesPass()(converted).model)


def unsafe(model: onnx.ModelProto, peaks: Mapping[str, float]) -> Reasons:
    """The tensors that FP16 would spoil, from each one's largest magnitude on real pictures where that is known."""
    graph, reasons = ir.from_proto(model).graph, Reasons()
    body = _body(graph)

    def peak(value: ir.Value) -> float:
        if (array := constant(value)) is None:
            return peaks.get(_name(value), 0)
        return float(np.abs(array).max(initial=0))

    def widen_back(node: ir.Node, reason: str, low: float = 0, high: float = math.inf) -> None:
        """To where tensors of such magnitudes arose."""
        pending, seen = [node], set[ir.Value]()
        while pending:
            for value in _computed(pending.pop()):
                if low < peak(value) < high and value not in seen:
                    seen.add(value)
                    reasons.setdefault(_name(value), reason.format(peak(value)))
                    pending += [source for source in [value.producer()] if source and source.op_type not in HEAVY]

    for node in (node for node in graph if node in body):
        result, scales = node.outputs[0], node.op_type in SCALINGS
        for value in _floats(node):
            if reason := _out_of_range(value, peak(value), scales=scales):
                reasons.setdefault(_name(value if constant(value) is None else result), reason)
        if _is_running_sum(node, reasons):
            reasons |= dict.fromkeys(map(_name, node.outputs), RUNNING_SUM)
        elif node.op_type in SUMS and (size := peak(result)):
            widen_back(node, "is a term of a sum that cancels", low=CANCELLED * size)
        elif scales:
            widen_back(node, "reaches only {:.3g}", high=SMALLEST)
    return dict.fromkeys(unbounded(graph, body), "has no bound") | reasons


def _is_running_sum(node: ir.Node, reasons: Reasons) -> bool:
    """Whether it starts one, or carries one on."""
    reads_one = any(reasons.get(_name(value)) == RUNNING_SUM for value in _computed(node))
    return node.op_type == "CumSum" or (reads_one and node.op_type in MOVES | SUMS | {"Pad"})


def _out_of_range(value: ir.Value, peak: float, *, scales: bool) -> str | None:
    """Why FP16 cannot hold it, if it cannot. A tiny value matters only to a node that `scales`."""
    if peak <= LARGEST and not (scales and 0 < peak < SMALLEST):
        return None
    if constant(value) is not None:
        return f"uses a constant of {peak:.3g}"
    return f"reaches only {peak:.3g}" if peak < 1 else f"reaches {peak:.3g}"


def grown(peaks: Mapping[str, float], probe: Structure, full: Structure) -> dict[str, float]:
    """The peaks of `full`, from those of the same graph at a smaller size. A sum over the picture grows with it."""
    nodes, growth = {node.name: node for node in full.nodes}, dict[str, float]()
    for node in probe.nodes:
        factor = max((growth.get(name, 1.0) for name in node.input), default=1.0)
        weighted = node.input and (source := probe.producer.get(node.input[0])) and source.op_type == "Softmax"
        if node.op_type in ("ReduceSum", "MatMul") and node.name in nodes and not weighted:
            factor *= _terms(nodes[node.name], full) / _terms(node, probe)
        # It ends at what brings the sum back into range.
        if node.op_type in MOVES | {"ReduceSum", "MatMul"} or peaks.get(node.output[0], 0) * factor > LARGEST:
            growth |= dict.fromkeys(node.output, factor)
    return {name: peak * growth.get(name, 1) for name, peak in peaks.items()}


def _terms(node: onnx.NodeProto, structure: Structure) -> float:
    """How many go into each of its results."""
    sides = structure.shapes[node.input[0]]
    return sides[-1] if node.op_type == "MatMul" else math.prod(sides) / math.prod(structure.shapes[node.output[0]])


def every_sum(model: onnx.ModelProto) -> Reasons:
    """For when no one tensor is at fault: with these in FP32, roundings do not add up along the network."""
    sums = (node for node in ir.from_proto(model).graph if node.op_type in SUMS and node.outputs[0].dtype == FLOAT)
    return {
        _name(node.outputs[0]): "gathers rounding errors"
        for node in sums
        if not any(after.op_type == "Softmax" for after in node.successors())
    }


def stretch(model: onnx.ModelProto, enough: Callable[[Reasons], bool]) -> Reasons | None:
    """The last resort: a short run of nodes that is `enough` to keep in FP32, by bisection from either end."""
    graph = ir.from_proto(model).graph
    body = _body(graph)
    names = [_name(node.outputs[0]) for node in graph if node in body]

    def kept(start: int, stop: int) -> Reasons:
        return dict.fromkeys(names[start:stop], "loses too much in FP16")

    if not enough(kept(0, len(names))):
        return None
    edges = range(0, len(names), math.ceil(len(names) / STRETCHES))
    start = edges[bisect(edges, False, 1, key=lambda i: not enough(kept(i, len(names)))) - 1]
    stops = [*(edge for edge in edges if edge > start), len(names)]
    return kept(start, stops[bisect(stops, False, 0, len(stops) - 1, key=lambda i: enough(kept(start, i)))])


def summary(reasons: Reasons) -> tuple[str, ...]:
    """One line for each module."""
    lines: dict[str, str] = {}
    for name, reason in reasons.items():
        lines.setdefault(re.sub(r"/[^/]*$", "", name), f"{name} {reason}")
    return tuple(lines.values())


def _name(value: ir.Value) -> str:
    return value.name or ""


def _floats(node: ir.Node, *, outputs: bool = True) -> list[ir.Value]:
    values = (*node.inputs, *(node.outputs if outputs else ()))
    return [value for value in values if value is not None and value.dtype == FLOAT]


def _computed(node: ir.Node) -> list[ir.Value]:
    return [value for value in _floats(node, outputs=False) if constant(value) is None]


def _body(graph: ir.Graph) -> set[ir.Node]:
    """The convolutions and matrix products, and all between them but norms' statistics and sampling."""
    after, before = set[ir.Node](), set[ir.Node]()
    for node in graph:
        if node.op_type in HEAVY or any(value.producer() in after for value in _floats(node, outputs=False)):
            after.add(node)
    for node in reversed(graph):
        if node.op_type in HEAVY or any(user in before for user in node.successors()):
            before.add(node)
    body = after & before
    for node in graph:  # moving a tensor never rounds it
        if node.op_type in MOVES and all(value.producer() in body for value in _floats(node, outputs=False)):
            body.add(node)
    norms = _norm_statistics(graph)
    body = (body & after) - _sampling(graph)
    return {node for node in body if node.op_type != "Cast" and node.outputs[0].name not in norms}


def _sampling(graph: ir.Graph) -> set[ir.Node]:
    """Each GridSample and the sums that make its grid. FP16 cannot place a pixel, and TensorRT wants one type."""
    found = {node for node in graph if node.op_type == "GridSample"}
    pending = [node.inputs[1] for node in found]
    while pending:
        node = value.producer() if (value := pending.pop()) else None
        if node and node not in found and node.op_type not in HEAVY:
            found.add(node)
            pending += _computed(node) if node.op_type in MOVES | SUMS | SCALINGS | {"Clip"} else []
    return found


def _norm_statistics(graph: ir.Graph) -> set[str]:
    """From a square that is summed, to where the sum is applied: FP16 squares overflow past 256."""
    found = set[str]()
    for node in graph:
        result = node.outputs[0]
        is_square = node.op_type == "Pow" or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])
        starts = node.op_type == "ReduceL2" or (is_square and any(n.op_type in REDUCTIONS for n in node.successors()))
        terms = _computed(node)
        goes_on = terms and all(value.name in found for value in terms) and node.op_type not in HEAVY
        if starts or goes_on:
            found.add(_name(result))
    return found
