"""Every command that takes footage, on bags."""

import json
import os
import shutil
import subprocess
from itertools import chain, islice, repeat

import av
import cv2
import numpy as np
import pytest
from mcap.reader import make_reader

from diffssr import DiffssrError, Rectifier, StereoPair, load_runner, open_stream, run_stream
from diffssr.live.ros_bags import bag_sink
from diffssr.ros.bags import StereoBag
from tests.support import bags, rigs
from tests.support.bags import LATENCY, LEFT, RIGHT, START, STEP, Messages

BICUBIC = ("-m", "bicubic-x2")
OUT = {f"/diffssr/{eye}/{name}" for eye in ("left", "right") for name in ("image_rect", "camera_info")}
OTHER = ("/rear/left/image_raw", "/rear/right/image_raw")
ROS = Messages()
CONSUMER = """
import json, sys
from image_geometry import StereoCameraModel
from sensor_msgs.msg import CameraInfo
eyes = json.loads(sys.argv[1])
model = StereoCameraModel()
model.fromCameraInfo(*(CameraInfo(**fields) for fields, _, _ in eyes))
left, right = (dot for _, _, dot in eyes)
print(json.dumps(model.projectPixelTo3d(left, left[0] - right[0])))
"""


@pytest.fixture(scope="module")
def pairs(lr):
    return [lr.crop(100 + 5 * i, 60, 64, 48) for i in range(4)]


def with_imu(path, pairs):
    ros = Messages(1 if path.suffix == ".bag" else 2)
    imu = [("/imu", ros.imu(START + i * STEP // 2)) for i in range(-1, 2 * len(pairs) + 1)]
    other = [("/tf_static", ros.make("tf2_msgs/msg/TFMessage", transforms=[]), START)] if ros.ros == 2 else []
    other += [("/spare/camera_info", ros.info((8, 8), START))]
    made = chain(other, imu, ros.camera(pairs, skew=1001))
    return bags.write(path, made, latched=["/tf_static", "/spare/camera_info"])


@pytest.mark.parametrize(("command", "name"), [("stream", "a.mcap"), ("upscale", "a.db3"), ("stream", "a.bag")])
def test_an_mcap_gets_the_nodes_topics_and_the_rest(cli, tmp_path, pairs, command, name):
    bag, output = with_imu(tmp_path / name, pairs), tmp_path / "out.mcap"
    assert cli(command, bag, *BICUBIC, "-o", output).code == 0
    found = bags.read(output)
    assert set(found) - {"/tf_static"} == {*OUT, "/imu", "/spare/camera_info"}
    for topic in OUT:
        times = [(bags.stamp(message), time) for message, time in found[topic]]
        assert times == [(START + i * STEP, START + i * STEP + 1001 + LATENCY) for i in range(4)]
    with load_runner("bicubic-x2") as runner:
        for pair, (right, _) in zip(pairs, found["/diffssr/right/image_rect"], strict=True):
            assert np.array_equal(bags.pixels(right), runner(pair).right) and right.header.frame_id == "left"
    assert found["/diffssr/right/camera_info"][0][0].p[:4] == pytest.approx([200, 0, 63.5, -20])
    assert [(bags.stamp(m), m.linear_acceleration.z) for m, _ in found["/imu"]] == [
        (START + i * STEP // 2, 9.81) for i in range(-1, 9)
    ]
    assert found["/spare/camera_info"][0][0].k[0] == 100
    with output.open("rb") as file:
        written = list(make_reader(file).iter_messages(log_time_order=False))
    assert [m.log_time for *_, m in written] == sorted(m.log_time for *_, m in written)
    latched = {c.topic for _, c, _ in written if "durability: 1" in c.metadata["offered_qos_profiles"]}
    assert latched == {"/tf_static", "/spare/camera_info"} & set(found)


def test_kept_topics_end_with_the_last_frame_asked_for(cli, tmp_path, pairs):
    bag, output = with_imu(tmp_path / "a.mcap", pairs), tmp_path / "out.mcap"
    cli("stream", bag, *BICUBIC, "-o", output, "--keep-topics", "--frames", 3)
    assert len(bags.read(output)["/imu"]) == 6
    cli("stream", bag, *BICUBIC, "-o", output, "--no-keep-topics")
    assert set(bags.read(output)) == OUT


def test_an_output_is_a_bag_with_a_rig_that_rectifies_no_more(cli, tmp_path, pairs):
    bag = bags.write(tmp_path / "a", ROS.camera(pairs, distortion=-0.2), storage="mcap")
    cli("upscale", bag, *BICUBIC, "-o", tmp_path / "out.mcap")
    rig = StereoBag(tmp_path / "out.mcap").rig.plan((128, 96)).geometry
    assert not rig.warps and rig.baseline == pytest.approx(0.1)


def test_a_mono_camera_with_no_rig_stays_mono_and_uncalibrated(cli, tmp_path, pairs):
    made = [(t, ROS.image(v[..., 0], START, "mono8")) for t, v in zip((LEFT, RIGHT), pairs[0].stacked(), strict=True)]
    cli("stream", bags.write(tmp_path / "a.mcap", made), *BICUBIC, "-o", tmp_path / "out.mcap")
    found = bags.read(tmp_path / "out.mcap")
    assert found["/diffssr/left/image_rect"][0][0].encoding == "mono8"
    assert not found["/diffssr/left/camera_info"][0][0].k.any()


@pytest.mark.parametrize("command", ["stream", "upscale"])
def test_swap_exchanges_the_topics_and_keeps_the_rig(cli, tmp_path, pairs, command):
    bag = bags.write(tmp_path / "a.mcap", ROS.camera(pairs))
    result = cli(command, bag, *BICUBIC, "-o", tmp_path / "b.mcap", "--topics", RIGHT, LEFT, "--swap")
    cli(command, bag, *BICUBIC, "-o", tmp_path / "c.mcap")
    assert "--swap" not in result.err and (tmp_path / "b.mcap").read_bytes() == (tmp_path / "c.mcap").read_bytes()


def test_a_cameras_bag_survives_a_failure_and_replaces_none(tmp_path, pairs):
    def camera():
        yield pairs[0]
        while not (tmp_path / "run-1.mcap").exists():
            yield pairs[0]
        raise DiffssrError("The camera is gone.")

    (tmp_path / "run.mcap").write_text("earlier")
    with pytest.raises(DiffssrError, match="gone"), open_stream(camera(), model="bicubic-x2", live=True) as stream:
        run_stream(stream, tmp_path / "run.mcap")
    assert (tmp_path / "run.mcap").read_text() == "earlier" and set(bags.read(tmp_path / "run-1.mcap")) == OUT


@pytest.mark.parametrize("side", [8, 600])  # the writer holds small pictures back until it is closed
def test_a_full_disk_is_named(tmp_path, side):
    (tmp_path / "run.mcap").symlink_to("/dev/full")
    camera = [StereoPair(*np.zeros((2, side, side, 3), np.uint8))]
    with pytest.raises(DiffssrError, match="Cannot write"), open_stream(camera, raw=True, live=True) as stream:
        run_stream(stream, tmp_path / "run.mcap")


def test_a_cut_off_bag_streams_with_a_warning(cli, tmp_path, pairs):
    bag = bags.write(tmp_path / "a.bag", Messages(1).camera(pairs))
    os.truncate(bag, bag.stat().st_size * 3 // 4)
    result = cli("stream", bag, *BICUBIC, "--json")
    assert result.json["frames"] in (2, 3) and result.err.count("was cut off") == 1


def test_mistakes_are_refused_and_write_nothing(cli, tmp_path, pairs):
    bag = bags.write(tmp_path / "a", ROS.camera(pairs), storage="mcap")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for arguments, words in [
        (("-o", bag / "a.mcap"), "also an input"),
        (("-o", tmp_path / "b.bag"), "Write an .mcap"),
        (("-o", tmp_path / "b.mp4", "--keep-topics"), "--keep-topics"),
        (("--keep-topics",), "--keep-topics"),
        (("--flip", 2), "--flip"),
        (("--top-bottom",), "--top-bottom"),
        (("--exposure", 5), "--exposure"),
    ]:
        cli("stream", bag, *BICUBIC, *arguments).refused(words)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.fixture(scope="module")
def two_cameras(tmp_path_factory, drawn):
    """The front one shows drawn scenes, and the rear one nothing."""
    from diffssr.data.footage import Footage

    scenes = [pair for _, pair in Footage(drawn)]
    blank = [StereoPair(*np.zeros((2, 8, 8, 3), np.uint8))]
    made = chain(ROS.camera(scenes * 3, distortion=-0.01), ROS.camera(blank, OTHER))
    return bags.write(tmp_path_factory.mktemp("bags") / "run", made, storage="db3")


@pytest.mark.parametrize("command", ["stream", "upscale", "rig", "calibrate", "train"])
def test_each_command_lists_the_choices(cli, tmp_path, two_cameras, request, command):
    arguments = {
        "stream": lambda: (two_cameras, *BICUBIC),
        "upscale": lambda: (two_cameras, *BICUBIC, "-o", tmp_path / "out.mp4"),
        "rig": lambda: (two_cameras, "--square", 30, "-o", tmp_path / "rig.yml"),
        "calibrate": lambda: (request.getfixturevalue("graph"), "--data", two_cameras, "-o", tmp_path / "int8.onnx"),
        "train": lambda: ("rt-x2", "--data", two_cameras, "-o", tmp_path / "run"),
    }[command]()
    cli(command, *arguments).refused(f"--topics {LEFT} {RIGHT}", f"--topics {OTHER[0]} {OTHER[1]}")


def test_a_rig_is_calibrated_from_a_bags_raw_pictures(cli, tmp_path):
    made = ROS.camera(map(rigs.board_pair, range(12)), distortion=-0.3)  # its own CameraInfo is wrong
    bag = bags.write(tmp_path / "a.mcap", made)
    assert cli("rig", bag, "--board", "9x6", "--square", 40, "-o", tmp_path / "rig.yml").code == 0
    assert Rectifier(tmp_path / "rig.yml").rig.plan(rigs.SIZE).geometry.baseline == pytest.approx(0.12, abs=0.001)


def test_int8_is_calibrated_on_the_chosen_topics(cli, tmp_path, two_cameras, graph):
    result = cli("calibrate", graph, "--data", two_cameras, "--topics", LEFT, RIGHT, "-o", tmp_path / "int8.onnx")
    assert result.code == 0 and (tmp_path / "int8.onnx").exists(), result


def test_a_model_is_trained_on_the_chosen_topics(cli, tmp_path, two_cameras):
    recipe = ("--steps", 1, "--batch", 1, "--patch", "32x16")
    result = cli("train", "rt-x2", "--data", two_cameras, "--topics", LEFT, RIGHT, *recipe, "-o", tmp_path / "run")
    assert result.code == 0 and list((tmp_path / "run").glob("*.safetensors")), result


def test_a_live_recording_holds_each_pair_before_it_is_closed(tmp_path, pairs):
    stream = open_stream(repeat(pairs[0]), raw=True, live=True)
    with stream, bag_sink(tmp_path / "run.mcap", stream.source, raw=True) as write:
        for frame in islice(stream, 3):
            write(frame)
        shutil.copy(tmp_path / "run.mcap", tmp_path / "killed.mcap")
    assert len(list(StereoBag(tmp_path / "killed.mcap").frames())) == 3


def test_debians_image_geometry_finds_a_point_at_its_depth(cli, tmp_path):
    """A dot at a known place goes through two distorting lenses, our pipeline, and a real consumer."""
    if subprocess.run(["/usr/bin/python3", "-c", "import image_geometry"], capture_output=True).returncode:
        pytest.skip("needs `sudo apt install python3-image-geometry`")
    point, size, views = np.array([0.2, -0.1, 1.0]), (160, 120), []
    for offset in (0, 0.1):
        seen = (point[:2] - [offset, 0]) / point[2]
        x, y = 100 * seen * (1 - 0.2 * seen @ seen) + [79.5, 59.5]
        columns, rows = np.meshgrid(*map(np.arange, size))
        views.append(np.rint(250 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)).astype(np.uint8))
    bag = bags.write(tmp_path / "a.mcap", ROS.camera([StereoPair(*views)], distortion=-0.2))
    cli("stream", bag, *BICUBIC, "--roi", "40,20,100,80", "-o", tmp_path / "out.mcap")
    found, eyes = bags.read(tmp_path / "out.mcap"), []
    for eye in ("left", "right"):
        info, image = (found[f"/diffssr/{eye}/{name}"][0][0] for name in ("camera_info", "image_rect"))
        dot = cv2.moments(bags.pixels(image)[..., 1].copy())
        fields = {name.upper(): getattr(info, name).tolist() for name in "dkrp"}
        fields |= {"width": info.width, "height": info.height}
        eyes.append([fields, info.header.frame_id, [dot["m10"] / dot["m00"], dot["m01"] / dot["m00"]]])
    consumer = subprocess.run(["/usr/bin/python3", "-I", "-c", CONSUMER, json.dumps(eyes)], capture_output=True)
    assert consumer.returncode == 0, consumer.stderr
    assert json.loads(consumer.stdout) == pytest.approx(point, abs=0.005) and eyes[0][1] == eyes[1][1] == "left"


def test_a_raw_recording_is_processed_later_as_if_it_were_live(cli, tmp_path, pairs):
    bag = bags.write(tmp_path / "a.mcap", ROS.camera(pairs, distortion=-0.2, skew=1001))
    assert cli("stream", bag, "--raw", "-o", tmp_path / "raw.mcap").code == 0
    found = bags.read(tmp_path / "raw.mcap")
    assert set(found) == {name.replace("image_rect", "image_raw") for name in OUT}
    right = found["/diffssr/right/image_raw"][0][0]
    assert (bags.stamp(right), right.header.frame_id) == (START + 1001, "right")
    for name in ("a", "raw"):
        cli("stream", tmp_path / f"{name}.mcap", *BICUBIC, "-o", tmp_path / f"{name}-sharp.mcap")
    assert (tmp_path / "raw-sharp.mcap").read_bytes() == (tmp_path / "a-sharp.mcap").read_bytes()


def test_a_camera_info_that_changes_is_followed(cli, tmp_path, pairs):
    lenses = [{"distortion": -0.2}] * 2 + [{"distortion": -0.1, "focal": 120.0}] * 2
    made = [list(ROS.camera([pairs[0]], first=i, **lens)) for i, lens in enumerate(lenses)]
    found = []
    for name, part in {"whole": made, "end": made[2:]}.items():
        bag = bags.write(tmp_path / f"{name}.mcap", chain(*part))
        cli("stream", bag, *BICUBIC, "--roi", "8,8,32,24", "-o", tmp_path / "out.mcap")
        found.append(bags.read(tmp_path / "out.mcap"))
    assert [info.p[0] for info, _ in found[0]["/diffssr/left/camera_info"]] == [200, 200, 240, 240]
    whole, end = (topics["/diffssr/left/image_rect"][-1][0].data for topics in found)
    assert np.array_equal(whole, end)


@pytest.mark.parametrize("seconds", [-5, 10**8])
def test_a_video_plays_on_evenly_when_the_clock_is_set(cli, tmp_path, pairs, seconds):
    stamps = [START + i * STEP + (i > 3) * seconds * 10**9 for i in range(8)]
    made = [(t, ROS.image(pairs[0].left, ns), 1 + i * STEP) for i, ns in enumerate(stamps) for t in (LEFT, RIGHT)]
    assert cli("upscale", bags.write(tmp_path / "a.mcap", made), *BICUBIC, "-o", tmp_path / "out.mp4").code == 0
    with av.open(tmp_path / "out.mp4") as video:
        assert [frame.time for frame in video.decode()] == pytest.approx([i / 20 for i in range(8)], abs=0.002)
