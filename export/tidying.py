"""Folding constants and dropping what does nothing, so that the passes see few forms of one thing."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common

# Not the exporter's own optimiser: one of its rules is quadratic in the nodes, and takes minutes on a large network.
RULES = [
    *(common.add_0_rule, common.sub_0_rule, common.mul_by_1_rule, common.div_by_1_rule),
    *(common.dropout_inference_rule, common.dropout_zero_rule, common.no_op_expand_rule),
    *(common.cast_cast_rule, common.no_op_cast_rule, common.cast_constant_of_shape_rule),
    *(common.collapse_slice_rule, common.collapse_slice2_rule, common.no_op_static_scatter_nd_rule),
    *(common.materialize_reshape_shape_rule, common.flatten_to_reshape_rule, common.reshape_reshape_rule),
    *(common.two_reshapes_matmul_reshape_rule, common.one_reshape_matmul_reshape_rule),
    *(common.no_op_transpose_rule, common.transpose_transpose_rule),
    *(common.unsqueeze_unsqueeze_rule, common.squeeze_reshape_1d_rule, common.min_max_rule, common.max_min_rule),
]


def tidy(model: ir.Model, **folding: Any) -> None:
    """`folding` goes to onnxscript's `fold_constants`."""
    passes.InlinePass()(model)
    for _ in range(2):
        optimizer.fold_constants(model, onnx_shape_inference=True, **folding)
        rewriter.rewrite(model, RULES)
    ir.passes.Sequential(
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )(model)
