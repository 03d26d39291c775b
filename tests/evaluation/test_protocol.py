import numpy as np
import pytest

from diffssr import Runner, StereoPair, evaluate, load_runner, read_pair
from diffssr.core.pair import Size
from diffssr.data.degradation import Degradation
from diffssr.data.resize import resize, shrink
from diffssr.evaluation.metrics import pair_psnr
from diffssr.rig.rig import Rig
from diffssr.runtime.bicubic import BicubicRunner
from tests.support import making
from tests.support.warping import recorded, simulated_rig


@pytest.mark.parametrize(
    ("dataset", "scale", "pair", "left"),
    [
        ("Middlebury", 2, 30.60, 30.46),
        ("Middlebury", 4, 26.40, 26.27),
        ("KITTI2012", 2, 28.51, 28.44),
        ("KITTI2012", 4, 24.58, 24.52),
    ],
)
def test_bicubic_rows_equal_the_published_ones(cli, shared, dataset, scale, pair, left):
    scores = cli("eval", shared / "data/test" / dataset, "--model", f"bicubic-x{scale}", "--json").json
    assert (scores["psnr"], scores["left_psnr"]) == pytest.approx((pair, left), abs=0.01)
    assert 0.7 < scores["ssim"] < 0.95 and scores["left_ssim"] == pytest.approx(scores["ssim"], abs=0.01)


@pytest.mark.parametrize("scale", [2, 4])
def test_the_shrink_matches_the_benchmarks_files_bit_for_bit(shared, scale):
    folder = shared / "data/test/Middlebury"
    hr = read_pair(*(folder / f"hr/piano/hr{eye}.png" for eye in (0, 1)))
    given = read_pair(*(folder / f"lr_x{scale}/piano/lr{eye}.png" for eye in (0, 1)))
    assert np.array_equal(shrink(hr, scale).stacked(), given.stacked())


def test_resize_uses_matlabs_kernel():
    spike = np.array([100, 100, 100, 228, 100, 100], np.uint8).reshape(1, 6, 1)
    assert (resize(spike, Size(12, 1))[0, 3:11, 0].astype(int) - 100).tolist() == [-3, -9, 29, 111, 111, 29, -9, -3]


class Borrower(Runner):
    """Its left view is half the right one, moved by the drawn pairs' disparity."""

    scale, size, backend = 2, None, "test"

    def __call__(self, pair):
        left = pair.left // 2 + np.roll(pair.right, 4, 1) // 2
        return load_runner("bicubic-x2")(StereoPair(left, pair.right))


def test_stereo_gain_sees_a_model_that_uses_the_other_view(tmp_path):
    data = making.write_pairs(tmp_path, 1)
    alone = evaluate(load_runner("bicubic-x2"), data, stereo_gain=True, disparity=True).mean
    both = evaluate(Borrower(), data, stereo_gain=True).mean
    assert alone["stereo_gain"] == alone["blank_cost"] == 0 and both["stereo_gain"] > 3 and both["blank_cost"] > 3
    assert alone["disparity_error_ours"] == alone["disparity_error_bicubic"] < 0.2
    assert alone["damaged_disparity_bad_ours"] == alone["damaged_disparity_bad_bicubic"] > alone["disparity_bad_ours"]


def test_damage_is_fixed_and_keeps_geometry_and_exposure_in_the_truth(hr, tmp_path):
    data = making.write_pairs(tmp_path, 2)
    first, second, clean = (evaluate(load_runner("bicubic-x2"), data, damage=d).mean for d in (True, True, False))
    assert first == second and first["psnr"] < clean["psnr"]
    lr, moved = Degradation(rows=1.5, exposure=0.5, grey=True).apply(hr, 2, np.random.default_rng(0))
    assert lr.is_grey() and pair_psnr(lr, shrink(moved, 2)) == 100
    assert np.abs(moved.right[3:] - hr.greyed().right[:-3] / 2).max() <= 1.5


def test_with_a_rig_the_whole_path_is_scored(hr, tmp_path):
    rig = simulated_rig("wide", (201, 97))
    making.save_pair(tmp_path, recorded(hr, rig, corner=(250, 200)))
    given, scores = Rig.of(rig), {}
    for order in ("after", "before"):
        with load_runner("rt-x2", rig=given, rectify=order) as runner:
            scores[order] = evaluate(runner, tmp_path, stereo_gain=order == "after").mean
            assert runner.rig is given
    bicubic = evaluate(load_runner("bicubic-x2", rig=given), tmp_path, damage=True, disparity=True).mean
    assert scores["after"]["psnr"] > scores["before"]["psnr"] + 1 > bicubic["psnr"] + 1 > 20
    assert 0 < scores["after"]["stereo_gain"] < 1


def test_a_scale_that_does_not_divide_four_is_scored(tmp_path):
    making.write_pairs(tmp_path, 1, width=100, height=40)
    assert 20 < evaluate(BicubicRunner(3), tmp_path).mean["psnr"] < evaluate(BicubicRunner(2), tmp_path).mean["psnr"]


def test_eval_takes_a_rig_file(cli, shared):
    folder = shared / "data/rigs/euroc"
    rig = [word for eye in (0, 1) for word in ("--rig", folder / f"cam{eye}/sensor.yaml")]
    assert 30 < cli("eval", folder, "-m", "bicubic-x2", *rig, "--json").json["psnr"] < 45


def test_a_blank_frame_is_not_scored(cli, tmp_path):
    pair = making.drawn_pair(0, 96, 32)
    making.save_pair(tmp_path / "set/blank", pair.map(lambda view: view * 0))
    making.save_pair(tmp_path / "set/scene", pair)
    result = cli("eval", tmp_path / "set", "--model", "bicubic-x2", "--json")
    assert list(result.json["scenes"]) == ["scene"] and "blank has a blank view" in result.err
    cli("eval", tmp_path / "set/blank", "--model", "bicubic-x2").refused("Every pair")
