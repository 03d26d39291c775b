"""Making a reference: what an engine must give for the drawn tile."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.calibration.qdq import unquantised
from diffssr.core.errors import DiffssrError
from diffssr.core.files import sha256
from diffssr.core.pair import Pixels
from diffssr.data.samples import drawn_pair
from diffssr.engines.runner import read_engine
from diffssr.formats import shipped
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import GraphSpec, read_graph_spec
from diffssr.formats.inputs import noise_input
from diffssr.formats.reference import Reference, output_crops
from diffssr.graphs.pinning import pinned
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure, read_graph

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint
    from diffssr.model.runner import TorchRunner

ATTENTIONS = {"window attention": True, "stereo attention": False}  # by whether its scores have a bias
LEAST_EFFECT = 5000  # in squared levels. Under it an attention does next to nothing, and rounding would decide


def in_pytorch(weights: Checkpoint, spec: GraphSpec) -> TorchRunner:
    """The network on the CPU, told what the graph has baked in."""
    from diffssr.model.runner import TorchRunner

    network, told = weights.network, spec.noise_input or spec.denoise is not None
    if network.config.scale != spec.scale or spec.grids > network.takes_grids or told > network.takes_noise:
        raise DiffssrError(
            f"{weights.origin.model} has another scale or other inputs than this x{spec.scale} graph. "
            "Give the graph's own weights."
        )
    runner = TorchRunner(network, "cpu")
    runner.bind({} if spec.denoise is None else noise_input(spec.denoise))
    return runner


def make_reference(model: onnx.ModelProto, spec: GraphSpec, weights: Checkpoint | None = None) -> Reference:
    """From PyTorch where `weights` are given, and else from the graph in ONNX Runtime.

    That of an INT8 graph also holds that graph's own output, and what each kind of attention adds to it.
    """
    reference = Reference(drawn_pair(), {})
    pair = reference.probe(spec)

    def crops(runner: Any) -> Pixels:
        with runner:
            runner.bind(spec.probe_inputs())
            return output_crops(runner(pair))

    if weights:
        reference.outputs["pytorch"] = crops(in_pytorch(weights, spec))
    if spec.precision == "int8":
        reference.outputs["int8"] = crops(OnnxRunner(model, spec, round_fp16=True))
        exact = unquantised(model)  # INT8's rounding would be part of each effect
        blinded = {name: graph for name, biased in ATTENTIONS.items() if (graph := scores_scaled(exact, biased, 0))}
        whole = crops(OnnxRunner(exact, spec)) if blinded else 0
        for name, graph in blinded.items():
            effect: NDArray[np.int16] = crops(OnnxRunner(graph, spec)).astype(np.int16) - whole
            if np.square(effect, dtype=float).sum() >= LEAST_EFFECT:
                reference.effects[name] = effect
    elif not weights:
        reference.outputs["onnxruntime"] = crops(OnnxRunner(model, spec))
    return reference


def reference_for(engine: Path, graph: Path | None = None) -> Reference | None:
    """For a bare engine: from the graph that it was built from, or else from a shipped model's graph of any size."""
    info = read_engine(engine)
    if graph := graph or next((path for path in sorted(engine.parent.glob("*.onnx")) if _built_from(info, path)), None):
        return make_reference(*read_graph(graph))
    spec, free = info.graph, shipped.graph(info.graph.origin.model)
    # A manifest with no hash is of an engine from before wide rows were cut into blocks.
    if not (free and info.graph_sha256 and spec.precision != "int8" and read_graph_spec(free).origin == spec.origin):
        return None
    reference = Reference(drawn_pair(), {})
    with OnnxRunner(*pinned(free, spec.size, grids=spec.grids)) as runner:
        runner.bind(spec.probe_inputs() | ({} if spec.denoise is None else noise_input(spec.denoise)))
        reference.outputs["onnxruntime"] = output_crops(runner(reference.probe(spec)))
    return reference


def _built_from(info: EngineInfo, graph: Path) -> bool:
    try:
        return read_graph_spec(graph) == info.graph and info.graph_sha256 in (None, sha256(graph))
    except DiffssrError:  # another tool's
        return False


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
