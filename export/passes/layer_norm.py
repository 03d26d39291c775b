"""A LayerNorm that was written out becomes the operator, which TensorRT computes in FP32 whatever its input's type."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.export.passes.editing import (
    Replacement,
    Shape,
    constant,
    only_user,
    operands,
    scalar,
    scaling,
    shape,
    source,
)


@dataclass(frozen=True)
class Mean:
    """`gain` times the mean of `of` over `axes`."""

    of: ir.Value
    axes: Shape
    gain: float = 1


def apply(graph: ir.Graph) -> int:
    return sum(_replace(node) for node in list(graph) if node.op_type in ("Div", "Mul"))


def _replace(node: ir.Node) -> bool:
    """Is it (x - mean) / sqrt(gain * variance + eps)? The gain is that of an unbiased variance."""
    for centred, factor in (operands(node), operands(node)[::-1])[: 1 if node.op_type == "Div" else 2]:
        mean, root = _subtracted(centred), _radicand(factor, -0.5 if node.op_type == "Mul" else 0.5)
        if not mean or root is None or not (add := source(root, "Add")) or shape(node.outputs[0]) != shape(mean.of):
            continue
        for variance, eps in (operands(add), operands(add)[::-1]):
            if (epsilon := scalar(eps)) and (gain := _variance_gain(variance, mean)):
                _write(node, mean, epsilon / gain, gain**-0.5)
                return True
    return False


def _radicand(value: ir.Value, power: float) -> ir.Value | None:
    """What `value` is the given power of."""
    if (node := source(value, "Pow")) and scalar(node.inputs[1]) == power:
        return node.inputs[0]
    if power > 0:
        return node.inputs[0] if (node := source(value, "Sqrt")) else None
    node = source(value, "Reciprocal", "Div")
    if node and (node.op_type == "Reciprocal" or scalar(node.inputs[0]) == 1):
        return _radicand(operands(node)[-1], -power)
    return None


def _mean(value: ir.Value) -> Mean | None:
    """It must be shaped to broadcast over what it was taken of."""
    kept, gain = shape(value), 1.0
    while True:
        if scaled := scaling(value.producer()):
            value, gain = scaled[0], gain * scaled[1]
        elif node := source(value, "Reshape", "Unsqueeze"):
            value = operands(node)[0]
        else:
            break
    node = source(value, "ReduceMean", "ReduceSum")
    if not node or (given := constant(operands(node)[-1])) is None or not (whole := shape(node.inputs[0])):
        return None
    axes = tuple(sorted(int(axis) % len(whole) for axis in given.flat))
    if not axes or kept != tuple(1 if axis in axes else side for axis, side in enumerate(whole)):
        return None
    count = np.prod([whole[axis] for axis in axes]) if node.op_type == "ReduceSum" else 1
    return Mean(operands(node)[0], axes, round(float(gain * count), 7))


def _subtracted(value: ir.Value) -> Mean | None:
    """The mean, if `value` is a tensor less its own."""
    mean = _mean(operands(node)[1]) if (node := source(value, "Sub")) else None
    return mean if node and mean and mean == Mean(operands(node)[0], mean.axes) else None


def _squared(value: ir.Value) -> ir.Value | None:
    if node := source(value, "Pow"):
        return node.inputs[0] if scalar(node.inputs[1]) == 2 else None
    return node.inputs[0] if (node := source(value, "Mul")) and node.inputs[0] is node.inputs[1] else None


def _variance_gain(value: ir.Value, mean: Mean) -> float | None:
    """Of mean((x - mean)^2), or of mean(x^2) - mean^2."""
    difference = source(value, "Sub")
    squares = _mean(operands(difference)[0] if difference else value)
    if not squares or squares.axes != mean.axes or squares.gain <= 0 or (base := _squared(squares.of)) is None:
        return None
    if not difference:
        return squares.gain if _subtracted(base) == mean else None
    other = _squared(operands(difference)[1])
    return 1 if base is mean.of and squares.gain == 1 and other is not None and _mean(other) == mean else None


def _affine(last: ir.Node, kind: str, mean: Mean) -> tuple[ir.Node, NDArray[Any]] | None:
    """The next node and its constant, if that varies only along the normalised axes."""
    value, whole = last.outputs[0], shape(mean.of)
    if not (node := only_user(value, kind)) or shape(node.outputs[0]) != whole:
        return None
    array = constant(node.inputs[node.inputs[0] is value])
    kept = [side if axis in mean.axes else 1 for axis, side in enumerate(whole)]
    if array is None or list(np.broadcast_shapes(array.shape, kept)) != kept:
        return None
    return node, np.broadcast_to(array, kept).reshape([whole[axis] for axis in mean.axes])


def _write(last: ir.Node, mean: Mean, eps: float, gain: float) -> None:
    whole = shape(mean.of)
    sides = [whole[axis] for axis in mean.axes]
    last, weight = _affine(last, "Mul", mean) or (last, np.ones(sides))
    last, bias = _affine(last, "Add", mean) or (last, np.zeros(sides))
    new, order = Replacement(last), [axis for axis in range(len(whole)) if axis not in mean.axes] + list(mean.axes)
    x = new.transpose(mean.of, order)
    inputs = [x, new.constant(gain * weight), new.constant(bias)]
    y = new.op("LayerNormalization", inputs, shape(x), axis=-len(sides), epsilon=eps, stash_type=ir.DataType.FLOAT)
    new.finish(new.transpose(y, np.argsort(order).tolist()))
