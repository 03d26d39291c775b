"""What a user is told when their network cannot become a graph."""

import functools

import onnx
import pytest
import torch
import torch.nn.functional as F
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


class Folding(nn.Module):
    """Two branches, folded into one convolution at each call."""

    def __init__(self, store):
        super().__init__()
        self.store = store
        self.wide, self.point, self.folded = (nn.Conv2d(48, 48, side, padding=side // 2) for side in (3, 1, 3))
        self.folded.register_buffer("kept", torch.zeros_like(self.folded.weight))

    def forward(self, x):
        self.sum = self.wide.weight.data.clone() + F.pad(self.point.weight.data, (1, 1, 1, 1))
        return self.store(self.folded, self.sum, x)


def by_data(conv, weight, x):
    conv.weight.data = weight
    return conv(x)


def by_copy(conv, weight, x):
    conv.weight.data.copy_(weight)
    return conv(x)


def by_slices(conv, weight, x):
    conv.weight.data = weight - 1
    conv.weight.data[:24] += 1
    conv.weight.data[24:].add_(1)
    return conv(x)


def by_buffer(conv, weight, x):
    conv.kept.data = weight
    return F.conv2d(x, conv.kept, conv.bias, padding=1)


def by_call(conv, weight, x):
    return F.conv2d(x, weight, conv.bias, padding=1)


@pytest.mark.parametrize("store", [by_data, by_copy, by_slices, by_buffer, by_call])
def test_branches_that_fold_at_each_call_become_one_convolution(store, tmp_path):
    export_onnx(Single(body=Folding(store), channels=48), "16x8", tmp_path / "net.onnx")
    graph = onnx.load(tmp_path / "net.onnx").graph
    weights = [node.input[1] for node in graph.node if node.op_type == "Conv"]
    assert len(weights) == 3 and set(weights) <= {tensor.name for tensor in graph.initializer}


def test_adaptive_pooling_is_exact_at_a_size_that_does_not_divide(tmp_path):
    def pooled(x):
        size = x.shape[2] // 4, x.shape[3] // 4
        return F.interpolate(nn.AdaptiveMaxPool2d(size)(x) + F.adaptive_avg_pool2d(x, size), x.shape[2:])

    network, pair = Single(body=Step(pooled)), drawn_pair(0, 26, 15)
    export_onnx(network, pair.size, tmp_path / "net.onnx", precision="fp32")
    graph, module = load_runner(tmp_path / "net.onnx")(pair), load_runner(network, backend="pytorch")(pair)
    assert abs(graph.left.astype(int) - module.left).max() <= 1
