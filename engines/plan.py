"""What TensorRT compiles a graph to, read from the builder's log. Needs no GPU."""

from __future__ import annotations

import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from diffssr.engines import builder, library
from diffssr.graphs import cost
from diffssr.graphs.kernels import Kernel
from diffssr.graphs.structure import Structure, read_graph

SM = 86  # the nearest of TensorRT-RTX's targets to an Orin's 8.7
ITEM_BYTES = {"Half": 2, "BFloat16": 2, "Float": 4, "Int32": 4, "Int64": 8}
BOOKKEEPING = {"signal", "wait", "NoOp", "shape_call"}


@dataclass(frozen=True)
class CompiledGraph:
    kernels: list[Kernel]
    activation_bytes: int
    unlisted_flop: int  # of nodes that the log gives to no kernel

    @property
    def fused_attention(self) -> int:
        return self.count(builder.FUSED_ATTENTION)

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, kernel.name)) for kernel in self.kernels)


def compile_plan(graph: Path) -> CompiledGraph:
    with tempfile.TemporaryDirectory() as scratch:
        log = builder.compile_graph(graph, Path(scratch, "engine"), library.absent_target(SM))
    structure = Structure(read_graph(graph)[0])
    unclaimed = {node.name: work for node in structure.nodes if (work := cost.work(structure, node))}
    layers = [found for found in re.findall(r"Name: (.+?), LayerType: (\w+)(.*)", log) if found[1] not in BOOKKEEPING]
    flop = [0] * len(layers)
    # A kernel that only rearranges a product's inputs lists that node too, so the computing kernels claim theirs first.
    for i in sorted(range(len(layers)), key=lambda i: not _computes(*layers[i][:2])):
        flop[i] = sum(unclaimed.pop(node, 0) for node in re.findall(r"\[ONNX Layer: (.+?)\]", layers[i][2]))
    kernels = [Kernel(name, _traffic(details), work) for (name, _, details), work in zip(layers, flop, strict=True)]
    return CompiledGraph(kernels, builder.logged_activations(log), sum(unclaimed.values()))


def _computes(name: str, kind: str) -> bool:
    return kind != "kgen" or bool(re.search(builder.FUSED_ATTENTION, name))


def _traffic(details: str) -> int:
    tensors = re.findall(r"Dimensions: \[([\d,]+)\][^}]*?Datatype: (\w+)", details)
    return sum(math.prod(map(int, shape.split(","))) * ITEM_BYTES.get(item, 1) for shape, item in tensors)
