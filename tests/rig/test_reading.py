"""Rig files, from their bytes to the geometry that they give."""

import gzip
import pickle
import re

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from diffssr import DiffssrError, Rectifier
from diffssr.core.pair import Size
from tests.support import damage, rigs

TEXTS = rigs.texts()
POINT = np.array([0.35, -0.2, 1.1])
LENSES = {"K1": rigs.K[0], "D1": np.r_[rigs.D[0], 0], "K2": rigs.K[1], "D2": np.r_[rigs.D[1], 0], "R": rigs.R}


@pytest.fixture
def read(tmp_path):
    def call(*contents, size=rigs.SIZE, choice="", **options):
        *first, last = rigs.write(tmp_path, contents)
        rectifier = Rectifier([*first, f"{last}{choice}"], **options)
        rectifier.rig.plan(size)
        return rectifier

    return call


def ros(left_tx=0.0, right_tx=rigs.P2[0, 3], **changes):
    infos = [rigs.camera_info(eye, **changes) for eye in (0, 1)]
    infos[0]["p"][3], infos[1]["p"][3] = float(left_tx), float(right_tx)
    return map(yaml.safe_dump, infos)


def warnings(caplog):
    return " ".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")


@pytest.mark.parametrize("name", TEXTS)
def test_every_format_gives_the_right_depth_however_it_was_saved(read, name):
    rectify = read(*TEXTS[name])
    output = rectify(rigs.spot_pair(POINT, "fisheye" in name))
    assert rigs.distance(output, rectify.projections(output.size)) == pytest.approx(np.linalg.norm(POINT), rel=0.003)
    if "npz" not in name:
        windows = read(
            *("\ufeff\r\n" + text.replace(": ", ":\xa0").replace("\n", " \r\n") + "\r\n" for text in TEXTS[name])
        )
        assert np.array_equal(windows.Q("64x48"), rectify.Q("64x48"))


@pytest.mark.parametrize("name", TEXTS)
def test_another_size_is_caught(read, name):
    with pytest.raises(DiffssrError, match="1280x720"):
        read(*TEXTS[name], size=Size(1280, 720))


@pytest.mark.parametrize(
    "stated",
    [
        *("width: 672\nheight: 400", "resolution: 672 X 400", "image: {w: 672, h: 400}", "cols: 672\nrows: 400"),
        *("calibration_size: [672, 400]", "shape: [400, 672, 3]", "res_x: 672\nres_y: 400", "left_cols: 672\nh: 400"),
        *("width_px: 672\nheight_px: 400", "im_w: 672\nim_h: 400", "pixels_x: 672\npixels_y: 400"),
    ],
)
def test_a_stated_size_counts_under_any_name(read, stated):
    with pytest.raises(DiffssrError, match="calibrated at 672x400"):
        read(TEXTS["opencv"][0] + stated)

    assert read(TEXTS["opencv"][0] + stated.replace("400", "376")).baseline


@pytest.mark.parametrize("other", ["rows: 6\ncols: 9", "sensor_size: [3280, 2464]", "output_size: [640, 360]"])
def test_the_size_of_something_else_is_passed_over(read, other):
    assert read(TEXTS["opencv"][0] + other).baseline


def test_vins_may_have_equal_lenses_and_names_their_files(read, tmp_path):
    lens, _, poses = TEXTS["vins"]
    assert read(lens, lens, poses).baseline == pytest.approx(0.12, rel=1e-3)
    (tmp_path / "a lens.yaml").write_text(lens)
    alone = read(poses + 'cam0_calib: "a lens.yaml"\ncam1_calib: "a lens.yaml"')
    assert alone.baseline == pytest.approx(0.12, rel=1e-3)


def test_dsecs_poses_may_stand_only_under_extrinsics(read):
    document = yaml.safe_load(rigs.dsec())
    for camera in document["intrinsics"].values():
        camera.pop("T_cn_cnm1", None)
    assert np.array_equal(read(yaml.safe_dump(document)).Q(rigs.SIZE), read(rigs.dsec()).Q(rigs.SIZE))


def test_dsecs_rectified_cameras_can_be_named(read):
    rectify, pair = read(*TEXTS["dsec"], choice=":camRect1,camRect2"), rigs.spot_pair(POINT)
    assert rectify(pair) is pair and np.allclose(rectify.projections(rigs.SIZE), (rigs.P1, rigs.P2))
    assert np.allclose(rectify.rotations, (rigs.R1, rigs.R2))


@pytest.mark.parametrize("offset", [-189, -378])
def test_kittis_layout_takes_any_numbers_and_a_half_size_file_keeps_its_baseline(read, offset):
    text = "".join(
        f"S_rect_{name}: 672 376\nT_{name}: {-0.54 * i} 0 0\n"
        f"P_rect_{name}: 350 0 336 {offset * i} 0 350 188 0 0 0 1 0\n"
        for i, name in enumerate((101, 103))
    )
    assert read(text).baseline == pytest.approx(0.54)


@pytest.mark.parametrize(
    ("name", "bad", "old", "new"),
    [
        ("ros", 0, "348.0", "0"),
        ("ros", 1, "672", "640"),
        ("ros", 1, "plumb_bob", "omni"),
        ("euroc", 0, "350.0", "x"),
        ("euroc", 1, "pinhole", "[pinhole"),
        ("opencv split", 1, "data: [ ", "data: [ 1"),
        ("euroc", 0, None, "hello"),
        ("opencv split", 1, None, "name: mine"),
    ],
)
def test_of_two_files_the_bad_one_is_named(read, name, bad, old, new):
    contents = list(TEXTS[name])
    contents[bad] = contents[bad].replace(old, new) if old else new
    with pytest.raises(DiffssrError, match=f"rig{bad}.txt") as raised:
        read(*contents)
    assert f"rig{1 - bad}.txt" not in str(raised.value)


KITTI = "".join(f"P{i}: 350 0 336 {tx} 0 350 188 0 0 0 1 0\n" for i, tx in enumerate((0, -189, 21, -154)))
MIDDLEBURY = "cam0=[350 0 330; 0 350 188 ; 0 0 1]\ncam1=[350 0 350; 0 350 188; 0 0 1]\ndoffs=20\nbaseline=90\n"
SLAM = "".join(f"Camera1.{name}\n" for name in ("fx: 350", "fy: 350", "cx: 336", "cy: 188"))


@pytest.mark.parametrize(
    ("text", "choice", "depth"),
    [
        (KITTI + "Tr: 1 0 0 0 0 1 0 0 0 0 1 0", "", 350 * 0.5 / 10),
        (KITTI, ":00,01", 350 * 0.54 / 10),
        (MIDDLEBURY, "", 350 * 0.09 / (10 + 20)),
        (SLAM + "Stereo.b: 0.1", "", 350 * 0.1 / 10),
        (SLAM.replace("Camera1", "Camera") + "Camera.bf: 42", "", 42 / 10),
    ],
)
def test_a_rig_of_rectified_views_gives_depth_and_leaves_the_pixels(read, text, choice, depth):
    rectify, pair = read(text, choice=choice), rigs.spot_pair(POINT)
    point = rectify.Q(rigs.SIZE) @ (300, 200, 10, 1)
    assert rectify(pair) is pair and point[2] / point[3] == pytest.approx(depth)


def test_of_several_cameras_the_two_in_use_are_named(read, caplog):
    def chain(*topics):
        shifts = np.eye(4) - np.eye(4, k=3) * np.reshape([0, 0.015, 0.05], (3, 1, 1))
        cameras = [
            rigs.pinhole(0, distortion_coeffs=[0] * 4, rostopic=topic, T_cn_cnm1=shift.tolist())
            for topic, shift in zip(topics, shifts, strict=True)
        ]
        return yaml.safe_dump({f"cam{i}": camera for i, camera in enumerate(cameras)})

    assert read(chain("/colour", "/left", "/right")).baseline == pytest.approx(0.05)
    assert read(chain(*"abc"), choice=":cam0,cam2").baseline == pytest.approx(0.065) and not warnings(caplog)
    assert read(chain(*"abc")).baseline == pytest.approx(0.015) and "3 cameras (0, 1, 2), and 0 and 1" in caplog.text
    assert read(KITTI) and "2 and 3 are used" in warnings(caplog)
    with pytest.raises(DiffssrError, match="which are 0, 1, 2"):
        read(chain(*"abc"), choice=":1,7")


@pytest.mark.parametrize(
    ("contents", "metres", "level", "words"),
    [
        ([rigs.storage(".yml", **LENSES, T=10 * rigs.T)], 1.2, "INFO", "as metres"),
        ([rigs.storage(".yml", **LENSES, T=10 * rigs.T) + "square_size: 1."], None, "WARNING", "no clear unit"),
        ([rigs.storage(".yml", **LENSES, T=100 * rigs.T)], None, "WARNING", "no clear unit"),
        ([rigs.storage(".yml", **LENSES, T=1000 * rigs.T)], 0.12, "INFO", "as millimetres"),
        (list(ros(0, 1000 * rigs.P2[0, 3])), 0.12, "WARNING", "as millimetres"),
        (list(ros(0, 100 * rigs.P2[0, 3])), 12, "WARNING", "unusually long"),
        (list(ros(0, rigs.P2[0, 3] / 1000)), 0.00012, "WARNING", "unusually short"),
    ],
)
def test_what_is_assumed_of_the_baselines_unit_is_said(read, caplog, contents, metres, level, words):
    caplog.set_level("INFO", "diffssr")
    assert read(*contents, baseline_mm=75).baseline == pytest.approx(0.075) and not caplog.records
    assert read(*contents).baseline == (metres and pytest.approx(metres, rel=1e-3))
    assert [record.levelname for record in caplog.records if words in record.getMessage()] == [level]


def test_a_stated_unit_is_believed(read):
    assert read(rigs.storage(".yml", **LENSES, T=100 * rigs.T) + "unit: cm").baseline == pytest.approx(0.12, rel=1e-3)


@pytest.mark.parametrize(("left", "right", "warned"), [(-1, 0, False), (-0.5, 0.5, False), (0, -1, True)])
def test_ros_offsets_keep_each_camera_with_its_eye(read, caplog, left, right, warned):
    rig = read(*ros(left * rigs.P2[0, 3], right * rigs.P2[0, 3])).rig.plan(rigs.SIZE).geometry
    assert np.allclose(rig.left.lens.matrix, rigs.K[0]) and np.allclose(rig.right.projection, rigs.P2)
    assert ("Tx" in caplog.text) == warned and "--swap" not in caplog.text


def test_a_rig_that_lists_the_right_camera_first_serves_views_left_first(read, caplog):
    inverse = np.linalg.inv(rigs.POSE)
    lenses = {"K1": LENSES["K2"], "D1": LENSES["D2"], "K2": LENSES["K1"], "D2": LENSES["D1"]}
    rectify = read(rigs.storage(".yml", **lenses, R=inverse[:3, :3], T=inverse[:3, 3]))
    assert np.allclose(rectify.projections(rigs.SIZE), (rigs.P1, rigs.P2)) and not warnings(caplog)


@pytest.mark.parametrize("distortion", [[-0.17, -0.09, 0, 0, 0, 0, 0, -0.36], [-0.17, 0.07, 0, 0, -0.13]])
def test_a_polynomial_with_no_inverse_at_the_border_keeps_the_field_of_view(read, distortion):
    lens = np.array([[176.0, 0, 165], [0, 176, 113], [0, 0, 1]])
    text = rigs.storage(".yml", K1=lens, K2=lens, D1=distortion, D2=distortion, R=np.eye(3), T=[-0.06, 0, 0])
    assert read(text, size="320x240").projections("320x240")[0][0, 0] == pytest.approx(176, rel=0.15)


def test_a_files_own_collapsed_rectification_is_replaced(read, caplog):
    infos = [
        rigs.camera_info(i, p=(np.diag([90, 90, 1]) @ p).ravel().tolist()) for i, p in enumerate((rigs.P1, rigs.P2))
    ]
    rectify = read(*map(yaml.safe_dump, infos))
    output = rectify(rigs.spot_pair(POINT))
    assert rigs.distance(output, rectify.projections(output.size)) == pytest.approx(np.linalg.norm(POINT), rel=0.003)
    assert "zooms in" in warnings(caplog)


def test_zed_distortion_sections_replace_the_modes(read):
    extra = "[LEFT_DISTO]\nk1=1\nk2=2\np1=3\np2=4\nk3=5\nk4=6\nk5=7\nk6=8\n".replace("=", "=0.00")
    lens = read(TEXTS["zed"][0] + extra + extra.replace("LEFT", "RIGHT")).rig.plan(rigs.SIZE).geometry.right.lens
    assert lens.distortion * 1000 == pytest.approx(range(1, 9)) and not lens.fisheye
    assert read(re.sub(r"p1=(.*)\np2=", r"k3=\1\nk4=", TEXTS["zed"][0])).rig.plan(rigs.SIZE).geometry.left.lens.fisheye


@pytest.mark.parametrize(("mode", "size"), [("4k", "3840x2160"), ("QHDPLUS", "3200x1800")])
def test_zeds_large_modes_are_known(read, mode, size):
    assert read(TEXTS["zed"][0].replace("VGA", mode), size=size).baseline == pytest.approx(0.12, rel=1e-3)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        *(([rigs.kalibr(camera_model=model)], f"`{model}` is not supported") for model in ("omni", "ds", "eucm")),
        ([rigs.kalibr(distortion_model="thin_prism")], "`thin_prism` is not supported"),
        ([TEXTS["zed"][0].replace("CV_VGA", "CV_HD")], "lacks CV_VGA"),
        ([TEXTS["zed"][0].replace("=120", "=120,5")], "120,5.*decimal point"),
        ([TEXTS["zed"][0].replace("k1=-0.17", "k1=-0,17")], "-0,17.*decimal point"),
        (TEXTS["ros"][:1], "give --rig twice"),
        ([TEXTS["ros"][1]] * 2, "no baseline"),
        (list(ros(0, 0)), "no baseline"),
        (list(ros(0, -1e-310)), "no baseline"),
        ([text.replace("350.0", "0") for text in TEXTS["ros"]], "never calibrated"),
        (TEXTS["opencv split"][:1], "give --rig twice"),
        ([TEXTS["opencv"][0].replace("D2", "bend2")], "no distortion for camera 2"),
        ([TEXTS["opencv"][0] + "M1: [1, 0, 0, 0, 1, 0, 0, 0, 1]"], "two values for one matrix, as K1 and M1"),
        ([rigs.storage(".yml", **LENSES | {"K1": rigs.K[0].T}, T=rigs.T)], "transposed"),
        ([pickle.dumps(LENSES)], "a Python pickle"),
        ([gzip.compress(b"")], "unpack it"),
        ([b"MATLAB 5.0 MAT-file"], "a MATLAB file"),
        (['{"value0": {"intrinsics": []}}'], "a Basalt"),
        (['{"cameraData": []}'], "a DepthAI"),
        ([TEXTS["kalibr"][0].encode("utf-16")], "not UTF-8"),
        (["!!python/object/apply:os.getcwd []"], "not an OpenCV"),
        (["a: [" * 2000], "malformed"),
        (["a0: &0 {b: 1}\n" + "".join(f"a{i + 1}: &{i + 1} {{b: *{i}, c: *{i}}}\n" for i in range(40))], "far more"),
        (["a: 1"], "not an OpenCV"),
        (["# nothing yet"], "not an OpenCV"),
        (["\n"], "it is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_name_their_cause(read, contents, cause):
    with pytest.raises(DiffssrError, match=cause):
        read(*contents)


@settings(max_examples=300)
@given(st.sampled_from([name for name in TEXTS if "tables" not in name]), st.data())
def test_any_edit_gives_a_rig_or_our_error(read, name, data):
    first, *rest = TEXTS[name]
    try:
        rectify = read(data.draw(damage.edited_bytes(first if isinstance(first, bytes) else first.encode())), *rest)
    except DiffssrError as error:
        assert re.search(r"rig\d.txt", str(error))
    else:
        rig = rectify.rig.plan(rigs.SIZE).geometry
        assert rig.baseline > 0 and np.isfinite(rig.right.projection).all()
        assert rig.left.maps(Size(8, 4))[0].shape == (4, 8)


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
    right = Rectifier([shared / "data/rigs" / name for name in files]).rig.plan(size).geometry.right.projection
    assert -1000 * right[0, 3] / right[0, 0] == pytest.approx(millimetres, abs=0.1)
