"""Attention in the form that TensorRT makes one kernel of, so that its scores never reach memory.

That is softmax(Q K^T + bias) V at rank 4, over the last axis, with scores that nothing else reads, and with Q, K and V
equally wide, by a multiple of 8 from 16 to 256.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from diffssr.export.passes.editing import Replacement, Shape, operands, scalar, scaling, shape, source

WIDTHS = range(16, 257, 8)


@dataclass(frozen=True)
class Chain:
    """An attention as it was written: each node from the first MatMul to the second, with the scores that it reads."""

    product: ir.Node
    steps: tuple[tuple[ir.Node, ir.Value], ...]

    @property
    def nodes(self) -> list[ir.Node]:
        return [self.product, *(node for node, _ in self.steps)]

    @property
    def widths(self) -> tuple[int, int]:
        """Of Q and K, and of V."""
        last, weights = self.steps[-1]
        return shape(self.product.inputs[0])[-1], shape(last.outputs[0])[-1 if last.inputs[0] is weights else -2]


def apply(graph: ir.Graph) -> int:
    chains = [chain for node in graph if node.op_type == "Softmax" for chain in _chains(node)]
    covered = {node for chain in chains for node in chain.nodes}
    # Scores that something else needs are written anyway, and would then be computed twice.
    wanted = [
        chain
        for chain in chains
        if all(not scores.is_graph_output() and covered.issuperset(scores.consumers()) for _, scores in chain.steps)
        and not _fuses(chain)
    ]
    for chain in wanted:
        _write(chain)
    return len(wanted)


def _chains(softmax: ir.Node) -> Iterator[Chain]:
    scores = operands(softmax)[0]
    rank, start = len(shape(scores)), _traced_back(scores, last=True)
    if start is None or (axis := softmax.attributes.get_int("axis", -1) % rank - rank) < -2:
        return
    pending = [((*start.steps, (softmax, scores)), axis)]
    while pending:
        steps, axis = pending.pop()
        weights = steps[-1][0].outputs[0]
        for user in weights.consumers():
            chain = Chain(start.product, (*steps, (user, weights)))
            if _is_view(user):
                pending.append((chain.steps, -3 - axis if user.op_type == "Transpose" else axis))
            elif _is_product(user) and user.inputs[axis + 2] is not weights and max(chain.widths) <= WIDTHS[-1]:
                yield chain  # it sums over the softmax's axis


def _traced_back(scores: ir.Value, depth: int = 8, *, last: bool = False) -> Chain | None:
    node = scores.producer()
    if node is None or depth == 0 or len(shape(scores)) < 2:
        return None
    if _is_product(node):
        return Chain(node, ())
    if scaled := scaling(node):
        candidates = [scaled[0]]
    elif source(scores, "Add"):
        candidates = [value for value in operands(node) if shape(value) == shape(scores)]
    elif last and source(scores, "Where"):  # masked_fill
        kept = [a for a, b in (operands(node)[1:], operands(node)[:0:-1]) if scalar(b) is not None]
        candidates = [value for value in kept if shape(value) == shape(scores)]
    else:
        candidates = operands(node)[:1] if _is_view(node) else []
    for value in candidates:
        chain = _traced_back(value, depth - 1)
        broadcasts = node.op_type in ("Add", "Where")
        if chain and (not broadcasts or _heads_axis(shape(scores), _batch(chain)[1]) is not None):
            return Chain(chain.product, (*chain.steps, (node, value)))
    return None


def _is_product(node: ir.Node) -> bool:
    """Of two tensors with the same batch. A projection's weights have none."""
    if node.op_type != "MatMul":
        return False
    a, b = map(shape, node.inputs)
    return min(len(a), len(b)) >= 2 and a[:-2] == b[:-2] and all(value.producer() for value in operands(node))


def _is_view(node: ir.Node) -> bool:
    """Whether it regroups the batch, or transposes each matrix."""
    if node.op_type == "Transpose":
        order = list(node.attributes.get_ints("perm", ()))
        return order == _swapping(len(order))
    regroups = node.op_type in ("Reshape", "Unsqueeze", "Squeeze", "Identity")
    return regroups and len(sides := shape(node.outputs[0])) >= 2 and sides[-2:] == shape(node.inputs[0])[-2:]


def _swapping(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _batch(chain: Chain) -> Shape:
    """[batch, heads] of the fused form."""
    batch = shape(chain.product.outputs[0])[:-2]
    return (math.prod(batch[:-1]), batch[-1]) if len(batch) > 1 else (math.prod(batch), 1)


def _heads_axis(scores: Shape, heads: int) -> int | None:
    """Where the heads begin among the batch axes of regrouped scores."""
    return next((i for i in reversed(range(len(scores) - 1)) if math.prod(scores[i:-2]) == heads), None)


def _fuses(chain: Chain) -> bool:
    (last, weights), (width, value_width) = chain.steps[-1], chain.widths
    return (
        len(shape(weights)) == 4
        and last.inputs[0] is weights
        and width == value_width
        and width in WIDTHS
        and all(not _is_view(node) and len(scores.consumers()) == 1 for node, scores in chain.steps)
    )


class _Scores(NamedTuple):
    """What a softmax is taken of: `gain` times Q by K, plus the biases, and then filled where a mask says."""

    q: ir.Value
    k: ir.Value
    gain: float
    biases: list[ir.Value]
    fill: tuple[ir.Node, ir.Value] | None  # the Where, and its input of scores
    turned: bool  # whether the softmax ran over the queries' axis, so that Q and K have changed places


def _replayed(chain: Chain, new: Replacement, batch: Shape) -> _Scores:
    """Apply the chain's steps to Q, K and the biases instead of to the scores."""
    q, k = (_grouped(new, x, batch) for x in operands(chain.product))
    k = _swapped(new, k)
    biases, gain, turned, fill = list[ir.Value](), 1.0, False, None
    for node, scores in chain.steps:
        if node.op_type == "Softmax":
            turned = node.attributes.get_int("axis", -1) not in (-1, len(shape(scores)) - 1)
            break
        if node.op_type == "Add":
            biases.append(_grouped_bias(new, operands(node)[node.inputs[0] is scores], shape(scores), batch))
        elif node.op_type == "Where":
            fill = node, scores
        elif node.op_type == "Transpose":
            q, k, biases = k, q, [_swapped(new, bias) for bias in biases]
        elif factor := scaling(node):
            gain, biases = gain * factor[1], [_scaled(new, bias, factor[1]) for bias in biases]
    if turned:
        q, k, biases = k, q, [_swapped(new, bias) for bias in biases]
    return _Scores(q, k, gain, biases, fill, turned)


def _grouped(new: Replacement, x: ir.Value, batch: Shape) -> ir.Value:
    return new.reshape(x, (*batch, *shape(x)[-2:]))


def _swapped(new: Replacement, x: ir.Value) -> ir.Value:
    return new.transpose(x, _swapping(4))


def _scaled(new: Replacement, x: ir.Value, by: float) -> ir.Value:
    return x if by == 1 else new.op("Mul", [x, new.constant(by)], shape(x))


def _write(chain: Chain) -> None:
    last, weights = chain.steps[-1]
    new, batch = Replacement(last), _batch(chain)
    width = next(width for width in WIDTHS if width >= max(chain.widths))
    swapped = partial(_swapped, new)

    def padded(x: ir.Value) -> ir.Value:
        pads = [0] * 7 + [width - shape(x)[-1]]
        return new.op("Pad", [x, new.constant(pads, np.int64)], (*shape(x)[:-1], width)) if any(pads) else x

    q, k, gain, biases, fill, turned = _replayed(chain, new, batch)
    first, second = operands(last)
    v = swapped(_grouped(new, first, batch)) if second is weights else _grouped(new, second, batch)

    queries, keys = shape(q)[2], shape(k)[2]
    y = new.op("MatMul", [padded(_scaled(new, q, gain)), swapped(padded(k))], (*batch, queries, keys))
    for bias in biases:
        y = new.op("Add", [y, bias], shape(y))
    if fill:
        mask, *choices = operands(fill[0])
        mask = _grouped_bias(new, mask, shape(fill[1]), batch)
        choices = [y if value is fill[1] else new.constant(scalar(value) or 0) for value in choices]
        y = new.op("Where", [swapped(mask) if turned else mask, *choices], shape(y))
    y = new.op("MatMul", [new.op("Softmax", [y], shape(y), axis=-1), padded(v)], (*batch, queries, width))
    if width != (kept := chain.widths[1]):
        y = new.op("Slice", [y, *(new.constant([i], np.int64) for i in (0, kept, 3))], (*batch, queries, kept))
    new.finish(new.reshape(swapped(y) if last.inputs[1] is weights else y, shape(last.outputs[0])))


def _grouped_bias(new: Replacement, bias: ir.Value, scores: Shape, batch: Shape) -> ir.Value:
    """[batch or 1, heads or 1, queries or 1, keys or 1]."""
    own, split = (1,) * (len(scores) - len(shape(bias))) + shape(bias), _heads_axis(scores, batch[1])
    groups = [scores[:-2][part] if math.prod(own[:-2][part]) > 1 else own[:-2][part] for part in np.s_[:split, split:]]
    if (whole := (*groups[0], *groups[1], *own[-2:])) != own:
        bias = new.op("Expand", [bias, new.constant(whole, np.int64)], whole)
    return new.reshape(bias, (*map(math.prod, groups), *own[-2:]))
