"""What a user is told when their network cannot become a graph."""

import functools

import pytest
import torch
from torch import nn

from diffssr import DiffssrError, export_onnx, load_runner
from tests.support.making import drawn_pair
from tests.support.networks import Single, Step


@functools.cache
def ramp(width):
    return torch.arange(width) / 100


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.mean() > 0 else -x, r"`net.body.1` \(Step\): Python reads.*test_trace.py, line \d+"),
        (lambda x: torch.from_numpy(x.numpy()), r"`net.body.1` \(Step\).*numpy.*test_trace.py"),
        (lambda x: x.cummax(2)[0], r"`net.body.1` \(Step\) at aten.cummax.*ONNX has no such"),
        (lambda x: x - x[x > 0.1].mean(), r"`net.body.1` needs the operator NonZero"),
        (lambda x: x + ramp(x.shape[3]), "caches tensors outside its modules"),
    ],
    ids=["branch", "numpy", "not in ONNX", "not in TensorRT", "cache"],
)
def test_the_module_and_the_operator_are_named(function, words, tmp_path, capfd):
    with pytest.raises(DiffssrError, match=words):
        export_onnx(Single(body=nn.Sequential(nn.ReLU(), Step(function))), "24x16", tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_runs_and_is_named_when_it_cannot_be_traced(tmp_path):
    scripted, pair = torch.jit.trace(Single(), torch.rand(2, 3, 8, 8)), drawn_pair(0, 24, 16)
    assert (load_runner(scripted)(pair).left == load_runner(Single())(pair).left).all()
    with pytest.raises(DiffssrError, match="`net`, which is TorchScript"):
        export_onnx(scripted, pair.size, tmp_path / "net.onnx")


def test_a_number_assigned_through_a_mask_is_traced(tmp_path):
    def clipped(x):
        x[x > 0.2] = 0.2
        x[x[..., 0] < 0] = 0
        return x

    network, pair = Single(body=Step(clipped)), drawn_pair(0, 24, 16)
    export_onnx(network, pair.size, tmp_path / "net.onnx", precision="fp32")
    graph, module = load_runner(tmp_path / "net.onnx")(pair), load_runner(network)(pair)
    assert abs(graph.left.astype(int) - module.left).max() <= 1
