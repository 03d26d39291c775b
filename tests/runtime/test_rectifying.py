import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import interpolate

from diffssr import StereoPair, load_runner
from diffssr.core.pair import Size
from diffssr.evaluation.metrics import pair_psnr
from diffssr.model.network import Config, Network
from diffssr.model.runner import TorchRunner
from diffssr.rig.plan import resized
from diffssr.rig.rig import Rig
from diffssr.runtime import rectifying
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.opened import OpenModel
from tests.benchmarks.rectification import scores
from tests.support.warping import LENSES, recorded, simulated_rig


def test_the_model_keeps_its_gain_through_a_rig(hr):
    ours, bicubic = (scores([hr.crop(200, 0, 400, 500)], "mild", m, Size(320, 96)) for m in ("rt-x2", "bicubic-x2"))
    best = ours["the default"]
    assert best > bicubic["the default"] + 2.5
    assert best > ours["rectify bicubically, then upscale (`--rectify before`)"] + 1
    assert best > ours["the default, given the left view twice"] + 0.1
    assert best > ours["upscale, then rectify, with no grids"] + 0.05


class Linear(Network):
    """Bilinear upscaling, which is exact on a ramp."""

    def forward(self, image, rows=None):
        self.sizes.add(Size(image.shape[3], image.shape[2]))
        return interpolate(image, scale_factor=2, mode="bilinear")


def opened(largest, *, fixed, grids):
    network = Linear(Config(2))
    network.sizes, runner = set(), TorchRunner(network)
    runner.size = largest if fixed else None
    return OpenModel(lambda *_: runner, "linear", 2, "test", largest, takes_grids=grids), network.sizes


def ramps(size):
    """Red tells the column and green the row, so that a misplaced pixel shows."""
    x, y = np.meshgrid(*map(np.arange, size))
    view = np.stack([2 * x, 3 * y, x + y], -1).astype(np.uint8)
    return StereoPair(view, 255 - view)


@settings(max_examples=25)
@given(
    st.sampled_from(sorted(LENSES)),
    st.builds(Size, st.integers(48, 140), st.integers(40, 90)),
    st.sampled_from([None, (100, 50), (140, 90)]),
    st.sampled_from([None, (30, 10, 41, 27)]),
    st.booleans(),
    st.booleans(),
)
def test_any_rig_and_region_goes_through_any_tile(lens, largest, rectified, roi, fixed, grids):
    raw = ramps(Size(120, 80))
    framed = Rig.of(simulated_rig(lens, raw.size, rectified)).framed(roi)
    model, sizes = opened(largest, fixed=fixed, grids=grids)
    output = FramedRunner(model, framed, "after", None, 8)(raw)
    expected = framed.framed(resize=tuple(2 * side for side in framed.plan(raw.size).size))
    maps = [camera.maps(output.size) for camera in expected.plan(raw.size).geometry.cameras]
    for view, source, places in zip(output.stacked(), raw.stacked(), maps, strict=True):
        wanted = cv2.remap(source, *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        assert view.shape == wanted.shape and np.abs(view.astype(int) - wanted).max() <= 1
    (size,) = sizes
    assert size == largest if fixed else size.width <= largest.width and math.prod(size) <= math.prod(largest)


@pytest.mark.parametrize("grids", [False, True])
def test_a_moved_region_keeps_its_network_and_each_pair_follows_its_own_plan(grids):
    raw = ramps(Size(120, 80))
    rig = Rig.of(simulated_rig("wide", raw.size)).framed((40, 30, 41, 27))
    model, sizes = opened(Size(640, 360), fixed=False, grids=grids)
    runner = FramedRunner(model, rig, "after", None, 8)
    plans = [rig.framed((x, y, 41, 27)).plan(raw.size) for x, y in ((40, 30), (0, 0), (79, 53), (3, 50))]
    for plan, wait in [(plan, runner.start(raw, plan)) for plan in plans]:
        shrunk = resized(wait(), plan.size).stacked()
        assert np.abs(shrunk.astype(int) - plan.apply(raw).stacked()).max() <= 2
    assert sizes == {plans[0].work}


def test_grids_that_are_not_kept_are_made_again(monkeypatch):
    raw = ramps(Size(120, 80))

    def result():
        model, _ = opened(Size(64, 48), fixed=True, grids=True)
        runner = FramedRunner(model, Rig.of(simulated_rig("wide", raw.size)), "after", None, 8)
        assert runner.passes(raw.size) > 3
        return [runner(raw).stacked() for _ in range(2)]

    kept = result()
    monkeypatch.setattr(rectifying, "KEPT_BYTES", 0)
    assert np.array_equal(kept, result()) and np.array_equal(*kept)


@pytest.mark.parametrize("framing", [{"roi": (40, 16, 96, 40)}, {"resize": (80, 36)}])
def test_a_region_or_a_resize_costs_its_own_size_and_shows_the_same_scene(hr, framing):
    rig = simulated_rig("wide", (160, 72))
    raw, framed = recorded(hr, rig, corner=(300, 200)), Rig.of(rig).framed(**framing)
    size = framed.plan(raw.size).size
    model, sizes = opened(Size(640, 360), fixed=False, grids=True)
    output = FramedRunner(model, framed, "after", None, 8)(raw)
    assert math.prod(sizes.pop()) < 1.35 * math.prod(size)
    assert pair_psnr(output, load_runner("bicubic-x2")(framed.rectify(raw))) > 32
