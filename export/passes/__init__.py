"""Exact rewrites of any ONNX graph, which make it fast or safe in TensorRT."""

from __future__ import annotations

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from diffssr.export.passes import attention, einsum, fourier, layer_norm, masks, resize


def rewrite(model: onnx.ModelProto) -> onnx.ModelProto:
    """Of a static FP32 graph with its shapes inferred. A new node is named after the one that it stands in for."""
    edited, changed = ir.from_proto(model), False
    for step in (fourier, resize, layer_norm, einsum, masks, attention):
        if step.apply(edited.graph):
            changed = True
            RemoveUnusedNodesPass()(edited)  # or the next pass would take what was replaced for a reader
    return ir.to_proto(NameFixPass()(edited).model) if changed else model
