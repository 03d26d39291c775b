"""Exact rewrites of any ONNX graph, which make it fast or safe in TensorRT."""

from __future__ import annotations

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from diffssr.export.passes import attention, einsum, fourier, layer_norm, masks, resize


def rewrite(model: onnx.ModelProto) -> onnx.ModelProto:
    """Of a static FP32 graph with its shapes inferred. A new node is named after the one that it stands in for."""
    edited = ir.from_proto(model)
    if not sum(step.apply(edited.graph) for step in (fourier, resize, layer_norm, einsum, masks, attention)):
        return model
    return ir.to_proto(NameFixPass()(RemoveUnusedNodesPass()(edited).model).model)
