import numpy as np
import pytest

from diffssr import DiffssrError, StereoPair, load_runner, open_stream
from diffssr.core.pair import Size
from diffssr.evaluation.metrics import pair_psnr
from diffssr.graphs.runner import OnnxRunner
from diffssr.rig.rig import Rig
from diffssr.runtime.framed import wrap
from diffssr.runtime.opened import Form, OpenModel
from tests.support.fake_gpu import FakeGpu
from tests.support.making import noise_pair
from tests.support.toys import toy_bundle, toy_graph
from tests.support.warping import simulated_rig


def noisy(sigma, seed=0):
    levels = np.random.default_rng(seed).normal(128, sigma, (2, 64, 96, 3))
    return StereoPair(*levels.round().astype(np.uint8))


@pytest.fixture
def bound(monkeypatch):
    """What is bound to any graph on the CPU."""
    calls, bind = [], OnnxRunner.bind
    monkeypatch.setattr(OnnxRunner, "bind", lambda self, inputs: (calls.append(inputs), bind(self, inputs)))
    return calls


@pytest.fixture
def told(tmp_path):
    return toy_graph(tmp_path / "told.onnx", size=Size(96, 64), noise_input=True)


@pytest.mark.parametrize("rig", [(), Rig.of(simulated_rig("mild", (32, 16)))])
def test_a_grey_camera_goes_through_the_graph_as_one_channel(lr, rig):
    grey = lr.crop(100, 100, 32, 16).greyed()
    with load_runner("rt-x2", rig=rig) as runner:
        result = runner(grey)
        assert result.channels == 1 and runner.spec.shape() == (2, 16, 32, 1)
    as_colour = load_runner("rt-x2", rig=rig, backend="pytorch")(StereoPair(*grey.stacked()))
    assert as_colour.channels == 3 and as_colour.is_grey() and pair_psnr(result, as_colour) > 52


def test_a_region_without_a_rig_is_a_crop():
    pair = noise_pair(40, 30)
    part = load_runner("bicubic-x2", roi="8,4,16,12")(pair)
    assert np.array_equal(part.stacked(), load_runner("bicubic-x2")(pair.crop(8, 4, 16, 12)).stacked())


def test_two_arrays_serve_as_a_pair_and_none_as_no_rig():
    pair, runner = noise_pair(8, 8), load_runner("bicubic-x2", rig=None)
    for result in (runner((pair.left, pair.right)), runner.start([pair.left, pair.right])(), runner(pair.stacked())):
        assert np.array_equal(result.stacked(), runner(pair).stacked())
    for wrong in (None, pair.left):
        with pytest.raises(DiffssrError, match="not two views"):
            runner(wrong)


@pytest.mark.parametrize("option", [{"backend": "pytorch"}, {"variant": "fp16"}, {"budget_ms": 9}])
def test_a_setting_beside_an_open_runner_is_refused(option):
    with pytest.raises(DiffssrError, match="already open"):
        open_stream([noise_pair(8, 8)], model=load_runner("bicubic-x2"), **option)


def test_a_closed_runner_says_so():
    with load_runner("bicubic-x2") as runner:
        runner(pair := noise_pair(8, 8))
    runner.close()
    for call in (runner, runner.start):
        with pytest.raises(DiffssrError, match="closed"):
            call(pair)


def test_a_call_measures_its_own_pairs_noise_whatever_came_before(told, bound):
    with load_runner(told, backend="onnxruntime") as runner:
        first, _, again = (runner(noisy(sigma)).stacked() for sigma in (2, 8, 2))
    assert [inputs["noise"][0] for inputs in bound] == pytest.approx([2, 8, 2], rel=0.2)
    assert np.array_equal(first, again) and runner.spec.precision == "fp16"


@pytest.mark.parametrize(("denoise", "level"), [(None, 4), (0, 0), (7.5, 7.5)])
def test_a_streams_noise_level_is_seldom_bound(told, bound, denoise, level):
    with load_runner(told, backend="onnxruntime", denoise=denoise) as runner:
        for seed in range(20):
            runner.start(noisy(4, seed))()
    assert len(bound) <= 3 and bound[-1]["noise"][0] == pytest.approx(level, rel=0.2)


def test_what_does_not_apply_is_refused(told, tmp_path):
    baked = toy_graph(tmp_path / "baked.onnx", denoise=3.0)
    for model, options, words in (
        ("bicubic-x2", {"denoise": 2}, "not told a noise level"),
        (baked, {"denoise": 2}, "noise of 3 levels"),
        (told, {"denoise": float("nan")}, "0 to 64"),
        ("bicubic-x2", {"rectify": "before"}, "Give --rig"),
        ("bicubic-x2", {"rectify": "never"}, "after, before"),
        ("bicubic-x2", {"roi": "0,0,9,9", "size": "8x8"}, "outside"),
        ("bicubic-x2", {"max_disparity": -1}, "negative"),
    ):
        with pytest.raises(DiffssrError, match=words):
            load_runner(model, **options)


def test_an_engine_gets_a_rigs_grids_once_and_two_pairs_under_way(monkeypatch, tmp_path, bound):
    bundle, rig = toy_bundle(tmp_path / "b", ["fp16"], grids=True), Rig.of(simulated_rig("wide", (16, 8)))
    pairs, bound[:] = [noise_pair(16, 8, seed) for seed in range(2)], []
    with load_runner(bundle, backend="onnxruntime", rig=rig) as runner:
        expected = [runner(pair).stacked() for pair in pairs]
    assert len(bound) == 1
    gpu = FakeGpu(monkeypatch)
    with load_runner(bundle, rig=rig, size="16x8") as runner:
        waits = [runner.start(pair) for pair in pairs]
        assert any(gpu.streams.values()) and np.array_equal([wait().stacked() for wait in waits], expected)
    assert not gpu.leaks()


def test_a_users_own_runner_is_given_raw_pixels():
    class Own:
        scale, size, backend, closed = 1, None, "mine", 0

        def __call__(self, pair):
            self.seen = pair
            return pair

        def close(self):
            self.closed += 1

    own, raw = Own(), noise_pair(32, 16)
    with wrap(own, Rig.of(simulated_rig("mild", raw.size))) as runner:
        assert not np.array_equal(runner.start(raw)().left, raw.left)
    assert np.array_equal(own.seen.stacked(), raw.stacked()) and own.closed == 1


def test_only_so_many_sizes_get_a_runner_of_their_own():
    class Fixed:
        backend = "test"

        def __init__(self, form):
            self.size = form.size

    model = OpenModel(Fixed, "fixed", 2, "test", None, sizes=2)
    asked = [(40, 40), (100, 60), (96, 50), (30, 30), (2000, 900), (120, 50)]
    given = [(40, 40), (100, 60), (100, 60), (40, 40), (640, 192), (640, 192)]  # never tiles too small for a disparity
    assert [model.at(Form(Size(*size))).size for size in asked] == given
