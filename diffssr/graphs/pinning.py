"""From a shipped graph, whose height and width are free, to a static one. It needs no torch."""

from __future__ import annotations

from dataclasses import replace

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from diffssr.core.files import PathLike
from diffssr.core.pair import Size
from diffssr.formats.graph import MAX_SIDE, GraphSpec
from diffssr.graphs import limits
from diffssr.graphs.adapting import skip, skip_sampling
from diffssr.graphs.bands import finished
from diffssr.graphs.structure import read_graph

FOLDED_ELEMENTS = 4 * MAX_SIDE  # index tables along one side, and nothing of the picture's size


def pinned(path: PathLike, size: Size, *, grids: bool = False, fused: bool = True) -> tuple[onnx.ModelProto, GraphSpec]:
    """The graph for views of `size`: with a rig's `grids` as inputs or without, and fused or as the fallback."""
    model, spec = read_graph(path)
    spec = replace(spec, size=size, grids=grids)
    return finished(limits.within_limits(lambda size: static(model, replace(spec, size=size)), size), spec, fused=fused)


def static(model: onnx.ModelProto, spec: GraphSpec) -> onnx.ModelProto:
    from onnxscript.optimizer import fold_constants  # which takes a second to import

    edited, shapes = ir.from_proto(model), replace(spec, grids=True).input_shapes()
    graph = edited.graph
    for value in graph.inputs:
        value.shape = ir.Shape(shapes[value.name or ""])
    for node in graph:
        for value in node.outputs:
            value.shape = None
    limit = FOLDED_ELEMENTS
    fold_constants(edited, onnx_shape_inference=True, input_size_limit=limit, output_size_limit=limit)
    if not spec.grids:
        skip_sampling(graph)
    _skip_whole_gathers(graph)
    for tidy in (common.IdentityEliminationPass(), common.RemoveUnusedNodesPass(), common.NameFixPass()):
        tidy(edited)
    for value in [value for value in graph.inputs if value.name not in spec.input_shapes()]:
        graph.inputs.remove(value)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(edited)
    return ir.to_proto(edited)


def _skip_whole_gathers(graph: ir.Graph) -> None:
    """The padding of a side that needs none, and the blocks of a picture that is only one."""
    for node in (node for node in graph if node.op_type == "Gather"):
        source, index = node.inputs
        order = None if index is None else ir.convenience.get_const_tensor(index)
        whole = source and source.shape == node.outputs[0].shape
        if whole and order is not None and order.numpy().tolist() == list(range(order.size)):
            skip(node)
