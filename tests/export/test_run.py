import re
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from diffssr import CheckError, DiffssrError, StereoPair, export_onnx
from diffssr.core.pair import Size, to_float, to_pixels
from diffssr.evaluation.metrics import pair_psnr
from diffssr.export import checks, layouts
from diffssr.export.fused import fused_graph
from diffssr.export.run import exported
from diffssr.formats.graph import GraphSpec, Origin
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph
from diffssr.model import checkpoint
from diffssr.model.compact import CompactConfig
from diffssr.model.runner import TorchRunner
from tests.support.making import SMALL_PAPER, active_network, files_in, noise_pair

ORIGIN = Origin("test", "", 4)
CONFIGS = {
    "paper": SMALL_PAPER,
    "paper x4, strip 3, 1x1": replace(SMALL_PAPER, scale=4, strip=3, kernel=1, channels=16),
    "compact": CompactConfig(2, stages=(1, 1, 1), mlp_kernel=3),
    "two passes": CompactConfig(4, channels=8, stages=(1, 0, 1), strip=3, two_pass=True),
    "compact x4, plain, strip 3": CompactConfig(4, channels=8, stages=(1, 1), strip=3, differential=False),
}


def stock_output(model, tensor):
    """From ONNX Runtime as anyone would call it."""
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"stereo": tensor})[0]


def fused_error(network, size):
    x = to_float(noise_pair(*size).stacked())
    model = fused_graph(network, GraphSpec(size, network.config.scale, "fp32", "float", ORIGIN))
    return np.abs(stock_output(model, x) - network(torch.from_numpy(x)).numpy()).max()


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("size", ["37x21", "16x40", "41x4", "3x5", "1x1"])
def test_every_rewrite_is_exact_at_any_size(name, size):
    assert fused_error(active_network(CONFIGS[name]), Size.of(size)) < 1e-5


@pytest.mark.parametrize("name", ["paper", "compact", "two passes"])
def test_strips_cut_into_bands_are_exact(name, monkeypatch):
    monkeypatch.setattr(layouts, "MAX_ELEMENTS", 20_000)
    assert fused_error(active_network(CONFIGS[name]), Size(24, 37)) < 1e-5


@pytest.mark.parametrize("name", ["paper", "compact", "two passes"])
def test_the_unfused_export_is_exact(name):
    network, x = active_network(CONFIGS[name]), to_float(noise_pair(21, 13).stacked())
    model, _ = exported(checkpoint.Checkpoint(network, ORIGIN), Size(21, 13), "fp32", "float", fused=False)
    assert np.abs(stock_output(model, x) - network(torch.from_numpy(x)).numpy()).max() < 1e-5


def test_a_kitti_sized_graph_gives_exactly_twice_the_input(tmp_path):
    export_onnx("rt-x2", "1242x375", tmp_path / "kitti.onnx")
    model = onnx.load(tmp_path / "kitti.onnx")
    onnx.checker.check_model(model, full_check=True)
    shapes = [[d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*model.graph.input, *model.graph.output)]
    assert shapes == [[2, 375, 1242, 3], [2, 750, 2484, 3]]


def test_the_saved_file_is_small_static_and_readable_by_tensorrt_10_3(graph, paper_file, tmp_path):
    export_onnx(paper_file, "640x360", tmp_path / "paper.onnx")
    for path, weights in ((graph, "rt-x2"), (tmp_path / "paper.onnx", paper_file)):
        model = onnx.load(path)
        assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (9, [("", 19)])
        assert not {node.op_type for node in model.graph.node} & {"Shape", "ScatterND", "If", "Gelu", "Attention"}
        assert [v.name for v in (*model.graph.input, *model.graph.output)] == ["stereo", "upscaled"]
        assert len(model.graph.node) < 300
        assert path.stat().st_size < 2.5 * sum(p.numel() for p in checkpoint.load(weights).network.parameters()) + 10**5


@pytest.mark.parametrize(("precision", "kind"), [("fp16", onnx.TensorProto.FLOAT16), ("fp32", onnx.TensorProto.FLOAT)])
def test_the_precision_is_in_the_graph(precision, kind):
    model, _ = exported(checkpoint.load("rt-x2"), Size(16, 8), precision)
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    assert {types[node.input[1]] for node in model.graph.node if node.op_type == "Conv"} == {kind}


@pytest.mark.parametrize("fused", [True, False])
def test_highlights_and_shadows_clip_and_do_not_wrap(fused):
    network = active_network(CompactConfig(2, channels=8, stages=(0,)))
    network.tail.weight.zero_()
    network.tail.bias.copy_(torch.tensor([-0.1, 0.999, 1.1]).repeat_interleave(4) * 10)
    black = np.zeros((2, 8, 8, 3), np.uint8)
    model, _ = exported(checkpoint.Checkpoint(network, ORIGIN), Size(8, 8), fused=fused)
    for output in (stock_output(model, black), to_pixels(network(torch.from_numpy(to_float(black))).numpy())):
        assert (output == (0, 255, 255)).all()


def test_an_overflow_is_refused_by_the_tensors_name(cli, tmp_path):
    network = active_network(SMALL_PAPER)
    network.blocks[0].layers[1].fc1.weight *= 1e3
    network.blocks[0].layers[1].fc2.weight *= 1e3
    checkpoint.save(tmp_path / "loud.safetensors", network)
    result = cli("export", tmp_path / "loud.safetensors", "--size", "16x16", "-o", tmp_path / "out.onnx")
    assert result.code == 1 and "blocks.0/layers.1/mlp/MatMul_2" in result.err and "--precision fp32" in result.err
    assert files_in(tmp_path) == ["loud.safetensors"]
    # The CPU's emulation of FP16 must see the overflow too, or `verify` would miss it.
    spec = GraphSpec(Size(16, 16), 2, "fp16", "float", ORIGIN)
    model = fused_graph(network, spec)
    assert np.isfinite(OnnxRunner(model, spec).infer(to_float(noise_pair(16, 16).stacked()))).all()
    with pytest.raises(CheckError, match="not finite"):
        OnnxRunner(model, spec, round_fp16=True)(noise_pair(16, 16))


def test_norms_stay_right_with_activations_near_1000(lr):
    network, pair = active_network(SMALL_PAPER), lr.crop(150, 100, 32, 16)
    attention = network.blocks[0].layers[0].attn
    attention.v_proj.weight *= 1000
    attention.out_proj.weight *= 3000
    runner = OnnxRunner(*exported(checkpoint.Checkpoint(network, ORIGIN), pair.size), round_fp16=True)
    assert pair_psnr(runner(pair), TorchRunner(network, "cpu")(pair)) > 55


@pytest.mark.parametrize(("preset", "size"), [("rt-x2", "8000x6000"), ("rt-x2", "99999999x99999999")])
def test_an_impossible_size_is_refused_with_one_that_fits(preset, size):
    weights = checkpoint.load(preset)
    with pytest.raises(DiffssrError, match=r"2\^31") as refusal:
        exported(weights, Size.of(size))
    fits = Size.of(re.search(r"--size (\S+)", str(refusal.value))[1])
    checks.check_size(weights.network, GraphSpec(fits, 2, "fp16", "uint8", ORIGIN))
    assert fits.width > 2000


@pytest.mark.parametrize("size", ["640", "0x360", "-4x4", "640x360x3", "axb", "6.4x3"])
def test_a_bad_size_is_refused(cli, tmp_path, size):
    cli("export", "rt-x2", "--size", size, "-o", tmp_path / "out.onnx").refused("not a size", "640x360")
    assert not files_in(tmp_path)


def test_export_never_writes_over_its_input(cli, paper_file):
    cli("export", paper_file, "--size", "8x8", "-o", paper_file).refused("also an input")


def test_our_runner_computes_what_the_stock_runtime_does(graph, lr):
    pair = lr.crop(100, 100, 96, 64)
    stock = StereoPair(*stock_output(onnx.load(graph), pair.stacked()))
    assert pair_psnr(OnnxRunner(*read_graph(graph))(pair), stock) > 60
