import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from diffssr import DiffssrError
from diffssr.export.foreign import spliced
from diffssr.formats.artifacts import Foreign
from diffssr.formats.graph import OPSET
from diffssr.graphs.runner import open_session
from diffssr.model.weights import open_weights
from tests.support.networks import Paired, Single, save_onnx

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

IMAGE = torch.rand(2, 3, 13, 21, generator=torch.Generator().manual_seed(1))


class Sizes(nn.Module):
    """It reads its input's size, so a graph of free size is full of Shape nodes."""

    def forward(self, x):
        n, c, h, w = x.shape
        tokens = x.reshape(n, c, h * w).softmax(-1) * (h * w)
        return tokens.reshape(n, c, h, w)[:, :, : h - 1].repeat(1, 1, 2, 1)[:, :, :h]


class Recent(nn.Module):
    """Its operators are newer than our opset, or changed after it."""

    def __init__(self):
        super().__init__()
        self.norms = nn.Sequential(nn.GroupNorm(2, 8), nn.RMSNorm(21))
        self.register_buffer("grid", torch.rand(2, 13, 21, 2, generator=torch.Generator().manual_seed(0)))

    def forward(self, x):
        x = F.grid_sample(F.gelu(self.norms(x)), self.grid, align_corners=False)
        return torch.fft.irfft2(torch.fft.rfft2(F.scaled_dot_product_attention(x, x, x)), x.shape[2:])


def recent(path, opset):
    torch.onnx.export(Single(body=Recent()).eval(), (IMAGE,), path, opset_version=opset, verbose=False)
    return path


def graph_of(model):
    network = open_weights(model, "This test").network
    traced = torch.onnx.export(network, (IMAGE,), input_names=["x"], opset_version=OPSET, verbose=False)
    return spliced(traced.model_proto, network), network


GRAPHS = {
    "one view, one size": lambda path: save_onnx(path, Single(), (1, 3, 16, 24), opset=11),
    "free size": lambda path: save_onnx(path, Single(body=Sizes(), views=2), (1, 6, 8, 8), opset=12, free=True),
    "two inputs": lambda path: Foreign(save_onnx(path, Paired(3), *[(1, 3, 8, 8)] * 2, free=True), multiple=4),
    "fp16": lambda path: save_onnx(path, Single().half(), (2, 3, 13, 21), dtype=torch.float16),
    "opset 20": lambda path: recent(path, 20),
    "opset 23": lambda path: recent(path, 23),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_their_graph_becomes_a_static_fp32_one_at_our_opset(tmp_path, name):
    model, network = graph_of(GRAPHS[name](tmp_path / "theirs.onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", OPSET)]
    assert "Shape" not in {node.op_type for node in model.graph.node}
    assert onnx.TensorProto.FLOAT16 not in {value.type.tensor_type.elem_type for value in model.graph.value_info}
    (output,) = open_session(model).run(None, {"x": IMAGE.numpy()})
    np.testing.assert_allclose(output, network(IMAGE), atol=2e-3 if name == "fp16" else 2e-5)


def test_an_operator_outside_onnx_is_named(tmp_path):
    model = onnx.load(save_onnx(tmp_path / "theirs.onnx", Single(), (2, 3, 13, 21)))
    relu = next(node for node in model.graph.node if node.op_type == "Relu")
    relu.op_type, relu.domain = "QuickGelu", "com.microsoft"
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, tmp_path / "theirs.onnx")
    with pytest.raises(DiffssrError, match=r"body/Relu.*com.microsoft.QuickGelu"):
        graph_of(tmp_path / "theirs.onnx")
