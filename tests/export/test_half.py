"""What FP16 cannot carry stays in FP32, in networks that we have never seen."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from diffssr import Foreign, StereoPair, export_onnx, load_runner
from diffssr.core.pair import Size
from diffssr.evaluation.metrics import pair_psnr
from diffssr.export import checks
from diffssr.export.passes import half
from diffssr.export.run import exported
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure, read_graph
from diffssr.model import foreign
from tests.support.making import drawn_pair
from tests.support.networks import Step


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.step = nn.Conv2d(3, 8, 3, padding=1), Step(function)
        self.middle, self.last = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 12, 3, padding=1)

    def forward(self, x):
        detail = self.last(self.middle(self.step(self.first(x))).relu())
        return F.interpolate(x, scale_factor=2) + F.pixel_shuffle(detail, 2)


def box_mean(x):
    sums = F.pad((x + 4).cumsum(2).cumsum(3), (1, 0, 1, 0))
    means = (sums[..., 3:, 3:] + sums[..., :-3, :-3] - sums[..., 3:, :-3] - sums[..., :-3, 3:]) / 9
    return F.pad(means, (1, 1, 1, 1), "replicate") - 4


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (box_mean, "running sum"),
        (lambda x: (x.abs() * 1e6).sqrt() / 1e3, "constant of 1e+06"),
        (lambda x: (x * 12 + 8).exp().log1p() / 12, "reaches"),
        (lambda x: (x.tanh().abs() * 1e-3).pow(2).sqrt() * 1e3, "reaches only"),
        (lambda x: (x + 900).abs() - 900, "cancels"),
        (lambda x: (x.abs() * 3000).sin(), "loses too much"),
    ],
    ids=["running sum", "constant", "overflow", "underflow", "offset", "no rule for it"],
)
def test_a_step_that_fp16_would_spoil_stays_in_fp32(function, reason, tmp_path):
    network, pair = Around(function), drawn_pair(0, 96, 64)
    spec = export_onnx(network, pair.size, tmp_path / "kept.onnx")
    assert any("step/" in line and reason in line for line in spec.fp32)
    model, expected = read_graph(tmp_path / "kept.onnx")[0], load_runner(network, backend="pytorch")(pair)
    assert pair_psnr(OnnxRunner(model, spec, round_fp16=True)(pair), expected) > 55
    structure = Structure(model)
    convolutions = [node for node in structure.nodes if node.op_type == "Conv"]
    assert structure.types[convolutions[-1].output[0]] == onnx.TensorProto.FLOAT16


@pytest.mark.parametrize(
    ("exponential", "divided"),
    [
        (torch.exp, torch.div),
        (torch.exp2, lambda a, b: a * (1 / b)),
        (lambda x: torch.e**x, lambda a, b: a * b.pow(-1)),
    ],
    ids=["exp", "exp2 and a reciprocal", "two powers"],
)
def test_an_exponential_stays_in_fp32_though_no_probe_overflows_it(tmp_path, exponential, divided):
    def soft_pool(x):
        weights = exponential(x)
        return F.interpolate(divided(F.avg_pool2d(weights * x, 2), F.avg_pool2d(weights, 2)), scale_factor=2)

    export_onnx(Around(soft_pool), "32x16", tmp_path / "pool.onnx")
    structure = Structure(read_graph(tmp_path / "pool.onnx")[0])
    types = [(node.op_type, structure.types[node.output[0]]) for node in structure.nodes]
    assert {dtype for kind, dtype in types if kind in ("Exp", "Pow", "AveragePool", "Div")} == {onnx.TensorProto.FLOAT}
    assert {dtype for kind, dtype in types if kind == "Conv"} == {onnx.TensorProto.FLOAT16}


def test_the_users_footage_adds_its_ranges():
    """Only pure green, which the probe's photograph lacks, passes the first layer."""
    network = Around(lambda x: (x.relu() * 1e3).abs().mul(1e3).sqrt() / 1e3)
    with torch.no_grad():
        network.first.weight.zero_()[:, :, 1, 1] = torch.tensor([-1.0, 1, -1])
        network.first.bias.fill_(-0.5)
    green = StereoPair(*np.broadcast_to(np.uint8([0, 255, 0]), (2, 16, 32, 3)))
    weights = foreign.load(Foreign(network))
    assert not exported(weights, green.size)[1].fp32
    assert "reaches 5e+05" in "".join(exported(weights, green.size, scenes=[green])[1].fp32)
    with_a_green_corner = np.zeros((2, 99, 99, 3), np.uint8)
    with_a_green_corner[:, -3:, -3:, 1] = 255
    assert exported(weights, green.size, scenes=[StereoPair(*with_a_green_corner)])[1].fp32


def test_without_that_a_running_sum_is_spoilt(tmp_path):
    network, pair = Around(box_mean), drawn_pair(0, 96, 64)
    spec = export_onnx(network, pair.size, tmp_path / "wide.onnx", precision="fp32")
    careless = OnnxRunner(half.to_fp16(onnx.load(tmp_path / "wide.onnx")), spec, round_fp16=True)
    assert pair_psnr(careless(pair), load_runner(network, backend="pytorch")(pair)) < 40


def test_a_sum_is_judged_at_the_graphs_size_though_it_is_probed_at_a_smaller(tmp_path, monkeypatch):
    network = Around(lambda x: x * (x.abs() + 5).sum((2, 3), keepdim=True) / (5 * x.shape[2] * x.shape[3]))
    monkeypatch.setattr(checks, "affordable_size", lambda *_: Size(32, 32))
    (line,) = export_onnx(network, "256x128", tmp_path / "large.onnx").fp32
    assert "step/ReduceSum" in line


def warped(x):
    columns = torch.linspace(-1, 1, x.shape[3]) + x[:, 0] / 100
    rows = torch.linspace(-1, 1, x.shape[2])[:, None].expand_as(columns)
    return F.grid_sample(x, torch.stack([columns, rows], -1), align_corners=True)


def test_a_warp_places_its_pixels_in_fp32(tmp_path):
    assert not export_onnx(Around(warped), "1500x8", tmp_path / "warp.onnx").fp32
    structure = Structure(read_graph(tmp_path / "warp.onnx")[0])
    (sample,) = (node for node in structure.nodes if node.op_type == "GridSample")
    assert {structure.types[name] for name in sample.input} == {onnx.TensorProto.FLOAT}
