"""The kernels that TensorRT is expected to make of a graph, for a machine that has no compiler to ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from onnx import NodeProto

from diffssr.graphs import cost
from diffssr.graphs.structure import Structure

# These fuse into the convolution or matrix product whose result they alone read.
EPILOGUES = {"Add", "Relu", "LeakyRelu"}
# A kernel can read its input through these, so on their own they cost nothing.
VIEWS = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Split", "Slice", "Identity", "Constant"}
REDUCTIONS = {"ReduceMean", "ReduceSum", "ReduceMax", "GlobalAveragePool", "AveragePool", "MaxPool"}


class Kernel(NamedTuple):
    name: str
    traffic: int  # the bytes of its inputs, weights and outputs
    flop: int


def expected_kernels(structure: Structure, *, fused: bool = True) -> list[Kernel]:
    """Each product or `fused` attention is a kernel. The lighter nodes that lead up to one make one more."""
    heavy = _heavy_groups(structure, fused)
    sizes = cost.tensor_bytes(structure, fused=False)

    def kernel(nodes: list[NodeProto], reread: Iterable[str] = ()) -> Kernel:
        traffic = sum(sizes.get(name, 0) for name in (*_boundary(structure, nodes), *reread))
        return Kernel(nodes[0].name, traffic, sum(cost.work(structure, node) for node in nodes))

    kernels = [kernel(nodes) for nodes in heavy]
    for nodes in _light_groups(structure, heavy):
        if any(node.op_type not in VIEWS for node in nodes):
            # A softmax reads its scores twice: once to sum them, and once to divide.
            kernels.append(kernel(nodes, [node.input[0] for node in nodes if node.op_type == "Softmax"]))
    return kernels


def _heavy_groups(structure: Structure, fused: bool) -> list[list[NodeProto]]:
    groups = [list(attention.nodes) for attention in structure.attentions() if fused]
    taken = {node.output[0] for group in groups for node in group}
    # From the end, because a residual Add goes with the later of the products that it joins.
    for node in reversed(structure.nodes):
        if node.op_type in cost.PRODUCTS and node.output[0] not in taken:
            groups.append(_with_epilogue(structure, node, taken))
            taken.update(member.output[0] for member in groups[-1])
    return groups


def _with_epilogue(structure: Structure, product: NodeProto, taken: set[str]) -> list[NodeProto]:
    group = [product]
    while len(readers := structure.consumers[group[-1].output[0]]) == 1:
        if readers[0].op_type not in EPILOGUES or readers[0].output[0] in taken:
            break
        group.append(readers[0])
    return group


def _light_groups(structure: Structure, heavy: list[list[NodeProto]]) -> list[list[NodeProto]]:
    """A light node runs as late as it can: just before the first kernel that needs its result."""
    place = {node.output[0]: i for i, node in enumerate(structure.nodes)}
    due = {node.output[0]: float(place[group[0].output[0]]) for group in heavy for node in group}
    groups = defaultdict(list)
    for node in reversed(structure.nodes):
        if node.output[0] in due:
            continue
        readers = (reader for name in node.output for reader in structure.consumers[name])
        when = min((due[reader.output[0]] for reader in readers), default=len(place))
        if node.op_type in REDUCTIONS:  # it must finish before the nodes that read it can start
            when = place[node.output[0]]
        due[node.output[0]] = when
        groups[when].append(node)
    return list(groups.values())


def _boundary(structure: Structure, nodes: list[NodeProto]) -> set[str]:
    """The tensors that a group reads from memory or writes to it."""
    made = {name for node in nodes for name in node.output}
    read = {name for node in nodes for name in node.input} - made
    written = {
        name
        for name in made
        if not structure.consumers[name] or any(reader.output[0] not in made for reader in structure.consumers[name])
    }
    return read | written
