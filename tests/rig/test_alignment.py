import cv2
import numpy as np
import pytest

from diffssr import Rectifier, StereoPair, load_runner, open_stream
from diffssr.rig.alignment import fitted, judge
from diffssr.rig.rig import Rig
from diffssr.runtime.resolved import ResolvedModel
from tests.support import bags, making, rigs

BICUBIC = ("--model", "bicubic-x2")
RIG = Rectifier.from_matrices(rigs.K[0], rigs.D[0], rigs.K[1], rigs.D[1], rigs.R, rigs.T)


def swapped(pair):
    return StereoPair(pair.right, pair.left)


def test_a_raw_pair_needs_its_rig_and_its_eyes_in_order():
    raw = rigs.plane_pair(np.array([0, 0, 1.5]), np.array([0, 0, 1]))
    assert (
        (found := judge(raw, RIG.rig.framed("0,0,8,8"))).state == "ok" and found.row_error < 0.3 and not found.warning
    )
    assert (found := judge(raw)).state == "rows apart" and "give --rig" in found.warning
    assert judge(swapped(raw), RIG).state == "swapped"


@pytest.mark.parametrize(("swap", "remedy"), [(False, "Add --swap."), (True, "Take --swap away."), (None, "Exchange")])
def test_the_remedy_for_swapped_eyes_fits_the_command(swap, remedy):
    assert judge(swapped(making.drawn_pair(0)), swap=swap).remedy.startswith(remedy)


@pytest.mark.parametrize("name", ["dsec", "ros", "stella"])
def test_views_that_are_already_rectified_are_not_rectified_twice(tmp_path, name):
    rig = Rig.of(rigs.write(tmp_path, rigs.texts()[name]))
    raw = rigs.plane_pair(np.array([0, 0, 1.5]), np.array([0, 0, 1]))
    pair = RIG(raw)
    assert fitted(rig, raw) is rig and "rectified already" in judge(pair, rig).remedy
    plan = fitted(rig, pair).plan(pair.size)
    assert plan.apply(pair) is pair and np.allclose(plan.projections(pair.size), (rigs.P1, rigs.P2), atol=1e-3)


def test_grey_views_get_kittis_grey_cameras(tmp_path):
    text = "".join(f"P{i}: 100 0 16 {tx} 0 100 12 0 0 0 1 0\n" for i, tx in enumerate((0, -54, 6, -44)))
    (file,), pair = rigs.write(tmp_path, [text]), making.noise_pair(32, 24)
    for name, views, metres in ((file, pair, 0.5), (file, pair.greyed(), 0.54), (f"{file}:2,3", pair.greyed(), 0.5)):
        assert fitted(Rig.of(name), views).plan(pair.size).baseline == pytest.approx(metres)
    called, given = Rectifier(file), Rectifier(file)
    with load_runner("bicubic-x2", rig=given) as runner:
        for views, metres in ((pair.greyed(), 0.54), (pair, 0.5), (StereoPair(*pair.greyed().stacked()), 0.54)):
            runner(views)
            called(views)
            assert [each.baseline for each in (runner.rectifier, given, called)] == pytest.approx([metres] * 3)
    with open_stream([pair], model="bicubic-x2", rig=given) as stream:
        assert [frame.baseline for frame in stream] == [given.baseline] == pytest.approx([0.5])


def test_a_blank_pair_is_not_judged():
    found = judge(StereoPair(*np.zeros((2, 64, 64, 3), np.uint8)))
    assert (found.state, found.row_error, found.warning) == ("too little texture", None, None)


def test_a_subject_at_the_screen_shows_that_the_views_converge():
    behind = swapped(making.drawn_pair(0)).stacked()
    behind[:, 50:100, 100:160] = np.random.default_rng(0).integers(100, 140, (50, 60, 1))
    assert judge(StereoPair(*behind)).state == "ok"


def test_so_does_ground_that_comes_nearer_behind_the_screen():
    left = making.drawn_pair(0).left
    ground = np.array([[1, 0.05, -12], [0, 1, 0]])  # a disparity of -12 at the top and -4 at the bottom
    right = cv2.warpAffine(left, ground, left.shape[1::-1], flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    assert judge(StereoPair(left, right)).state == "ok"
    assert judge(StereoPair(left[::-1], right[::-1])).state == "swapped"


def test_real_pairs_are_rectified_and_a_missing_wrong_or_crossed_rig_is_named(cli, shared, tmp_path):
    folder = shared / "data/rigs"

    def stream(source, *rig_files, swap=()):
        result = cli(
            "stream",
            source,
            *(word for name in rig_files for word in ("--rig", folder / name)),
            *swap,
            *BICUBIC,
            "--json",
        )
        assert result.code == 0 and result.json["frames"]
        return result.json["row_error"], "\n".join(
            line for line in result.err.splitlines() if line.startswith("warning")
        )

    def copied(name, *files):
        making.save_pair(
            tmp_path / name,
            StereoPair(*(np.dstack([making.load(folder / name / file)] * 3)[..., :3] for file in files)),
        )
        return tmp_path / name

    euroc = "euroc/cam0/sensor.yaml", "euroc/cam1/sensor.yaml"
    error, warning = stream(folder / "euroc", *euroc)
    assert error < 0.3 and not warning
    error, warning = stream(folder / "euroc")
    assert f"{error:.1f} px apart" in warning and error > 10 and "give --rig" in warning
    assert "eyes are swapped" in stream(folder / "euroc", *euroc, swap=["--swap"])[1]
    error, warning = stream(copied("opencv", "L-raw-1.jpg", "R-raw-1.jpg"), "opencv/CameraParams.yml")
    assert error < 1 and not warning
    assert (
        "does not fit this camera"
        in stream(copied("opencv_wrong", "left01.jpg", "right01.jpg"), "opencv_wrong/cameraParams.yml")[1]
    )


def test_swapped_eyes_are_named_without_a_rig(cli, lr, tmp_path):
    making.save_pair(tmp_path, lr)
    assert "warning" not in cli("stream", tmp_path, *BICUBIC).err
    assert "Take --swap away" in cli("stream", tmp_path, "--swap", *BICUBIC).err


def test_a_bundles_rig_does_not_rectify_a_bag_twice(tmp_path, monkeypatch):
    rig = Rig.of(rigs.write(tmp_path, rigs.texts()["ros"]))
    monkeypatch.setattr(ResolvedModel, "completed", lambda _, asked: asked if asked.has_cameras else rig)
    pair = RIG(rigs.plane_pair(np.array([0, 0, 1.5]), np.array([0, 0, 1])))
    with open_stream(
        bags.write(tmp_path / "a.mcap", bags.Messages().camera([pair], info=False)), model="bicubic-x2"
    ) as s:
        (frame,) = s
    assert np.array_equal(frame.small.views, pair.views) and frame.baseline
