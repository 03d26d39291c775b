"""What the passes share: reading a static graph, and adding nodes whose shapes are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike, NDArray

Shape = tuple[int, ...]


def shape(value: ir.Value | None) -> Shape:
    """Empty where it is not known."""
    known = value is not None and value.shape is not None and value.shape.is_static()
    return value.shape.numpy() if known and value is not None and value.shape is not None else ()


def constant(value: ir.Value | None) -> NDArray[Any] | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def scalar(value: ir.Value | None) -> float | None:
    array = constant(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def source(value: ir.Value, *kinds: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of these operators."""
    node = value.producer()
    return node if node is not None and node.op_type in kinds else None


def only_user(value: ir.Value, *kinds: str) -> ir.Node | None:
    users = value.consumers()
    return users[0] if len(users) == 1 and users[0].op_type in kinds and not value.is_graph_output() else None


def scaling(node: ir.Node | None) -> tuple[ir.Value, float] | None:
    """The tensor and the factor, if the node multiplies or divides by one number."""
    if node is None or node.op_type not in ("Mul", "Div"):
        return None
    a, b = operands(node)
    for x, by in ((a, b), (b, a)) if node.op_type == "Mul" else ((a, b),):
        if (factor := scalar(by)) and shape(x) == shape(node.outputs[0]):
            return x, factor if node.op_type == "Mul" else 1 / factor
    return None


class Replacement:
    """The nodes that take over from `old`. Whatever only it needed is left for the removal of unused nodes."""

    def __init__(self, old: ir.Node) -> None:
        assert old.graph is not None
        self._old, self._graph, self._count = old, old.graph, 0

    def _name(self, kind: str) -> str:
        self._count += 1
        return f"{self._old.name}.{kind}{self._count}"

    def constant(self, array: ArrayLike, dtype: DTypeLike = np.float32) -> ir.Value:
        tensor = ir.tensor(np.asarray(array, dtype), name=self._name("constant"))
        value = ir.Value(
            name=tensor.name, shape=ir.Shape(tensor.shape.numpy()), type=ir.TensorType(tensor.dtype), const_value=tensor
        )
        self._graph.register_initializer(value)
        return value

    def op(self, kind: str, inputs: Sequence[ir.Value], result: Sequence[int], **attributes: Any) -> ir.Value:
        value = ir.Value(name=self._name(kind), shape=ir.Shape(result), type=inputs[kind == "Where"].type)
        self._graph.insert_before(self._old, ir.node(kind, inputs, attributes, outputs=[value], name=value.name))
        return value

    def reshape(self, x: ir.Value, to: Sequence[int]) -> ir.Value:
        return x if shape(x) == tuple(to) else self.op("Reshape", [x, self.constant(to, np.int64)], to)

    def transpose(self, x: ir.Value, order: Sequence[int]) -> ir.Value:
        if list(order) == sorted(order):
            return x
        return self.op("Transpose", [x], [shape(x)[axis] for axis in order], perm=[int(axis) for axis in order])

    def finish(self, value: ir.Value) -> None:
        (old,) = self._old.outputs
        value.name, old.name = old.name, self._name("replaced")
        ir.convenience.replace_all_uses_with(old, value, replace_graph_outputs=True)
