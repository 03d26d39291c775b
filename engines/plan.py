"""What TensorRT compiles a graph to, read from the builder's log. Needs no GPU."""

from __future__ import annotations

import math
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from diffssr.engines import builder, library

SM = 86  # the nearest of TensorRT-RTX's targets to an Orin's 8.7
ITEM_BYTES = {"Half": 2, "BFloat16": 2, "Float": 4, "Int32": 4, "Int64": 8}
BOOKKEEPING = {"signal", "wait", "NoOp", "shape_call"}


@dataclass(frozen=True)
class Plan:
    kernels: list[tuple[str, int]]  # each one's name, and the bytes of its inputs, weights and outputs
    activation_bytes: int

    @property
    def fused_attention(self) -> int:
        return self.count(builder.FUSED_ATTENTION)

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, name)) for name, _ in self.kernels)


def compile_plan(graph: Path) -> Plan:
    with tempfile.TemporaryDirectory() as scratch:
        log = builder.compile_graph(graph, Path(scratch, "engine"), library.absent_target(SM))
    kernels = []
    for name, kind, rest in re.findall(r"Name: (.+?), LayerType: (\w+)(.*)", log):
        if kind not in BOOKKEEPING:
            tensors = re.findall(r"Dimensions: \[([\d,]+)\][^}]*?Datatype: (\w+)", rest)
            size = sum(math.prod(map(int, shape.split(","))) * ITEM_BYTES.get(item, 1) for shape, item in tensors)
            kernels.append((name, size))
    return Plan(kernels, max(map(int, re.findall(r"Total Activation Memory: (\d+)", log)), default=0))
