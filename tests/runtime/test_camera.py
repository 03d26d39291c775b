"""The camera that a bundle carries."""

import json

import numpy as np
import pytest

from diffssr import DiffssrError, build_engine, load_runner, open_stream, upscale_files
from diffssr.data.footage import Footage
from diffssr.formats.bundle import MANIFEST, read_bundle, write_manifest
from diffssr.rig.rig import Rig
from diffssr.runtime.camera import camera_record
from tests.support import bags, making
from tests.support.damage import with_value
from tests.support.fake_gpu import FakeGpu
from tests.support.toys import toy_bundle
from tests.support.warping import recorded, simulated_rig


def bundle_for(folder, plan, grey=False, **fields):
    graphs = read_bundle(toy_bundle(folder, ("fp16",), **fields)).graphs
    write_manifest(folder, graphs, {}, camera_record(plan, grey=grey))
    return folder


@pytest.mark.parametrize("lens", ["wide", "fisheye"])
def test_a_stored_rig_gives_the_same_views_and_projections(tmp_path, lens):
    plan = Rig.of(simulated_rig(lens, (96, 64))).framed("8,4,40,24", "20x12").plan((96, 64))
    rig, raw = load_runner(bundle_for(tmp_path / "b", plan)).rig, making.noise_pair(96, 64)
    assert np.array_equal(rig.rectify(raw).stacked(), plan.apply(raw).stacked())
    assert np.array_equal(rig.plan(raw.size).projections(raw.size), plan.projections(raw.size))
    with pytest.raises(DiffssrError, match="is for views of 96x64, and these are 48x32"):
        rig.plan((48, 32))


@pytest.mark.parametrize(
    ("place", "value"),
    [(("size", 0), 10**9), (("rig", "left", "matrix", 2), float("nan")), (("rig", "right", "projection"), [1])],
)
def test_a_damaged_camera_is_refused(tmp_path, place, value):
    manifest = bundle_for(tmp_path / "b", Rig.of(simulated_rig("wide", (96, 64))).plan((96, 64))) / MANIFEST
    manifest.write_text(json.dumps(with_value(json.loads(manifest.read_text()), ("camera", *place), value)))
    with pytest.raises(DiffssrError, match="damaged"):
        read_bundle(tmp_path / "b")


WIDE = simulated_rig("wide", (192, 128))


def test_a_bundles_rig_and_region_serve_unless_others_are_given(tmp_path):
    bundle = bundle_for(tmp_path / "b", Rig.of(WIDE).framed("80,60,16,8").plan(WIDE.size))
    raw, graph = making.drawn_pair(0, *WIDE.size), bundle / "fp16.onnx"
    expected = load_runner(graph, rig=Rig.of(WIDE), roi="80,60,16,8")(raw).stacked()
    assert np.array_equal(load_runner(bundle)(raw).stacked(), expected)
    with open_stream([raw], model=bundle) as stream:
        (frame,) = stream
    assert np.array_equal(frame.pair.stacked(), expected) and frame.projections is not None
    upscale_files(*making.save_pair(tmp_path / "raw", raw), output=tmp_path / "out", model=bundle)
    assert np.array_equal(making.load(tmp_path / "out/left.png"), expected[0])
    other = Rig.of(simulated_rig("fisheye", WIDE.size))
    assert np.array_equal(
        load_runner(bundle, rig=other)(raw).left, load_runner(graph, rig=other, roi="80,60,16,8")(raw).left
    )
    assert load_runner(bundle, roi="0,0,8,4")(raw).size == (16, 8)


def test_rectified_views_are_not_rectified_again_by_a_bundles_rig(tmp_path):
    bundle = bundle_for(tmp_path / "b", Rig.of(WIDE).plan(WIDE.size), size=WIDE.size)
    rectified = Rig.of(WIDE).rectify(recorded(making.drawn_pair(0, 500, 400), WIDE, corner=(150, 130)))
    with open_stream([rectified], model=bundle) as stream:
        (frame,) = stream
    assert np.array_equal(frame.pair.left[::2, ::2], rectified.left)


@pytest.mark.parametrize(("has_info", "focal"), [(True, 100), (False, WIDE.left.projection[0, 0])])
def test_a_bags_own_rig_comes_before_a_bundles(tmp_path, has_info, focal):
    bundle = bundle_for(tmp_path / "b", Rig.of(WIDE).plan(WIDE.size), size=WIDE.size)
    bags.write(tmp_path / "run.mcap", bags.Messages().camera([making.noise_pair(*WIDE.size)], info=has_info))
    with open_stream(tmp_path / "run.mcap", model=bundle) as stream:
        (frame,) = stream
    assert frame.projections[0][0, 0] == pytest.approx(2 * focal)
    scored = Footage(tmp_path / "run.mcap", load_runner(bundle).rig)  # as `eval` reads it
    assert scored.rig.plan(WIDE.size).projections(WIDE.size)[0][0, 0] == pytest.approx(focal)


@pytest.mark.parametrize("command", ["stream", "upscale"])
def test_a_baseline_goes_with_a_bundles_rig_for_a_bag_that_has_none(cli, tmp_path, command):
    bundle = bundle_for(tmp_path / "b", Rig.of(WIDE).plan(WIDE.size), size=WIDE.size)
    bag = bags.write(tmp_path / "run.mcap", bags.Messages().camera([making.noise_pair(*WIDE.size)], info=False))
    arguments = [command, bag, "-o", tmp_path / "out.mcap", "--baseline", 250, "--model"]
    cli(*arguments, "bicubic-x2").refused("goes with --rig")
    assert cli(*arguments, bundle).code == 0
    assert Footage(tmp_path / "out.mcap").rig.plan((384, 256)).baseline == pytest.approx(0.25)


@pytest.mark.parametrize("grey", [False, True])
def test_after_a_bundle_is_built_a_grey_camera_builds_nothing(tmp_path, monkeypatch, grey):
    gpu = FakeGpu(monkeypatch)
    bundle = bundle_for(tmp_path / "b", Rig().plan((16, 8)), grey)
    assert build_engine(bundle)[1].graph.grey == grey
    built, pair = len(gpu.builds), making.noise_pair(16, 8).greyed()
    with open_stream([pair], model=bundle) as stream:
        (frame,) = stream
    assert len(gpu.builds) == built and frame.pair.channels == 1
    assert np.allclose(frame.pair.left[::2, ::2], pair.left, atol=1)
