"""From FP32 to FP16, but for what FP16 cannot carry."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from diffssr.graphs.lowering import MOVES

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST = 65504 / 2  # half of the range is left for pictures brighter or busier than the probe's
SMALLEST = 2.0**-14  # below it FP16 sheds digits
CANCELLED = 32  # a sum this much smaller than its terms has lost 5 of FP16's 11 bits
HEAVY = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"}
SUMS = {"Add", "Sub"}
REDUCTIONS = {"ReduceMean", "ReduceSum"}
# Inputs that are float32 whatever the data's type.
ALWAYS_FLOAT = {("Resize", 1), ("Resize", 2), ("GridSample", 1)}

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
            if (constant := ir.convenience.get_const_tensor(value)) is not None:
                with np.errstate(over="ignore"):  # the result is run, and an infinity then shows
                    copy.const_value = ir.tensor(constant.numpy().astype(dtype.numpy()), name=copy.name)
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

    def peak(value: ir.Value) -> float | None:
        if (constant := ir.convenience.get_const_tensor(value)) is None:
            return peaks.get(_name(value))
        return float(np.abs(constant.numpy()).max(initial=0))

    def widen_terms(node: ir.Node, floor: float) -> None:
        """Back to where the large terms arose."""
        pending = [node]
        while pending:
            for value in _floats(pending.pop(), outputs=False):
                if (peak(value) or 0) > floor and _name(value) not in reasons:
                    reasons[_name(value)] = "is a term of a sum that cancels"
                    pending += [source for source in [value.producer()] if source and source.op_type not in HEAVY]

    for node in (node for node in graph if node in body):
        terms, result = _floats(node, outputs=False), node.outputs[0]
        for value in _floats(node):
            if (size := peak(value)) is not None and not size <= LARGEST:
                reasons.setdefault(_name(value), f"reaches {size:.3g}")
            elif size and size < SMALLEST and node.op_type in ("Mul", "Div", "Pow", "Sqrt", "Reciprocal"):
                reasons.setdefault(_name(value), f"reaches only {size:.3g}")
        summed = any(reasons.get(_name(value)) == "is a running sum" for value in terms)
        if node.op_type == "CumSum" or (summed and node.op_type in MOVES | SUMS | {"Pad"}):
            reasons |= {_name(value): "is a running sum" for value in node.outputs}
        elif node.op_type in SUMS and (size := peak(result)):
            widen_terms(node, CANCELLED * size)
    return reasons


def every_sum(model: onnx.ModelProto) -> Reasons:
    """For when no one tensor is at fault: with these in FP32, roundings do not add up along the network."""
    sums = (node for node in ir.from_proto(model).graph if node.op_type in SUMS and node.outputs[0].dtype == FLOAT)
    return {
        _name(node.outputs[0]): "gathers rounding errors"
        for node in sums
        if not any(after.op_type == "Softmax" for after in node.successors())
    }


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


def _body(graph: ir.Graph) -> set[ir.Node]:
    """The convolutions and matrix products, and all between them but norms' statistics."""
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
    return {node for node in body & after if node.op_type != "Cast" and node.outputs[0].name not in norms}


def _norm_statistics(graph: ir.Graph) -> set[str]:
    """From a square that is summed, to where the sum is applied: FP16 squares overflow past 256."""
    found = set[str]()
    for node in graph:
        result = node.outputs[0]
        is_square = node.op_type == "Pow" or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])
        starts = node.op_type == "ReduceL2" or (is_square and any(n.op_type in REDUCTIONS for n in node.successors()))
        terms = [value for value in _floats(node, outputs=False) if ir.convenience.get_const_tensor(value) is None]
        goes_on = terms and all(value.name in found for value in terms) and node.op_type not in HEAVY
        if starts or goes_on:
            found.add(_name(result))
    return found
