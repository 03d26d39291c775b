"""An Einsum that is a matrix product becomes one, so that it is costed, quantised and seen as part of an attention."""

from __future__ import annotations

import math

import onnx_ir as ir

from diffssr.export.passes.editing import Replacement, operands, shape


def apply(graph: ir.Graph) -> int:
    return sum(_replace(node) for node in list(graph) if node.op_type == "Einsum" and len(node.inputs) == 2)


def _replace(node: ir.Node) -> bool:
    given, arrow, out = node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    terms, values = given.split(","), operands(node)
    if not arrow or not all(map(_names_each_axis_once, terms, values)):
        return False
    first, second = (dict(zip(term, shape(x), strict=True)) for term, x in zip(terms, values, strict=True))
    if (groups := _grouped(first, second, out)) is None:
        return False
    batch, rows, summed, columns = groups
    new, sides = Replacement(node), first | second

    def matrices(operand: int, *groups: list[str]) -> ir.Value:
        x = new.transpose(values[operand], [terms[operand].index(i) for group in (batch, *groups) for i in group])
        return new.reshape(x, [*(sides[i] for i in batch), *(math.prod(sides[i] for i in group) for group in groups)])

    a, b, made = matrices(0, rows, summed), matrices(1, summed, columns), batch + rows + columns
    product = new.reshape(new.op("MatMul", [a, b], (*shape(a)[:-1], shape(b)[-1])), [sides[i] for i in made])
    new.finish(new.transpose(product, [made.index(i) for i in out]))
    return True


def _grouped(first: dict[str, int], second: dict[str, int], out: str) -> tuple[list[str], ...] | None:
    """The axes of a matrix product's batch, rows, sum and columns. None if it is no such product."""
    batch = [i for i in out if i in first and i in second]
    rows = [i for i in out if i not in second]
    summed = [i for i in first if i not in out]
    columns = [i for i in out if i not in first]
    if not summed or set(second) != {*batch, *summed, *columns} or any(first[i] != second[i] for i in batch + summed):
        return None
    return batch, rows, summed, columns


def _names_each_axis_once(term: str, value: ir.Value) -> bool:
    """False for an ellipsis or a diagonal."""
    return len(shape(value)) == len(set(term)) == len(term)
