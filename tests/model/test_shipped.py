"""Damaged or stale weights and graphs must not ship."""

from collections import Counter

import onnx
import pytest

from diffssr import evaluate, load_runner
from diffssr.core.pair import Size
from diffssr.data.resize import shrink
from diffssr.evaluation import stereo
from diffssr.evaluation.metrics import pair_psnr, psnr
from diffssr.export.run import exported
from diffssr.formats import shipped
from diffssr.formats.reference import output_crops
from diffssr.graphs.pinning import pinned
from diffssr.model import checkpoint
from diffssr.model.presets import PRESETS
from diffssr.model.runner import TorchRunner
from diffssr.model.windows import WIDEST_BLOCK
from diffssr.runtime.cached import shipped_bundle

# Pair PSNR on the sample pair. Bicubic gives 28.56 at x2 and 23.82 at x4.
SCORES = {"rt-x2": 32.483, "cam-x2": 31.389, "hq-x2": 33.064, "rt-x4": 25.889, "hq-x4": 26.250}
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
    assert scores["psnr"] >= 34.1 and scores["stereo_gain"] >= 0.15
    assert max(scores["blank_cost"], scores["unrelated_cost"]) < 0.1


@pytest.mark.parametrize("name", shipped.checkpoints())
def test_a_covered_lens_does_no_harm(name, hr):
    hr = hr.crop(320, 160, 256, 128)
    with load_runner(name) as runner:
        lr = shrink(hr, runner.scale)
        costs = stereo.gain(runner, lr, hr, runner(lr))
    assert max(costs["blank_cost"], costs["unrelated_cost"]) < (0.15 if name == shipped.CAMERA_MODEL else 0.1)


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


@pytest.mark.parametrize("name", [shipped.DEFAULT_MODEL, shipped.CAMERA_MODEL])
@pytest.mark.parametrize("attention", ["window", "sscam"])
def test_a_shipped_bundles_tile_shows_a_miscompiled_attention(name, attention):
    network, size = checkpoint.load(name).network, Size(320, 180)
    layer, reference = network.dcals[0], shipped_bundle(name, size).reference()

    def closeness():
        return psnr(output_crops(TorchRunner(network, "cpu")(reference.input(size))), reference.outputs["pytorch"])

    assert closeness() > 58
    if attention == "window":
        layer.attn.qkv.weight.data[: network.config.channels] = layer.attn.position_table.data[:] = 0
    else:
        layer.sscam.descriptor.log_temperature.data.fill_(-30)
    assert closeness() < 53
