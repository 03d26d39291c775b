"""Finding the tensors that grow exponentially with the picture."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from diffssr.export.passes.editing import constant
from diffssr.graphs.lowering import MOVES

# A picture a little brighter than any probe makes these overflow, so no measured range is trusted.
UNBOUNDED = {"Exp", "Sinh", "Cosh"}
SATURATING = {"Log", "Tanh", "Sigmoid", "Softmax", "Softplus"}
REACH = 12  # nodes from an exponential to the division that brings it back, in a pooling or a softmax


def unbounded(graph: ir.Graph, body: set[ir.Node]) -> list[str]:
    """Each exponential of the picture, and every tensor between it and a node that brings it back into range."""
    steps, pending = _after_exponentials(graph, body)
    found = set[ir.Node]()
    for node in pending:
        if node in steps and node not in found:
            found.add(node)
            pending += node.predecessors() if not _is_exponential(node) else ()
    return [value.name or "" for node in graph if node in found for value in node.outputs]


def _after_exponentials(graph: ir.Graph, body: set[ir.Node]) -> tuple[dict[ir.Node, int], list[ir.Node]]:
    """Each node's distance from an exponential, within `REACH`, and the last nodes that must be in FP32."""
    steps: dict[ir.Node, int] = {}
    ends: list[ir.Node] = []
    inverses = set[ir.Node]()
    for node in (node for node in graph if node in body):
        sources = [value and value.producer() for value in node.inputs]
        nearest = min((steps[source] for source in sources if source in steps), default=REACH)
        if _is_exponential(node):
            steps[node] = 0
            ends.append(node)
        elif nearest < REACH and (_is_inverse(node) or (node.op_type in MOVES and sources[0] in inverses)):
            steps[node] = nearest
            inverses.add(node)
            ends += node.predecessors()
        elif node.op_type in SATURATING or _divides(node, sources, steps, inverses):
            ends += node.predecessors()
        elif nearest < REACH:
            steps[node] = nearest + (node.op_type not in MOVES)
    return steps, ends


def _is_exponential(node: ir.Node) -> bool:
    return node.op_type in UNBOUNDED or (node.op_type == "Pow" and constant(node.inputs[1]) is None)


def _is_inverse(node: ir.Node) -> bool:
    if node.op_type == "Pow":
        exponent = constant(node.inputs[1])
        return exponent is not None and bool((exponent < 0).all())
    return node.op_type == "Reciprocal" or (node.op_type == "Div" and constant(node.inputs[0]) is not None)


def _divides(node: ir.Node, sources: list[Any], steps: dict[ir.Node, int], inverses: set[ir.Node]) -> bool:
    """Whether it divides by an exponential, or multiplies by the inverse of one."""
    if node.op_type == "Div":
        return sources[1] in steps
    return node.op_type in ("Mul", "MatMul") and not inverses.isdisjoint(sources)
