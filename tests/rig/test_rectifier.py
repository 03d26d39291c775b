import array
import pickle
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from diffssr import DiffssrError, Rectifier, load_runner, open_stream, read_pair
from diffssr.data.footage import Footage
from diffssr.rig.rig import Rig
from tests.support import making, rigs

POINT = np.array([0.35, -0.2, 1.1])


def of_matrices(**options):
    return Rectifier.from_matrices(rigs.K[0], [rigs.D[0]], rigs.K[1].tolist(), rigs.D[1], rigs.R, rigs.T, **options)


def of_messages(spelling=str.lower, rectified=False, **changes):
    def message(eye):
        fields = rigs.camera_info(eye, **changes)
        matrices = {spelling(name): np.array(fields.pop(name)) for name in "krp"}
        return SimpleNamespace(**matrices, **{spelling("d"): array.array("d", fields.pop("d"))}, **fields)

    return Rectifier.from_camera_info(message(0), message(1), rectified=rectified)


def located(pair, q, rotation):
    """The blob's place in the left camera's own frame."""
    y, x = np.indices(pair.left.shape[:2])
    (left, row), (right, _) = ([np.average(at, weights=view[..., 0]) for at in (x, y)] for view in pair.stacked())
    point = q @ (left, row, left - right, 1)
    return rotation.T @ point[:3] / point[3]


@pytest.mark.parametrize(
    "rig", [of_matrices(), of_messages(), of_messages(str.upper)], ids=["matrices", "ros 2", "ros 1"]
)
@pytest.mark.parametrize(
    ("roi", "resize", "size"),
    [(None, None, (672, 376)), ("300, 40, 240, 160", None, (240, 160)), ((300, 40, 240, 160), "120x100", (120, 100))],
)
def test_the_geometry_is_of_the_pair_that_it_gives(rig, roi, resize, size):
    rectify = pickle.loads(pickle.dumps(Rectifier(rig, roi=roi, resize=resize)))
    pair = rectify(rigs.spot_pair(POINT))
    assert pair.size == rectify.rig.plan(rigs.SIZE).size == rectify.rig.plan(rigs.SIZE).geometry.size == size
    assert located(pair, rectify.Q(size), rectify.rotations[0]) == pytest.approx(POINT, abs=0.003)
    assert rectify.baseline == pytest.approx(np.linalg.norm(rigs.T)) and np.allclose(rectify.rotations[1], rigs.R2)
    assert np.array_equal(rectify.projections(size), rectify.projections(str(pair.size)))


def test_without_a_rig_it_only_frames():
    pair, plain = making.noise_pair(32, 24), Rectifier()
    assert plain(pair) is pair and not plain.rig.has_cameras
    framed = Rectifier(plain, roi="4,2,16,8")
    assert np.array_equal(framed(pair).right, pair.right[2:10, 4:20]) and plain.rig.roi is None
    assert Rectifier(framed, resize="8x4")(pair).left == pytest.approx(
        pair.left[2:10, 4:20].reshape(4, 2, 8, 2, 3).mean((1, 3)), abs=0.5
    )
    assert [framed.rig.plan(pair.size).geometry, framed.projections("8x4"), framed.baseline, framed.rotations] == [
        None
    ] * 4


def test_views_that_are_already_rectified_pass_through_and_keep_their_rotation():
    pair, rectify = of_messages()(rigs.spot_pair(POINT)), of_messages(rectified=True)
    assert rectify(pair) is pair and not rectify.rig.plan(pair.size).geometry.warps
    assert located(pair, rectify.Q(pair.size), rectify.rotations[0]) == pytest.approx(POINT, abs=0.003)


def test_a_binned_camera_is_scaled():
    rectify = of_messages(binning_x=2, binning_y=2)
    pair = rectify(Rectifier(resize="336x188")(rigs.spot_pair(POINT)))
    assert located(pair, rectify.Q(pair.size), rectify.rotations[0]) == pytest.approx(POINT, abs=0.005)


def test_a_camera_that_reads_out_a_part_of_its_sensor_is_cropped_and_then_binned():
    roi = SimpleNamespace(x_offset=200, y_offset=40, width=400, height=240)
    rectify = of_messages(binning_x=2, binning_y=2, roi=roi)
    pair = rectify(Rectifier(roi="200,40,400,240", resize="200x120")(rigs.spot_pair(POINT)))
    assert located(pair, rectify.Q(pair.size), rectify.rotations[0]) == pytest.approx(POINT, abs=0.005)


def test_a_rectifier_knows_the_pairs_that_its_runner_was_given():
    rectify = of_matrices()
    assert rectify.baseline is None
    with load_runner("bicubic-x2", rig=rectify) as runner:
        sharp = runner(rigs.spot_pair(POINT))
        assert np.array_equal(runner.rectifier.projections(sharp.size), rectify.projections(sharp.size))
    assert located(sharp, rectify.Q(sharp.size), rectify.rotations[0]) == pytest.approx(POINT, abs=0.003)


def test_a_plan_is_untouched_by_later_plans_and_by_its_callers():
    rig = of_messages().rig
    plan = rig.plan(rigs.SIZE)
    plan.rotations[0][:] = plan.projections(plan.size)[1][:] = 0
    assert rig.framed("4,2,16,8").plan(rigs.SIZE).size == (16, 8) and rig.roi is None
    assert np.allclose(plan.projections(plan.size)[1], rigs.P2) and np.allclose(plan.rotations[0], rigs.R1)


def test_a_baseline_that_is_given_changes_only_the_copy():
    rig = of_matrices().rig
    other = Rig.of(rig, baseline_mm=50)
    assert Rig.of(rig) is rig and other.plan(rigs.SIZE).geometry.baseline == pytest.approx(0.05)
    assert rig.plan(rigs.SIZE).geometry.baseline == pytest.approx(0.12, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        *(
            (lambda roi=roi: Rectifier(roi=roi), "not a region")
            for roi in ("1,2,3", "0,0,0,9", (-1, 0, 9, 9), "9" * 99)
        ),
        (lambda: Rectifier(roi="600,0,100,100"), "outside the 672x376 views"),
        (lambda: Rectifier(resize="100000x100000"), "the limit is 16384"),
        *((lambda mm=mm: Rig.of(of_matrices(), baseline_mm=mm), "--baseline") for mm in (0, np.inf, np.nan)),
        (lambda: Rectifier(baseline_mm=60), "goes with --rig"),
        (lambda: of_matrices(size="640x376"), "calibrated at 640x376"),
        (lambda: Rectifier.from_matrices(*[np.eye(2)] * 6), "should be"),
        (lambda: of_messages(k=[0] * 9, r=[0] * 9, p=[0] * 12, d=[]), "never calibrated"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(DiffssrError, match=cause):
        Rig.of(make()).plan(rigs.SIZE)


def test_the_written_camera_info_describes_the_output(cli, tmp_path):
    making.save_pair(tmp_path / "in", rigs.spot_pair(POINT))
    (rig,) = rigs.write(tmp_path, [rigs.zed("")])
    out = tmp_path / "out"
    assert cli("stream", tmp_path / "in", "--rig", rig, "--resize", "480x300", "-o", out, "-m", "bicubic-x2").code == 0
    pair, again = read_pair(out / "left/000000.png", out / "right/000000.png"), Rectifier(sorted(out.glob("*t.yaml")))
    assert pair.size == (960, 600) and again(pair) is pair
    rotation = np.reshape(yaml.safe_load((out / "rotations.yaml").read_text())["left"]["data"], (3, 3))
    assert located(pair, again.Q(pair.size), rotation) == pytest.approx(POINT, abs=0.003)


def test_the_depth_script_finds_a_known_plane(tmp_path, monkeypatch):
    point, normal = np.array([0, 0, 1.5]), np.array([0.2, -0.1, 1]) / np.linalg.norm([0.2, -0.1, 1])
    making.save_pair(tmp_path / "in", rigs.plane_pair(point, normal))
    (rig,) = rigs.write(tmp_path, [rigs.kalibr()])
    arguments = (tmp_path / "in", tmp_path / "out", "--rig", rig, "--model", "bicubic-x2", "--nearest", 1)
    monkeypatch.setattr(sys, "argv", ["depth.py", *map(str, arguments)])
    runpy.run_path(str(Path(__file__).parents[2] / "scripts/depth.py"))
    header, _, body = (tmp_path / "out/000000.ply").read_bytes().partition(b"end_header\n")
    cloud, depth = np.frombuffer(body, "(3,)<f4,(3,)u1")["f0"], np.load(tmp_path / "out/000000.npy")
    assert f"element vertex {len(cloud)}\n".encode() in header and len(cloud) > 0.85 * depth.size
    assert np.array_equal(depth[np.isfinite(depth)], cloud[:, 2])
    off = (cloud @ rigs.R1 - point) @ normal
    # The matcher's one-sided pass lags on a slope by 0.13 px, which is 3.6 mm here.
    assert abs(np.median(off)) < 0.005 and np.percentile(np.abs(off), 95) < 0.015


def test_footage_is_rectified_as_a_stream_is(tmp_path):
    making.save_pair(tmp_path / "in", making.drawn_pair(0, *rigs.SIZE))
    (rig,) = rigs.write(tmp_path, [rigs.kalibr()])
    ((_, pair),) = Footage(tmp_path / "in", rig)
    with open_stream(tmp_path / "in", rig=rig, model="bicubic-x2") as stream:
        assert np.array_equal(next(iter(stream)).small.right, pair.right)
