"""What TensorRT's own compiler makes of the passes' work. Nothing is run on a GPU."""

import pytest
import torch
from torch import nn

from diffssr import DiffssrError, export_onnx
from diffssr.deploy.cost import inspect_graph
from diffssr.engines import library
from diffssr.export import passes
from diffssr.model import checkpoint
from diffssr.model.nafssr import NafssrConfig, NafssrNet
from tests.support.networks import Single, Step

pytestmark = pytest.mark.skipif(not library.installed(library.RTX), reason="needs the rtx extra")


def across_views(x):
    left, right = x.permute(0, 2, 3, 1).flatten(0, 1).chunk(2)
    scores = left @ right.mT / 3
    both = torch.cat([scores.softmax(-1) @ right.tanh(), scores.mT.softmax(-1) @ left.tanh()])
    return x + both.unflatten(0, (2, -1)).permute(0, 3, 1, 2)


def nearby(x):
    columns = torch.arange(x.shape[3])
    scores = torch.einsum("bchi,bchj->bhij", x, x).masked_fill((columns[:, None] - columns).abs() > 9, -1e9)
    return torch.einsum("bhij,bchj->bchi", scores.softmax(-1), x)


def filtered(x):
    spectrum = torch.fft.rfft2(x, norm="ortho")
    return torch.fft.irfft2(torch.complex(spectrum.real.relu(), spectrum.imag), x.shape[2:], norm="ortho")


def test_attention_fuses_and_a_fourier_transform_builds(tmp_path):
    network = Single(body=nn.Sequential(*map(Step, (across_views, nearby, filtered))), channels=10)
    assert not export_onnx(network, "64x16", tmp_path / "net.onnx").fp32
    cost = inspect_graph(tmp_path / "net.onnx")
    assert (cost.fused_attention, cost.loose_softmax) == (3, 0)


def test_without_the_passes_they_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "rewrite", lambda graph: graph)
    export_onnx(Single(body=Step(across_views), channels=10), "64x16", tmp_path / "net.onnx")
    assert inspect_graph(tmp_path / "net.onnx").fused_attention == 0
    with pytest.raises(DiffssrError, match=r"`net.body` needs the operator DFT"):
        export_onnx(Single(body=Step(filtered)), "64x16", tmp_path / "net.onnx")


def test_a_nafssr_block_fuses_both_attentions(tmp_path):
    torch.manual_seed(0)
    network = NafssrNet(NafssrConfig(4, 48, 1)).requires_grad_(False)
    for parameter in network.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    checkpoint.save(tmp_path / "net.safetensors", network)
    assert not export_onnx(tmp_path / "net.safetensors", "160x96", tmp_path / "net.onnx").fp32
    cost = inspect_graph(tmp_path / "net.onnx")
    assert (cost.fused_attention, cost.loose_softmax) == (2, 0) and cost.traffic_mb < 170
