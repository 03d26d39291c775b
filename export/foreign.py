"""Someone else's ONNX graph, put where tracing its wrapper left a placeholder."""

from __future__ import annotations

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from diffssr.core.errors import DiffssrError
from diffssr.export.passes.editing import operands, scalar
from diffssr.export.tidying import tidy
from diffssr.formats.graph import OPSET
from diffssr.graphs.lowering import widen
from diffssr.model.foreign_graph import DOMAIN, ForeignGraph
from diffssr.model.network import Network

# Masks that a graph builds for its size fold to constants. TensorRT would fold them too.
MOST_FOLDED = 2**24
OLD_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def spliced(traced: onnx.ModelProto, network: Network) -> onnx.ModelProto:
    """The trace of `network` as one static FP32 graph at our opset. That of a PyTorch network is one already."""
    theirs = next((module for module in network.modules() if isinstance(module, ForeignGraph)), None)
    if theirs is None:
        return traced
    model = ir.from_proto(traced)
    graph = model.graph
    for i, placeholder in enumerate([node for node in graph if node.domain == DOMAIN]):
        inner = _pinned(theirs, operands(placeholder)).graph
        nodes, constants = list(inner), list(inner.initializers.values())
        outputs = [next(value for value in inner.outputs if value.name == name) for name in theirs.outputs]
        ir.convenience.replace_all_uses_with(inner.inputs, operands(placeholder), replace_graph_outputs=True)
        inner.outputs.clear()
        inner.initializers.clear()
        inner.remove(nodes)
        prefix = "net" if i == 0 else f"net{i + 1}"  # a single-image graph comes once for each view
        named: list[ir.Value | ir.Node] = [*constants, *nodes, *(value for node in nodes for value in node.outputs)]
        for item in named:
            item.name = f"{prefix}/{(item.name or '').lstrip('/')}"
            item.metadata_props.clear()
            item.doc_string = None
        for value in constants:
            graph.register_initializer(value)
        graph.insert_before(placeholder, nodes)
        for old, new in zip(placeholder.outputs, outputs, strict=True):
            if old.is_graph_output():
                new.name, old.name = old.name, None
            ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
    model.opset_imports.pop(DOMAIN, None)
    return ir.to_proto(NameFixPass()(RemoveUnusedNodesPass()(model).model).model)


def _pinned(theirs: ForeignGraph, views: list[ir.Value]) -> ir.Model:
    """Their graph at the views' size."""
    model = ir.from_proto(_at_least_our_opset(theirs.model))
    graph = model.graph
    for value in [value for value in graph.inputs if value.is_initializer()]:  # old files list their weights there
        graph.inputs.remove(value)
    for node in graph:
        node.name = node.name or node.op_type
        for value in node.outputs:
            value.shape = value.type = None
    for value, view in zip(graph.inputs, views, strict=True):
        value.shape, value.type = view.shape, view.type
    widen(graph)  # our own pass decides what goes to FP16
    _fold(model)
    if model.opset_imports[""] > OPSET:
        model = _with_older_operators(model)
        _fold(model)
    for node in model.graph:
        _require_known(node)
    return model


def _at_least_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.inliner.inline_local_functions(model)
    opset = next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
    try:
        return model if opset >= OPSET else onnx.version_converter.convert_version(model, OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise DiffssrError(
            f"The graph cannot be brought from opset {opset} to {OPSET}: {str(error)[-200:]}. Export it at {OPSET}."
        ) from error


def _fold(model: ir.Model) -> None:
    """Sizes that the graph computes become constants, and so every shape is known."""
    tidy(
        model,
        input_size_limit=MOST_FOLDED,
        output_size_limit=MOST_FOLDED,
        should_fold=lambda node: node.op_type == "ConstantOfShape" or None,  # None leaves it to the usual rules
    )


def _with_older_operators(model: ir.Model) -> ir.Model:
    """Later opsets mostly add types, and operators that are defined by older ones."""
    newer = {("", node.op_type) for node in model.graph if not onnx.defs.has(node.op_type, OPSET)}
    newer.add(("", "GroupNormalization"))  # whose weights changed their meaning
    model = ir.from_proto(
        onnx.inliner.inline_selected_functions(ir.to_proto(model), sorted(newer), inline_schema_functions=True)
    )
    model.opset_imports[""] = OPSET
    for node in model.graph:
        node.name, node.version = node.name or node.op_type, None
        if node.op_type == "GridSample" and (mode := node.attributes.get_string("mode")) in OLD_GRID_MODES:
            node.attributes["mode"] = ir.AttrString("mode", OLD_GRID_MODES[mode])
        elif node.op_type == "DFT":
            axis = scalar(node.inputs[2]) if len(node.inputs) > 2 else None
            node.attributes["axis"] = ir.AttrInt64("axis", -2 if axis is None else int(axis))
            node.resize_inputs(2)
    return model


def _require_known(node: ir.Node) -> None:
    if node.domain or not onnx.defs.has(node.op_type, OPSET):
        cause = f"which is no operator of ONNX's opset {OPSET}"
    elif any(value.uses() and not (value.shape is not None and value.shape.is_static()) for value in node.outputs):
        cause = "whose output has no fixed size"
    else:
        return
    raise DiffssrError(
        f"The graph's node `{node.name}` is {f'{node.domain}.{node.op_type}'.lstrip('.')}, {cause}. "
        f"Export the network again at opset {OPSET} and one size, or give it as FILE.py:NAME."
    )
