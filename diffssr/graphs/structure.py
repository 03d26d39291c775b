"""What is in an ONNX graph: its tensors' shapes and types, and its attentions."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, atomic_write
from diffssr.formats import records
from diffssr.formats.graph import METADATA_KEY, GraphSpec, read_graph_spec

Exported = tuple[onnx.ModelProto, GraphSpec]


def read_graph(path: PathLike) -> Exported:
    spec = read_graph_spec(path)
    try:
        # From bytes, so that a graph cannot pull in other files as external data.
        model = onnx.load_model_from_string(Path(path).read_bytes())
        if any(tensor.external_data for tensor in model.graph.initializer):
            raise DiffssrError(f"{path} keeps weights in other files, which diffssr never does. Export it again.")
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise DiffssrError(f"{path} is a damaged ONNX file ({str(error)[:200]}). Copy or export it again.") from error
    return model, spec


def write_graph(path: PathLike, model: onnx.ModelProto, spec: GraphSpec) -> None:
    onnx.helper.set_model_props(model, {METADATA_KEY: records.dump("graph", spec.fields())})
    with atomic_write(path) as draft:
        draft.write_bytes(model.SerializeToString())


@dataclass(frozen=True)
class Attention:
    """MatMul, perhaps a scale and biases, Softmax, perhaps the Relu that bars fusion, MatMul."""

    nodes: tuple[onnx.NodeProto, ...]

    @property
    def biased(self) -> bool:
        return self.nodes[1].op_type != "Softmax"

    @property
    def scores(self) -> list[str]:
        """The tensors that a fused kernel never writes."""
        return [node.output[0] for node in self.nodes[:-1]]


class Structure:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = onnx.shape_inference.infer_shapes(model).graph
        self.nodes = list(model.graph.node)
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
        self.types = {tensor.name: tensor.data_type for tensor in graph.initializer}
        for value in (*graph.input, *graph.value_info, *graph.output):
            self.shapes[value.name] = tuple(d.dim_value for d in value.type.tensor_type.shape.dim)
            self.types[value.name] = value.type.tensor_type.elem_type
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)

    def attentions(self) -> list[Attention]:
        found = []
        for softmax in (node for node in self.nodes if node.op_type == "Softmax"):
            chain, rank = [softmax], len(self.shapes.get(softmax.input[0], ()))
            while chain[0].op_type in ("Softmax", "Add", "Mul", "Div") and chain[0].input[0] in self.producer:
                chain.insert(0, self.producer[chain[0].input[0]])
            for kind in ("Relu", "MatMul"):
                after = self.consumers[chain[-1].output[0]]
                if after and after[0].op_type == kind and after[0].input[0] == chain[-1].output[0]:
                    chain.append(after[0])
            private = all(len(self.consumers[node.output[0]]) == 1 for node in chain[:-1])
            over_keys = all(axis.i in (-1, rank - 1) for axis in softmax.attribute)
            if private and over_keys and chain[0].op_type == chain[-1].op_type == "MatMul":
                found.append(Attention(tuple(chain)))
        return found
