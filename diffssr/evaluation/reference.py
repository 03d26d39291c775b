"""Making a reference: what an engine must give for the drawn tile."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.core.pair import Pixels
from diffssr.data.samples import drawn_pair
from diffssr.formats.graph import GraphSpec
from diffssr.formats.reference import Reference, output_crops
from diffssr.graphs.lowering import unquantised
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure

if TYPE_CHECKING:
    from diffssr.model.runner import TorchRunner

ATTENTIONS = {"window attention": True, "stereo attention": False}  # by whether its scores have a bias
LEAST_EFFECT = 5000  # in squared levels. Under it an attention does next to nothing, and rounding would decide


def make_reference(model: onnx.ModelProto, spec: GraphSpec, pytorch: TorchRunner | None = None) -> Reference:
    """The right output comes from `pytorch` if it is given, and else from the graph in ONNX Runtime.

    An INT8 graph's reference serves its FP16 graph too. It adds the INT8 output, and each kind of attention's effect.
    """
    if spec.precision != "int8":
        if pytorch:
            return computed_by("pytorch", pytorch, spec)
        return computed_by("onnxruntime", OnnxRunner(model, spec), spec)
    reference = computed_by("int8", OnnxRunner(model, spec, round_fp16=True), spec)
    if pytorch:
        reference.outputs["pytorch"] = _crops(pytorch, reference, spec)
    fp16 = unquantised(model)
    reference.outputs["onnxruntime"] = _crops(OnnxRunner(fp16, spec), reference, spec)
    reference.effects.update(_effects(fp16, reference, spec))  # INT8's rounding would blur each effect
    return reference


def computed_by(name: str, runner: OnnxRunner | TorchRunner, spec: GraphSpec) -> Reference:
    """A reference that holds one runner's output, under `name`. The runner is closed."""
    reference = Reference(drawn_pair(), {})
    reference.outputs[name] = _crops(runner, reference, spec)
    return reference


def _crops(runner: OnnxRunner | TorchRunner, reference: Reference, spec: GraphSpec) -> Pixels:
    with runner:
        runner.bind(spec.probe_inputs())
        output = runner(reference.probe(spec))
    return output_crops(output.greyed() if spec.grey else output)


def _effects(model: onnx.ModelProto, reference: Reference, spec: GraphSpec) -> dict[str, NDArray[np.int16]]:
    """How the output changes when each kind of attention is disabled."""
    disabled = {name: graph for name, biased in ATTENTIONS.items() if (graph := scores_scaled(model, biased, 0))}
    whole = reference.outputs["onnxruntime"].astype(np.int16)
    effects = {name: _crops(OnnxRunner(graph, spec), reference, spec) - whole for name, graph in disabled.items()}
    return {name: effect for name, effect in effects.items() if np.square(effect, dtype=float).sum() >= LEAST_EFFECT}


def scores_scaled(model: onnx.ModelProto, biased: bool, factor: float) -> onnx.ModelProto | None:
    """A copy in which one kind of attention is wrong: at a factor of 0 it matches nothing. None if it has none."""
    products = {found.nodes[0].output[0] for found in Structure(model).attentions() if found.biased == biased}
    if not products:
        return None
    result = ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(model))
    for node in [node for node in result.graph if node.outputs[0].name in products]:
        query: Any = node.inputs[0]
        name = f"{node.outputs[0].name}/factor"
        constant = ir.Value(name=name, const_value=ir.tensor(np.array(factor, query.dtype.numpy()), name=name))
        result.graph.register_initializer(constant)
        scaled = ir.Value(name=f"{name}/scaled")
        result.graph.insert_before(node, ir.node("Mul", [query, constant], outputs=[scaled]))
        node.replace_input_with(0, scaled)
    return ir.serde.serialize_model(result)
