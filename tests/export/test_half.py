"""What FP16 cannot carry stays in FP32, in networks that we have never seen."""

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from diffssr import export_onnx, load_runner
from diffssr.evaluation.metrics import pair_psnr
from diffssr.export.passes import half
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure, read_graph
from tests.support.making import drawn_pair


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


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
        (lambda x: (x * 1e6).abs().sqrt() / 1e3, "reaches"),
        (lambda x: (x * 1e-7).abs().sqrt() * 3e3, "reaches only"),
        (lambda x: (x + 900).abs() - 900, "cancels"),
    ],
    ids=["running sum", "overflow", "underflow", "offset"],
)
def test_a_step_that_fp16_would_spoil_stays_in_fp32(function, reason, tmp_path):
    network, pair = Around(function), drawn_pair(0, 96, 64)
    spec = export_onnx(network, pair.size, tmp_path / "kept.onnx")
    assert "step/" in spec.fp32[0] and reason in spec.fp32[0]
    model, expected = read_graph(tmp_path / "kept.onnx")[0], load_runner(network, backend="pytorch")(pair)
    assert pair_psnr(OnnxRunner(model, spec, round_fp16=True)(pair), expected) > 55
    structure = Structure(model)
    convolutions = [node for node in structure.nodes if node.op_type == "Conv"]
    assert structure.types[convolutions[-1].output[0]] == onnx.TensorProto.FLOAT16


def test_without_that_a_running_sum_is_spoilt(tmp_path):
    network, pair = Around(box_mean), drawn_pair(0, 96, 64)
    spec = export_onnx(network, pair.size, tmp_path / "wide.onnx", precision="fp32")
    careless = OnnxRunner(half.to_fp16(onnx.load(tmp_path / "wide.onnx")), spec, round_fp16=True)
    assert pair_psnr(careless(pair), load_runner(network, backend="pytorch")(pair)) < 40
