"""Damaged or stale weights and graphs must not ship."""

from collections import Counter
from functools import partial

import cv2
import numpy as np
import onnx
import pytest

import diffssr
from diffssr import evaluate
from diffssr.core.pair import Size, StereoPair
from diffssr.data.degradation import Degradation
from diffssr.data.resize import shrink
from diffssr.evaluation import stereo
from diffssr.evaluation.measures import texture_kept
from diffssr.evaluation.metrics import pair_psnr, psnr
from diffssr.export.run import exported
from diffssr.formats import shipped
from diffssr.formats.reference import output_crops
from diffssr.graphs.pinning import pinned
from diffssr.model import checkpoint
from diffssr.model.presets import PRESETS
from diffssr.model.runner import TorchRunner
from diffssr.model.windows import WIDEST_BLOCK
from diffssr.runtime.cached import graph_bundle

load_runner = partial(diffssr.load_runner, backend="pytorch")  # the recorded scores are those of FP32

# Pair PSNR on the sample pair. Bicubic gives 28.56 at x2 and 23.82 at x4.
SCORES = {"lite-x2": 30.184, "rt-x2": 32.454, "cam-x2": 31.482, "hq-x2": 33.064, "rt-x4": 25.889, "hq-x4": 26.250}
CAMERA_MODELS = ("lite-x2", "cam-x2")
HEAVY = {"Conv", "ConvTranspose", "MatMul", "Softmax", "Resize"}


@pytest.mark.parametrize("name", shipped.checkpoints())
def test_each_model_scores_as_recorded(name, hr):
    assert shipped.checkpoints()[name].stat().st_size < 5e6 and checkpoint.load(name).network.config == PRESETS[name]
    with load_runner(name) as runner:
        assert pair_psnr(runner(shrink(hr, runner.scale)), hr) == pytest.approx(SCORES[name], abs=0.01)


def test_rt_x4_meets_its_target(shared):
    assert evaluate(load_runner("rt-x4"), shared / "data/test/Middlebury").mean["psnr"] >= 28.5


def test_rt_x2_meets_its_targets(shared):
    scores = evaluate(load_runner("rt-x2"), shared / "data/test/Middlebury", stereo_gain=True).mean
    assert scores["psnr"] >= 34.08 and scores["stereo_gain"] >= 0.15
    assert max(scores["blank_cost"], scores["unrelated_cost"]) < 0.1


@pytest.mark.parametrize(("name", "least"), [("lite-x2", 28.35), ("cam-x2", 28.52)])
def test_a_camera_model_meets_its_target_on_degraded_pairs(shared, name, least):
    assert evaluate(diffssr.load_runner(name), shared / "data/test/Middlebury", damage=True).mean["psnr"] >= least


@pytest.mark.parametrize("name", CAMERA_MODELS)
def test_faint_texture_survives_in_a_still(shared, name):
    """Two frames tell texture from noise for the measure, but the model sees each as a still of its own."""
    lefts = sorted((shared / "data/rigs/euroc/cam0/data").iterdir())[:2]
    pairs = [diffssr.read_pair(left, str(left).replace("cam0", "cam1")).crop(300, 180, 320, 160) for left in lefts]
    ours, bicubic = ([diffssr.load_runner(model)(pair) for pair in pairs] for model in (name, "bicubic-x2"))
    assert texture_kept(ours, bicubic) >= 0.9


@pytest.mark.parametrize("name", CAMERA_MODELS)
def test_a_projectors_faint_dots_survive(shared, name):
    folder = shared / "data/rigs/opencv"
    pair = diffssr.read_pair(folder / "L-raw-1.jpg", folder / "R-raw-1.jpg")
    boxes = (np.float32(diffssr.load_runner(model)(pair).left[620:780, 630:830, 1]) for model in (name, "bicubic-x2"))
    ours, bicubic = (box - cv2.GaussianBlur(box, (0, 0), 2) for box in boxes)
    assert (ours * bicubic).sum() >= 0.95 * np.square(bicubic).sum()


@pytest.mark.parametrize("name", CAMERA_MODELS)
def test_a_camera_model_removes_the_noise_that_it_is_told_of_and_no_more(name):
    grey = np.full((64, 96, 3), 120, np.uint8)
    noisy, _ = Degradation(noise=5, grey=True).apply(StereoPair(grey, grey), 2, np.random.default_rng(0))
    none, told, estimated = (load_runner(name, denoise=level)(noisy).left.std() for level in (0, 5, None))
    assert none > 0.7 * noisy.left.std() and max(told, estimated) < 0.4 * noisy.left.std()


@pytest.mark.parametrize("name", shipped.checkpoints())
def test_a_covered_lens_does_no_harm(name, hr):
    """cam-x2 is allowed more, over the whole pair: a stricter loss took a third of what the second view gives it."""
    hr, most = (hr, 0.15) if name == "cam-x2" else (hr.crop(320, 160, 256, 128), 0.1)
    with load_runner(name) as runner:
        lr = shrink(hr, runner.scale)
        costs = stereo.gain(runner, lr, hr, runner(lr))
    assert max(costs["blank_cost"], costs["unrelated_cost"]) < most


def topology(graph):
    """The operations that carry the cost, each with the shape of what it writes."""
    graph = onnx.shape_inference.infer_shapes(graph).graph
    shapes = {value.name: [d.dim_value for d in value.type.tensor_type.shape.dim] for value in graph.value_info}
    return Counter((node.op_type, *sorted(shapes[node.output[0]])) for node in graph.node if node.op_type in HEAVY)


@pytest.mark.parametrize("name", shipped.checkpoints())
def test_each_graph_has_the_topology_that_the_exporter_gives_today(name):
    """If this fails, run `python -m scripts.make_prebuilt`. The width takes SSCAM in two blocks."""
    size, weights = Size(WIDEST_BLOCK + 32, 8), checkpoint.load(name)
    (stored, spec), (fresh, _) = pinned(shipped.graph(name), size), exported(weights, size)
    assert spec.origin == weights.origin and topology(stored) == topology(fresh)


@pytest.mark.parametrize("name", ["rt-x2", "cam-x2"])
@pytest.mark.parametrize("attention", ["window", "sscam"])
def test_a_shipped_bundles_tile_shows_a_miscompiled_attention(name, attention):
    weights, size = checkpoint.load(name), Size(320, 180)
    layer, bundle = weights.network.dcals[0], graph_bundle(pinned(shipped.graph(name), size))
    reference, spec = bundle.reference(), bundle.graphs["fp16"]
    (expected,) = reference.outputs.values()

    def closeness():
        runner = TorchRunner(weights.network, "cpu")
        runner.bind(spec.probe_inputs())
        return psnr(output_crops(runner(reference.probe(spec))), expected)

    assert closeness() > 58
    if attention == "window":
        layer.attn.qkv.weight.data[: weights.network.config.channels] = layer.attn.position_table.data[:] = 0
    else:
        layer.sscam.descriptor.log_temperature.data.fill_(-30)
    assert closeness() < 53
