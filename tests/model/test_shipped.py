"""Damaged or stale weights must not ship."""

import math

import pytest

from diffssr import evaluate, load_runner
from diffssr.data.resize import shrink
from diffssr.evaluation import stereo
from diffssr.evaluation.metrics import pair_psnr, psnr
from diffssr.export.run import exported
from diffssr.formats import shipped
from diffssr.formats.bundle import read_bundle
from diffssr.formats.reference import output_crops
from diffssr.graphs.structure import read_graph
from diffssr.model import checkpoint
from diffssr.model.presets import PRESETS
from diffssr.model.runner import TorchRunner
from scripts import make_prebuilt

# Pair PSNR on the sample pair. Bicubic gives 28.56 at x2 and 23.82 at x4.
SCORES = {"rt-x2": 32.483, "cam-x2": 31.389, "hq-x2": 33.064, "rt-x4": 25.889, "hq-x4": 26.250}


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
    assert max(costs["blank_cost"], costs["unrelated_cost"]) < 0.1


@pytest.mark.parametrize("name", make_prebuilt.MODELS)
def test_ready_bundles_match_the_weights(name):
    """If this fails, run `make bundles`."""
    weights, folders = checkpoint.load(name), shipped.bundles(name)
    assert set(folders) == set(make_prebuilt.SIZES)
    for size, folder in folders.items():
        bundle = read_bundle(folder)
        assert list(bundle.graphs) == ["fp16", "unfused"]
        assert {(spec.size, spec.origin) for spec in bundle.graphs.values()} == {(size, weights.origin)}
        stored, fresh = read_graph(bundle.graph_path("fp16"))[0], exported(weights, size)[0]
        assert large_constants(stored) == large_constants(fresh)
    bundle = read_bundle(folders[size := min(folders, key=math.prod)])
    reference = bundle.reference()
    assert (
        psnr(output_crops(TorchRunner(weights.network, "cpu")(reference.input(size))), reference.outputs["pytorch"])
        > 70
    )


@pytest.mark.parametrize("name", make_prebuilt.MODELS)
@pytest.mark.parametrize("attention", ["window", "sscam"])
def test_a_ready_bundles_tile_shows_a_miscompiled_attention(name, attention):
    network, (size, folder) = checkpoint.load(name).network, min(shipped.bundles(name).items())
    layer, reference = network.dcals[0], read_bundle(folder).reference()
    if attention == "window":
        layer.attn.qkv.weight.data[: network.config.channels] = layer.attn.position_table.data[:] = 0
    else:
        layer.sscam.descriptor.log_temperature.data.fill_(-30)
    output = output_crops(TorchRunner(network, "cpu")(reference.input(size)))
    assert psnr(output, reference.outputs["pytorch"]) < 53


def large_constants(model):
    return sorted(tensor.raw_data for tensor in model.graph.initializer if len(tensor.raw_data) > 1000)
