"""What an export must satisfy before it gets its name."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.pair import Size
from diffssr.data.samples import sample_pair, scored_crops
from diffssr.export.fused import emit, fused_graph
from diffssr.export.graph import MAX_ELEMENTS, Graph
from diffssr.formats.graph import IR_VERSION, OPSET, GraphSpec
from diffssr.graphs.ranges import peaks
from diffssr.graphs.structure import Structure
from diffssr.model.network import Network

MAX_SIDE = 8192
FP16_LIMIT = 65504 / 2  # half of the range is left for pictures brighter or busier than the probe's
PROBE_SIZE = Size(96, 48)
FORBIDDEN = {"Shape", "ScatterND", "If", "Loop", "NonZero", "Attention", "RMSNormalization"}


def check_size(network: Network, spec: GraphSpec) -> None:
    """Refuse a size at which a tensor would pass TensorRT's limit, and name one that fits."""

    def excess(size: Size) -> float:
        if max(size) > MAX_SIDE:
            return (max(size) / MAX_SIDE) ** 2
        emit(g := Graph(split_attention=spec.fused), network, replace(spec, size=size))
        return g.largest / MAX_ELEMENTS

    size = spec.size
    while (over := excess(size)) > 1:
        size = Size(*(max(math.floor(side / max(over ** (1 / 3), 1.05)), 1) for side in size))
    if size != spec.size:
        raise DiffssrError(
            f"At {spec.size} a side would pass {MAX_SIDE} pixels or a tensor 2^31 elements, which TensorRT refuses. "
            f"--size {size} fits, and larger pictures are tiled."
        )


def check_fp16_range(network: Network, spec: GraphSpec) -> None:
    """Fail, naming the first tensor that FP16 cannot hold on real crops."""
    model = fused_graph(network, replace(spec, size=PROBE_SIZE, io="uint8"))
    structure = Structure(model)
    found = {
        name: float(np.abs(numpy_helper.to_array(t)).max())
        for name, t in structure.constants.items()
        if t.data_type == TensorProto.FLOAT16
    }
    if max(found.values()) <= FP16_LIMIT:
        names = [name for name in structure.producer if structure.types[name] == TensorProto.FLOAT16]
        samples = scored_crops(sample_pair(), PROBE_SIZE, spec.scale, 2 * math.prod(PROBE_SIZE))
        found = peaks(model, names, (lr.stacked() for lr, _ in samples))
    for name, peak in found.items():
        if not peak <= FP16_LIMIT:
            raise CheckError(f"Tensor {name} reaches {peak:.3g}, too near or past FP16's 65504. Use --precision fp32.")


def check_contract(model: onnx.ModelProto) -> None:
    onnx.checker.check_model(model, full_check=True)
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    operators = {node.op_type for node in model.graph.node if node.domain or node.op_type in FORBIDDEN}
    if opsets.get("") != OPSET or model.ir_version != IR_VERSION or operators:
        raise CheckError(
            f"The graph came out with opsets {opsets}, IR {model.ir_version} and the operators {sorted(operators)}, "
            "which not every TensorRT reads. Install the torch, onnx and onnxsim versions of the `dev` extra."
        )
