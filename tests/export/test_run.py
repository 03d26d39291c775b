import re
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from diffssr import CheckError, DiffssrError, StereoPair, export_onnx
from diffssr.core.pair import Size, to_float, to_pixels
from diffssr.evaluation.metrics import pair_psnr
from diffssr.export import checks
from diffssr.export.fusable import swap
from diffssr.export.passes import half
from diffssr.export.run import exported
from diffssr.formats.graph import Origin
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure, read_graph
from diffssr.model import checkpoint, compact
from diffssr.model.compact import CompactConfig
from diffssr.model.runner import TorchRunner
from tests.support.making import CONFIGS, SMALL_PAPER, active_network, files_in, noise_pair

ORIGIN = Origin("test", "", 4)
TINY = CompactConfig(2, channels=8, stages=(1, 0))


def stock_output(model, tensor, **others):
    """From ONNX Runtime as anyone would call it."""
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"stereo": tensor, **others})[0]


def graph_of(network, size, *arguments, **options):
    return exported(checkpoint.Checkpoint(network, ORIGIN), Size.of(size), *arguments, **options)


def float_error(network, size, **options):
    model, spec = graph_of(network, size, "fp32", "float", noise_input=True, **options)
    x, reference = to_float(noise_pair(*spec.size).stacked()), TorchRunner(network, "cpu")
    reference.bind(spec.probe_inputs())
    return np.abs(stock_output(model, x, **spec.probe_inputs()) - reference.infer(x)).max()


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("paper", "37x21", {"grids": True}),
        ("paper x4, strip 3, 1x1", "41x4", {"fused": False}),
        ("compact", "37x21", {"fused": False}),
        ("two passes", "16x40", {"grids": True}),
        ("compact x4, plain, strip 3", "1x1", {}),
    ],
)
def test_a_traced_graph_is_exact(name, size, options):
    assert float_error(active_network(CONFIGS[name]), size, **options) < 1e-5


def test_a_changed_model_gives_a_changed_graph(monkeypatch):
    monkeypatch.setattr(compact.F, "relu", compact.F.gelu)
    network = active_network(TINY)
    network.stages[0].append(nn.Sequential(nn.Conv2d(8, 8, 1), nn.Tanh()))
    model, _ = graph_of(network, "16x8")
    operators = {node.op_type for node in model.graph.node}
    assert {"Erf", "Tanh"} <= operators and "Relu" not in operators
    assert "stages.0.1.0/Conv_1" in {node.name for node in model.graph.node}


def test_a_wrong_graph_is_never_written(monkeypatch, cli, tmp_path):
    checkpoint.save(tmp_path / "tiny.safetensors", active_network(TINY))
    monkeypatch.setattr(swap, "TOLERANCE", 1e9)  # so that only the last comparison is left
    monkeypatch.setattr(compact.PatchDiffAttention, "forward", lambda _, x: x.flip(1))
    result = cli("export", tmp_path / "tiny.safetensors", "--size", "16x8", "-o", tmp_path / "out.onnx")
    assert result.code == 1 and "differs from" in result.err and files_in(tmp_path) == ["tiny.safetensors"]


def test_a_kitti_sized_graph_gives_exactly_twice_the_input(monkeypatch, caplog):
    monkeypatch.setattr(checks, "MOST_FLOP", 1e9)
    monkeypatch.setattr(checks, "MOST_ROUNDED_FLOP", 1e8)
    caplog.set_level("INFO", "diffssr")
    model, _ = graph_of(active_network(TINY), "1242x375")
    shapes = [[d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*model.graph.input, *model.graph.output)]
    assert shapes == [[2, 375, 1242, 3], [2, 750, 2484, 3]] and "compared at 90x119" in caplog.text


def test_the_saved_file_is_small_static_and_readable_by_tensorrt_10_3(graph, paper_file, tmp_path):
    export_onnx(paper_file, "320x96", tmp_path / "paper.onnx")
    for path, weights in ((graph, "rt-x2"), (tmp_path / "paper.onnx", paper_file)):
        model = onnx.load(path)
        assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (9, [("", 19)])
        assert not {node.op_type for node in model.graph.node} & {"Shape", "ScatterND", "If", "Gelu", "Attention"}
        assert [v.name for v in (*model.graph.input, *model.graph.output)] == ["stereo", "upscaled"]
        assert len(model.graph.node) < 300
        assert path.stat().st_size < 2.5 * sum(p.numel() for p in checkpoint.load(weights).network.parameters()) + 10**5


@pytest.mark.parametrize(("precision", "kind"), [("fp16", onnx.TensorProto.FLOAT16), ("fp32", onnx.TensorProto.FLOAT)])
def test_the_precision_is_in_the_graph(precision, kind):
    model, spec = graph_of(active_network(TINY), "16x8", precision)
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    assert {types[node.input[1]] for node in model.graph.node if node.op_type == "Conv"} == {kind} and not spec.fp32


def test_highlights_and_shadows_clip_and_do_not_wrap():
    network = active_network(CompactConfig(2, channels=8, stages=(0,)))
    network.tail.weight.zero_()
    network.tail.bias.copy_(torch.tensor([-0.1, 0.999, 1.1]).repeat_interleave(4) * 10)
    black = np.zeros((2, 8, 8, 3), np.uint8)
    model, _ = graph_of(network, "8x8")
    for output in (stock_output(model, black), to_pixels(network(torch.from_numpy(to_float(black))).numpy())):
        assert (output == (0, 255, 255)).all()


def test_what_would_overflow_stays_in_fp32_and_is_named():
    network, pair = active_network(SMALL_PAPER), noise_pair(16, 16)
    network.blocks[0].layers[1].fc1.weight *= 1e3
    network.blocks[0].layers[1].fc2.weight *= 1e3
    model, spec = graph_of(network, "16x16")
    assert re.match(r"blocks\.0\.layers\.1\.fc2/\S+ reaches", spec.fp32[0])
    assert pair_psnr(OnnxRunner(model, spec, round_fp16=True)(pair), TorchRunner(network, "cpu")(pair)) > 55
    # The CPU's emulation of FP16 must see an overflow, or `verify` would miss it, and uint8 must not hide it.
    careless = half.to_fp16(graph_of(network, "16x16", "fp32")[0])
    with pytest.raises(CheckError, match="not finite"):
        OnnxRunner(careless, spec, round_fp16=True)(pair)


def test_a_network_that_gives_nan_is_refused_by_the_tensors_name():
    network = active_network(CompactConfig(2, channels=8, stages=(1,)))
    network.stages[0].append(Logarithm())
    with pytest.raises(CheckError, match=r"NaN.*stages\.0\.1/Log"):
        graph_of(network, "8x8")
    with pytest.raises(CheckError, match="not finite"):
        TorchRunner(network, "cpu")(noise_pair(8, 8))


class Logarithm(nn.Module):
    def forward(self, x):
        return x.log()


def test_norms_stay_right_with_activations_near_1000(lr):
    network, pair = active_network(SMALL_PAPER), lr.crop(150, 100, 32, 16)
    attention = network.blocks[0].layers[0].attn
    attention.v_proj.weight *= 1000
    attention.out_proj.weight *= 3000
    runner = OnnxRunner(*graph_of(network, pair.size), round_fp16=True)
    assert pair_psnr(runner(pair), TorchRunner(network, "cpu")(pair)) > 55


def test_a_noise_level_is_baked_in(cli, tmp_path):
    network, pair = active_network(replace(TINY, takes_noise=True)), noise_pair(16, 8)
    model, spec = graph_of(network, pair.size, denoise=30)
    assert [value.name for value in model.graph.input] == ["stereo"] and spec.denoise == 30
    reference, got = TorchRunner(network, "cpu"), OnnxRunner(model, spec)(pair)
    assert pair_psnr(got, reference(pair)) < 45
    reference.bind({"noise": np.float32([30])})
    assert pair_psnr(got, reference(pair)) > 55
    cli("export", "rt-x2", "--size", "8x8", "--denoise", 3, "-o", tmp_path / "x.onnx").refused("--denoise")


def test_stereo_attention_has_rank_4(graph):
    structure = Structure(onnx.load(graph))
    assert [len(structure.shapes[attention.scores[0]]) for attention in structure.attentions()] == [4, 4, 4]


def test_an_impossible_size_is_refused_with_one_that_fits():
    with pytest.raises(DiffssrError, match=r"2\^31.*A size of \d{4}x\d{4} fits"):
        exported(checkpoint.load("rt-x2"), Size(99999999, 99999999))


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
