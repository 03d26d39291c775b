import re

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from diffssr import DiffssrError, Rectifier, StereoPair, load_runner, read_pair
from diffssr.core.pair import Size
from diffssr.data.footage import Footage
from diffssr.rig.reading import read_rig
from tests.support import making, rigs

TEXTS = rigs.texts()
POINT = np.array([0.35, -0.2, 1.1])
BICUBIC = ("--model", "bicubic-x2")


def distance(pair, projections):
    """Of the blob that both views show, once their rows are seen to agree."""
    y, x = np.indices(pair.left.shape[:2])
    (left, row), (right, other_row) = (
        [np.average(at, weights=view[..., 0]) for at in (x, y)] for view in pair.stacked()
    )
    assert abs(row - other_row) < 0.2
    depth = -projections[1][0, 3] / (left - right)
    return np.linalg.norm(np.linalg.solve(projections[0][:, :3], (left, row, 1)) * depth)


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n"], ids=["clean", "windows"]
)
def test_every_format_gives_the_right_depth_from_upscaled_views(tmp_path, name, saved):
    rectify = Rectifier(rigs.write(tmp_path, list(map(saved, TEXTS[name]))))
    output = load_runner("bicubic-x2")(rectify(rigs.spot_pair(POINT, "fisheye" in name)))
    assert distance(output, rectify.projections(output.size)) == pytest.approx(np.linalg.norm(POINT), rel=0.003)


def test_the_written_camera_info_describes_the_output(cli, tmp_path):
    making.save_pair(tmp_path / "in", rigs.spot_pair(POINT))
    (rig,) = rigs.write(tmp_path, TEXTS["zed"])
    assert (
        cli("stream", tmp_path / "in", "--rig", rig, "--resize", "480x300", "-o", tmp_path / "out", *BICUBIC).code == 0
    )
    infos = [yaml.safe_load((tmp_path / f"out/{eye}.yaml").read_text()) for eye in ("left", "right")]
    projections = [np.reshape(info["projection_matrix"]["data"], (3, 4)) for info in infos]
    output = read_pair(*(tmp_path / f"out/{eye}/000000.png" for eye in ("left", "right")))
    assert output.size == (infos[0]["image_width"], infos[0]["image_height"]) == (960, 600)
    assert distance(output, projections) == pytest.approx(np.linalg.norm(POINT), rel=0.003)
    camera = read_rig([rig], rigs.SIZE).left
    expected = projections[0][:, :3] @ camera.rotation @ POINT
    y, x = np.indices((600, 960))
    assert [np.average(at, weights=output.left[..., 0]) for at in (x, y)] == pytest.approx(
        expected[:2] / expected[2], abs=0.1
    )


def test_a_baseline_in_an_unclear_unit_is_not_guessed(tmp_path, caplog):
    files = rigs.write(
        tmp_path,
        [rigs.storage(".yml", M1=rigs.K[0], D1=rigs.D[0], M2=rigs.K[1], D2=rigs.D[1], R=rigs.R, T=100 * rigs.T)],
    )
    unsure, told = Rectifier(files), Rectifier(files, baseline_mm=120)
    assert unsure.projections(unsure(rigs.spot_pair(POINT)).size) is None and "--baseline" in caplog.text
    output = told(rigs.spot_pair(POINT))
    assert distance(output, told.projections(output.size)) == pytest.approx(np.linalg.norm(POINT), rel=0.003)


def test_zed_distortion_sections_replace_the_modes(tmp_path):
    extra = "[LEFT_DISTO]\nk1=1\nk2=2\np1=3\np2=4\nk3=5\nk4=6\nk5=7\nk6=8\n".replace("=", "=0.00")
    rig = read_rig(rigs.write(tmp_path, [TEXTS["zed"][0] + extra + extra.replace("LEFT", "RIGHT")]), rigs.SIZE)
    assert rig.right.lens.distortion * 1000 == pytest.approx(range(1, 9)) and not rig.right.lens.fisheye
    fisheye = re.sub(r"p1=(.*)\np2=", r"k3=\1\nk4=", TEXTS["zed"][0])
    assert read_rig(rigs.write(tmp_path, [fisheye]), rigs.SIZE).left.lens.fisheye


@pytest.mark.parametrize("name", TEXTS)
def test_another_size_is_caught(tmp_path, name):
    with pytest.raises(DiffssrError, match="1280x720"):
        read_rig(rigs.write(tmp_path, TEXTS[name]), Size(1280, 720))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        *(([rigs.kalibr(camera_model=model)], f"`{model}` is not supported") for model in ("omni", "ds", "eucm")),
        ([TEXTS["zed"][0].replace("CV_VGA", "CV_HD")], "lacks 'cv'"),
        ([TEXTS["zed"][0].replace("=120", "=120,5")], "120,5"),
        (TEXTS["ros"][:1], "give --rig twice"),
        ([TEXTS["ros"][1]] * 2, "no baseline"),
        ([text.replace("350.0", "0") for text in TEXTS["ros"]], "never calibrated"),
        (TEXTS["opencv split"][:1], "give --rig twice"),
        (["!!python/object/apply:os.getcwd []"], "malformed"),
        (["a: 1"], "not an OpenCV"),
        (["# nothing yet"], "not an OpenCV"),
        (["\n"], "it is empty"),
    ],
)
def test_unusable_files_name_their_cause(tmp_path, contents, cause):
    with pytest.raises(DiffssrError, match=cause):
        read_rig(rigs.write(tmp_path, contents), rigs.SIZE)


def test_ros_files_of_exchanged_cameras_keep_their_baseline(tmp_path, caplog):
    right, left = map(yaml.safe_load, TEXTS["ros"])
    baseline = right["projection_matrix"]["data"][3]
    left["projection_matrix"]["data"][3], right["projection_matrix"]["data"][3] = -baseline, 0
    rig = read_rig(rigs.write(tmp_path, list(map(yaml.safe_dump, (right, left)))), rigs.SIZE)
    assert (rig.left.projection[0, 3], rig.right.projection[0, 3]) == (0, baseline) and "--swap" in caplog.text


@settings(max_examples=300)
@given(st.sampled_from(list(TEXTS)), st.floats(0, 1), st.integers(0, 40), st.text("0-9e.:[]{}&*<>\n =x", max_size=5))
def test_any_edit_gives_a_rig_or_our_error(tmp_path, name, where, cut, inserted):
    first, *rest = TEXTS[name]
    at = int(where * len(first))
    try:
        rig = read_rig(rigs.write(tmp_path, [first[:at] + inserted + first[at + cut :], *rest]), rigs.SIZE)
    except DiffssrError as error:
        assert "rig0.txt" in str(error)
    else:
        assert np.isfinite(rig.right.projection).all() and rig.left.maps(rig.size)[0].shape[:2] == rig.size[::-1]


@pytest.mark.parametrize(
    ("files", "size", "millimetres"),
    [
        (["ros/left.yaml", "ros/right.yaml"], "1280x960", 54.9),
        (["kalibr/camchain.yaml"], "1280x960", 59.1),
        (["zed/SN1010.conf"], "2208x1242", 120),
        (["kitti/calib_cam_to_cam.txt"], "1392x512", 532.7),
        (["kitti/calib_cam_to_cam.txt"], "1242x375", 532.7),
        (["opencv/CameraParams.yml"], "752x480", 121.6),
    ],
)
def test_real_files_give_their_baseline(shared, files, size, millimetres):
    right = read_rig([shared / "data/rigs" / name for name in files], Size.of(size)).right.projection
    assert -1000 * right[0, 3] / right[0, 0] == pytest.approx(millimetres, abs=0.1)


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
    assert "eyes are swapped" in cli("stream", tmp_path, "--swap", *BICUBIC).err


def test_training_and_calibration_see_the_streams_pixels(cli, tmp_path):
    making.save_pair(tmp_path / "in", making.drawn_pair(0, *rigs.SIZE))
    (rig,) = rigs.write(tmp_path, TEXTS["kalibr"])
    ((_, pair),) = Footage(tmp_path / "in", rig)
    cli("stream", tmp_path / "in", "--rig", rig, "-o", tmp_path / "out", *BICUBIC)
    assert np.array_equal(load_runner("bicubic-x2")(pair).right, making.load(tmp_path / "out/right/000000.png"))


def test_a_checkerboard_gives_the_known_rig(cli, tmp_path):
    for seed in range(14):
        making.save_pair(tmp_path / "boards" / str(seed), rigs.board_pair(seed))
    arguments = ("rig", tmp_path / "boards", "--square", 40, "-o", tmp_path / "rig.yml")
    result = cli(*arguments, "--board", "9x6", "--json").json
    assert result["baseline_mm"] == pytest.approx(120, abs=0.5) and result["reprojection_error"] < 0.3
    rectify, point = Rectifier(tmp_path / "rig.yml"), np.array([0.1, -0.05, 0.9])
    output = rectify(rigs.spot_pair(point))
    assert distance(output, rectify.projections(output.size)) == pytest.approx(np.linalg.norm(point), rel=0.01)
    cli("rig", tmp_path / "boards/0", "--square", 40, "-o", tmp_path / "none.yml", "--board", "10x7").refused(
        "inner corners"
    )
