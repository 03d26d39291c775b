import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from diffssr import StereoPair, calibrate_onnx, export_onnx, load_runner, verify_artifact
from diffssr.calibration import qdq, ranges, selection
from diffssr.calibration.int8 import _share
from diffssr.core.pair import Size
from diffssr.data.footage import Footage
from diffssr.data.resize import shrink
from diffssr.data.samples import Sample, checked_scenes, crops
from diffssr.graphs.lowering import lowered, unquantised
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure, read_graph, write_graph
from tests.support import making
from tests.support.toys import toy_graph


@pytest.fixture(scope="module")
def int8(bundle):
    return Structure(onnx.load(bundle / "int8.onnx"))


def test_qdq_stands_where_tensorrt_fuses_it(int8):
    def is_dq(name):
        return name in int8.producer and int8.producer[name].op_type == "DequantizeLinear"

    convs = [node for node in int8.nodes if node.op_type == "Conv" and is_dq(node.input[1])]
    residuals = 0
    for conv in convs:
        assert is_dq(conv.input[0]) and int8.types[conv.input[2]] == onnx.TensorProto.FLOAT16
        assert [(a.name, a.i) for a in int8.producer[conv.input[1]].attribute] == [("axis", 0)]
        if "Add" in (after := [node.op_type for node in int8.consumers[conv.output[0]]]):
            assert after == ["Add"]  # nothing beside or between the two, and the residual arrives in INT8 as well
            residuals += 1
            assert any(map(is_dq, int8.consumers[conv.output[0]][0].input))
    assert len(convs) >= 8 and residuals >= 3
    for node in int8.nodes:
        if node.op_type == "QuantizeLinear":
            assert [n.op_type for n in int8.consumers[node.output[0]]] == ["DequantizeLinear"]
            assert [n.op_type for n in int8.consumers[node.input[0]]].count("QuantizeLinear") == 1
            scale, zero = (numpy_helper.to_array(int8.constants[name]) for name in node.input[1:])
            assert (scale.dtype, zero.dtype) == (np.float16, np.int8) and (scale > 0).all() and not zero.any()
        elif node.op_type == "MatMul":
            assert {int8.types[name] for name in node.input} == {onnx.TensorProto.FLOAT16}
            assert not any(map(is_dq, node.input))


def test_each_sum_fuses_with_one_convolution_even_if_it_adds_two(graph):
    model, _ = read_graph(graph)
    layers = qdq.layers(Structure(model)).values()
    result = Structure(qdq.quantised(model, layers, dict.fromkeys(qdq.tensors_of(layers), 1.0)))
    sums = {layer.residual[0] for layer in layers if layer.residual}
    adds = [node for node in result.nodes if node.name in sums]
    sources = [sorted(result.producer[name].op_type for name in add.input) for add in adds]
    assert sources == [["Conv", "DequantizeLinear"]] * 6


def test_scales_stay_positive_for_dead_channels(graph):
    model, _ = read_graph(graph)
    layer = next(layer for layer in qdq.layers(Structure(model)).values() if layer.residual)
    conv = next(node for node in model.graph.node if node.name == layer.name)
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == conv.input[1])
    weight.raw_data = bytes(len(weight.raw_data))
    result = qdq.quantised(model, [layer], dict.fromkeys(layer.tensors, 1e-9))
    scales = [numpy_helper.to_array(t) for t in result.graph.initializer if t.name.endswith("/scale")]
    assert len(scales) == 3 and all((scale >= np.finfo(np.float16).tiny).all() for scale in scales)


@pytest.mark.parametrize("level", [0, 255])
def test_white_stays_white_and_black_black(bundle, level):
    with load_runner(bundle, variant="int8", backend="onnxruntime") as runner:
        output = runner(StereoPair(*np.full((2, 64, 96, 3), level, np.uint8)))
    assert abs(output.stacked().mean() - level) < 1


def test_verify_fails_an_int8_graph_with_bad_ranges(cli, graph, tmp_path):
    model, spec = read_graph(graph)
    layers = qdq.layers(Structure(model)).values()
    clipped = qdq.quantised(model, layers, {name: 1.0 for layer in layers for name in layer.tensors})
    write_graph(tmp_path / "bad.onnx", clipped, replace(spec, precision="int8"))
    result = cli("verify", tmp_path / "bad.onnx")
    assert result.code == 1 and "its loss in dB" in result.out


def test_the_methods_clip_no_wider_than_the_peak(graph, drawn):
    model, _ = read_graph(graph)
    names = [layer.input for layer in qdq.layers(Structure(model)).values()][2:4]
    views = [np.zeros((2, 64, 96, 3), np.uint8), *(pair.crop(0, 0, 96, 64).stacked() for _, pair in Footage(drawn))]
    inputs = [{"stereo": pair} for pair in views]
    peak, *others = (ranges.measure(model, names, inputs, method) for method in ("minmax", "percentile", "entropy"))
    for found in others:
        assert all(0.1 * peak[name] < found[name] <= peak[name] for name in names) and found != peak


@pytest.fixture
def clipped(graph):
    """Three layers, of which the second has far too small a range, and a scene that this harms."""
    model, spec = read_graph(graph)
    layers = [
        layer for name, layer in qdq.layers(Structure(model)).items() if name.startswith("stages") and ".conv/" in name
    ][:3]
    (hr,) = crops(making.drawn_pair(0), Size(2 * spec.size.width, 2 * spec.size.height), 1)
    lr = shrink(hr, 2)
    found = ranges.measure(model, [layer.input for layer in layers], [{"stereo": lr.stacked()}], "minmax")
    found[layers[1].input] /= 20
    return model, spec, layers, found, Sample(lr, hr, {})


@pytest.mark.parametrize("others", [0, 19])
def test_a_layer_that_costs_one_scene_stays_in_fp16(clipped, others):
    model, spec, layers, found, harmed = clipped
    black = StereoPair(*np.zeros_like(harmed.hr.stacked()))
    hopeless = [Sample(harmed.lr, black, {})]  # so far off that INT8 changes no score
    result = selection.select(model, spec, layers, found, [[harmed]] + [hopeless] * others)
    assert set(result.chosen) == {layers[0].name, layers[2].name}
    mean_loss = result.sensitivity[layers[1].name]
    assert mean_loss < 0.06 if others else mean_loss > 0.1


def test_a_harmful_layer_that_gains_on_average_does_not_take_the_others_with_it(clipped):
    model, spec, layers, found, harmed = clipped
    with OnnxRunner(qdq.quantised(model, [layers[1]], found), spec) as runner:
        wrong = runner(harmed.lr).stacked().astype(int)
    noise = np.random.default_rng(0).integers(-8, 9, wrong.shape)
    helped = Sample(harmed.lr, StereoPair(*(wrong + noise).clip(0, 255).astype(np.uint8)), {})
    result = selection.select(model, spec, layers, found, [[harmed]] + [[helped]] * 3)
    assert result.sensitivity[layers[1].name] < 0
    assert set(result.chosen) == {layers[0].name, layers[2].name}


@pytest.mark.parametrize(
    ("error", "noise", "shifted", "fine"),
    [(20, 1, 0, True), (4, 1, 0, False), (60, 2, 0, False), (60, 0, 0.2, False)],
    ids=["small", "loss", "distance", "shift"],
)
def test_layers_are_chosen_by_each_limit_that_verify_has(error, noise, shifted, fine):
    rng, exact = np.random.default_rng(0), np.full((2, 200, 200, 3), 128, np.uint8)
    hr, got = (exact + size * rng.choice([-1, 1], exact.shape) for size in (error, noise))
    got += rng.random(exact.shape) < shifted
    assert selection.harmless(got.astype(np.uint8), exact, hr.astype(np.uint8)) == fine


def test_calibration_never_sees_the_pairs_that_verify_uses(drawn):
    footage = Footage(drawn)
    checked = {pair.left.tobytes() for pair in checked_scenes(footage).values()}
    assert len(checked) == 2 and not checked & {pair.left.tobytes() for pair in _share(footage, {1, 2, 3, 4})}


def test_the_paper_model_calibrates_from_a_video_of_another_size_without_its_checkpoint(paper_file, tmp_path):
    weights = shutil.copy(paper_file, tmp_path / "w.safetensors")
    export_onnx(weights, "37x21", tmp_path / "g.onnx")
    weights.unlink()
    frames = [np.hstack(making.drawn_pair(i, 50, 34).stacked()) for i in range(12)]
    result = calibrate_onnx(
        tmp_path / "g.onnx", making.write_video(tmp_path / "v.mp4", frames), tmp_path / "q.onnx", method="minmax"
    )
    assert result.weight_share > 0.5
    assert verify_artifact(tmp_path / "q.onnx", paper_file).checks[0].psnr > 42


def test_int8_is_refused_without_enough_data_or_over_another_graph(cli, graph, bundle, drawn, tmp_path):
    out = tmp_path / "out"
    cli("calibrate", graph, "-o", out).refused("--data")
    cli("deploy", "--size", "32x32", "-o", out, "--int8").refused("--data")
    cli("calibrate", graph, "-o", out, "--data", making.write_pairs(tmp_path / "two", 2)).refused("too few")
    cli("calibrate", bundle / "int8.onnx", "-o", out, "--data", drawn).refused("FP16 graph")
    assert not out.exists()


def test_a_network_with_no_convolution_is_told_so(cli, drawn, tmp_path):
    cli("calibrate", toy_graph(tmp_path / "toy.onnx"), "-o", tmp_path / "q.onnx", "--data", drawn).refused("in FP16")


def test_a_convolution_that_was_kept_in_fp32_is_left_alone(graph):
    model, _ = read_graph(graph)
    assert qdq.layers(Structure(model)) and not qdq.layers(Structure(lowered(model, round_fp16=False, fuse=False)))


def test_the_fp16_graph_comes_back_from_the_int8_one(bundle):
    fp16, back = onnx.load(bundle / "fp16.onnx"), unquantised(onnx.load(bundle / "int8.onnx"))
    assert [(n.name, n.input) for n in back.graph.node] == [(n.name, n.input) for n in fp16.graph.node]
