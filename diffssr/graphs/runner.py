"""An exported graph on the CPU, through ONNX Runtime."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.formats.graph import INPUT, GraphSpec
from diffssr.formats.inputs import Inputs
from diffssr.graphs.adapting import rounding_nodes
from diffssr.graphs.contract import GraphRunner
from diffssr.graphs.lowering import lowered

FRUGAL_FROM = 4 * 10**8  # bytes of an engine's activations. With its buffers kept, a CPU takes about six times as many


def open_session(model: onnx.ModelProto, *, in_order: bool = False, frugal: bool = False) -> Any:
    """`in_order` runs the nodes exactly as they are listed. `frugal` saves a third of the memory, and is slower."""
    import onnxruntime  # only now: it aborts on a Jetson whose power mode turns cores off

    options = onnxruntime.SessionOptions()
    if in_order:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level = 3
    options.enable_cpu_mem_arena = options.enable_mem_reuse = not frugal  # both keep buffers alive
    # Q/DQ is simulated in float: the CPU's integer kernels saturate where TensorRT's do not.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the codecs need the cores too
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class OnnxRunner(GraphRunner):
    def __init__(self, model: onnx.ModelProto, spec: GraphSpec, *, round_fp16: bool = False) -> None:
        super().__init__(spec, "onnxruntime-cpu")
        self._session = open_session(
            _with_total(lowered(model, round_fp16=round_fp16)), frugal=spec.activation_bytes > FRUGAL_FROM
        )
        self._inputs = spec.default_inputs()

    def bind(self, inputs: Inputs) -> None:
        self._inputs = self._inputs | inputs

    def infer(self, tensor: NDArray[Any]) -> NDArray[Any]:
        if self._session is None:
            raise DiffssrError("This runner is closed. Open the model again.")
        output, total = self._session.run(None, {INPUT: tensor, **self._inputs})
        if self.spec.io == "uint8" and not np.isfinite(total):
            raise CheckError("The graph gave values that are not finite. Export it again, from weights that work.")
        return np.asarray(output)

    def close(self) -> None:
        self._session = None


def _with_total(model: onnx.ModelProto) -> onnx.ModelProto:
    """Add the picture's sum before it is clipped as an output: in uint8, NaN would look like black."""
    edited = ir.from_proto(model)
    rounding = rounding_nodes(edited.graph)
    value = rounding[0].inputs[0] if rounding else edited.graph.outputs[0]
    total = ir.Value(name="total", type=ir.TensorType(ir.DataType.FLOAT))
    edited.graph.append(ir.node("ReduceSum", [value], {"keepdims": 0}, outputs=[total], name="total"))
    edited.graph.outputs.append(total)
    return ir.to_proto(edited)
