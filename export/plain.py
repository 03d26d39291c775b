"""The network exactly as written, through PyTorch's exporter: the baseline, and the way round a faulty fusion."""

from __future__ import annotations

import copy
import logging
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from diffssr.formats.graph import INPUT, IR_VERSION, OPSET, OUTPUT, GraphSpec
from diffssr.model.network import Network


class Contract(nn.Module):
    def __init__(self, network: Network, spec: GraphSpec) -> None:
        super().__init__()
        self.spec, self.dtype = spec, torch.float16 if spec.precision == "fp16" else torch.float32
        self.network = copy.deepcopy(network).to(self.dtype)

    def forward(self, x: Tensor) -> Tensor:
        if self.spec.io == "uint8":
            x = x.float().permute(0, 3, 1, 2) / 255
        y: Tensor = self.network(x.to(self.dtype)).float()
        if self.spec.io == "uint8":
            y = (y.permute(0, 2, 3, 1) * 255).clamp(0, 255).round().to(torch.uint8)
        return y


def plain_graph(network: Network, spec: GraphSpec) -> onnx.ModelProto:
    example = torch.zeros(spec.shape(), dtype=torch.uint8 if spec.io == "uint8" else torch.float32)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists every torchvision operator that it lacks
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            Contract(network, spec).eval().requires_grad_(False),
            (example,),
            input_names=[INPUT],
            output_names=[OUTPUT],
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    # The exporter's notes are newer than IR 9, and hold the exporting machine's paths.
    graph: Any = model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del item.metadata_props[:]
    return model


def bar_fusion(model: onnx.ModelProto) -> None:
    """Put a Relu after each Softmax. It changes no value, and TensorRT no longer sees an attention to fuse."""
    nodes = model.graph.node
    for i in reversed(range(len(nodes))):
        if nodes[i].op_type == "Softmax":
            name = nodes[i].output[0]
            nodes[i].output[0] = f"{name}/unfused"
            nodes.insert(i + 1, onnx.helper.make_node("Relu", [f"{name}/unfused"], [name]))
