"""The node against real rclpy processes, on loopback and in a domain of each test's own."""

import json
import os
import pickle
import runpy
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from diffssr import Rectifier, StereoPair, load_runner
from diffssr.rig.camera_info import write_camera_info
from tests.support import bags, rigs
from tests.support.bags import START, STEP, Messages

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-ros/bin/python"
PATIENCE = 90  # seconds
EYES = ("left", "right")
ROS = Messages()
DOMAINS = count()
SLOW = """
import time
from diffssr.cli.main import main
from diffssr.runtime.bicubic import BicubicRunner as Runner
quick = Runner.__call__
Runner.__call__ = lambda *given: time.sleep(0.3) or quick(*given)
main()
"""
OVERHEARD = """
from rclpy.publisher import Publisher
from diffssr.cli.main import main
publish = Publisher.publish
Publisher.publish = lambda publisher, message: print(message) or publish(publisher, message)
main()
"""


class Robot:
    def __init__(self, folder):
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
        foreign = ("ROS_", "RMW_", "FASTRTPS_", "FASTDDS_", "AMENT_")  # a developer's own could name other hosts
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
            "ROS_DOMAIN_ID": str(20 + worker % 4 * 20 + next(DOMAINS) % 20),
            "ROS_LOG_DIR": str(folder),
            "PYTHONPATH": str(ROOT),
        }
        self.log, self.node = folder / "node.log", None
        self.got, self.changed = defaultdict(list), threading.Condition()
        command = [PYTHON, ROOT / "tests/support/ros_peer.py"]
        self.peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.env)
        threading.Thread(target=self._hear, daemon=True).start()
        self.order("listen", "/diagnostics", "reliable")

    def _hear(self):
        with suppress(EOFError, ValueError):
            while True:
                topic, message, when = pickle.load(self.peer.stdout)
                with self.changed:
                    self.got[topic].append(message | {"heard": when})
                    self.changed.notify_all()

    def order(self, *order):
        pickle.dump(order, self.peer.stdin)
        self.peer.stdin.flush()

    def film(self, made, qos="reliable", info_qos=None, start=START, step=STEP):
        topics = []
        for topic, message in made:
            kind = message.__msgtype__.rpartition("/")[2]
            fields = {
                name: value for name, value in vars(message).items() if name not in ("header", "roi", "__msgtype__")
            }
            fields = {name: v.tolist() if isinstance(v, np.ndarray) else v for name, v in fields.items()}
            own = info_qos if kind == "CameraInfo" and info_qos else qos
            topics.append((topic, kind, fields, message.header.frame_id, bags.stamp(message) - START, own))
        self.order("film", topics, start, step)

    def start(self, *arguments, under="/diffssr", qos="reliable", program=("-m", "diffssr")):
        self.outputs = [f"{under}/{eye}/{name}" for eye in EYES for name in ("image_rect", "camera_info")]
        for topic in self.outputs:
            self.order("listen", topic, qos)
        with self.log.open("w") as log:
            command = [PYTHON, *program, *map(str, arguments)]
            self.node = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=self.env, text=True)

    def until(self, found):
        with self.changed:
            for _ in range(PATIENCE):
                if result := self.changed.wait_for(found, 1):
                    return result
                assert self.node.poll() is None, self.log.read_text()
        pytest.fail(f"It never came.\n{self.log.read_text()}")

    def frame(self, wanted=lambda *_: True):
        """The four messages of one stamp."""

        def found():
            stamped = [{stamp(message): message for message in self.got[topic]} for topic in self.outputs]
            whole = ([by[ns] for by in stamped] for ns in stamped[0] if all(ns in by for by in stamped))
            return next((messages for messages in whole if wanted(*messages)), None)

        return self.until(found)

    def diagnosis(self, name, wanted):
        def found():
            for entry in (entry for array in self.got["/diagnostics"] for entry in array["status"]):
                about = {pair["key"]: pair["value"] for pair in entry["values"]}
                about = SimpleNamespace(**about, level=ord(entry["level"]), message=entry["message"])
                if entry["name"].endswith(name) and wanted(about):
                    return about
            return None

        return self.until(found)

    def finish(self, how=None):
        if how:
            self.node.send_signal(how)
        out = self.node.communicate(timeout=PATIENCE)[0]
        log = self.log.read_text()
        assert "Traceback" not in log, log
        return self.node.returncode, out, log

    def close(self):
        self.peer.stdin.close()
        if self.node and self.node.poll() is None:
            self.node.terminate()
        for process in filter(None, (self.node, self.peer)):
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


@pytest.fixture
def robot(tmp_path):
    if not PYTHON.exists():
        pytest.skip("run .ci/ros for a real rclpy")
    made = Robot(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="module")
def pair(lr):
    return StereoPair(*lr.crop(100, 60, 160, 120).stacked())


def stamp(message):
    return message["header"]["stamp"]["sec"] * 10**9 + message["header"]["stamp"]["nanosec"]


def pixels(image):
    return np.frombuffer(image["data"], np.uint8).reshape(image["height"], image["width"], -1)


def upscaled(pair, rig=()):
    with load_runner("bicubic-x2", rig=rig) as runner:
        return runner(pair)


def same(left, right, expected):
    return np.array_equal(pixels(left), expected.left) and np.array_equal(pixels(right), expected.right)


DEFAULTS = ("/left/image_raw", "/right/image_raw")
BICUBIC = ("ros", "-m", "bicubic-x2")


def test_raw_topics_come_out_rectified_under_the_left_stamp(robot, pair):
    lens = {"distortion": -0.05}
    infos = [m for m in ROS.camera([pair], DEFAULTS, **lens) if "info" in m[0]]
    images = [
        (DEFAULTS[0], ROS.image(pair.left[..., ::-1], START, "bgr8", "left", padding=3)),
        (
            DEFAULTS[1],
            ROS.image(np.dstack([pair.right[..., ::-1], pair.right[..., :1]]), START + 1001, "bgra8", "right"),
        ),
    ]
    robot.film(images + infos, "best effort", step=4 * STEP)  # slow enough that a busy machine drops none
    robot.start(*BICUBIC, "--json")
    left, left_info, right, right_info = robot.frame()
    assert (stamp(left) - START) % STEP == 0
    rig = Rectifier.from_camera_info(*(info for _, info in infos))
    assert same(left, right, upscaled(pair, rig)) and not same(left, right, upscaled(pair))
    assert [(m["encoding"], m["header"]["frame_id"]) for m in (left, right)] == [("rgb8", "left")] * 2
    assert list(right_info["p"]) == pytest.approx([200, 0, 159.5, -20, 0, 200, 119.5, 0, 0, 0, 1, 0])
    assert (left_info["width"], left_info["p"][3], any(left_info["d"])) == (320, 0, False)
    assert robot.diagnosis("diffssr: stream", lambda d: d.level == 0 and float(d.fps) > 0).output_size == "320x240"
    assert float(robot.diagnosis("diffssr: rig", lambda d: d.state == "ok").baseline_m) == 0.1
    code, out, _ = robot.finish(signal.SIGINT)
    assert code == 0 and json.loads(out)["frames"] > 0


def test_remapped_rectified_mono_topics_and_parameters(robot, pair):
    grey = pair.greyed()
    topics = ("/cam/infra1/image_rect_raw", "/cam/infra2/image_rect_raw")
    made = [m for m in ROS.camera([grey], topics, distortion=-0.4) if "info" in m[0]]
    made += [
        (t, ROS.image(v[..., 0] * np.uint16(257), START, "mono16")) for t, v in zip(topics, grey.stacked(), strict=True)
    ]
    robot.film(made, info_qos="latched")
    remaps = [word for eye, t in zip(EYES, topics, strict=True) for word in ("-r", f"{eye}/image_raw:={t}")]
    parameters = ["-p", "model:=bicubic-x2", "-p", "roi:=[0, 0, 80, 60]", "-p", "max_skew:=5", "-p", "frameid:=x"]
    robot.start(
        "ros", "--ros-args", *remaps, *parameters, "-p", "frame_id:=x", "-r", "__ns:=/robot", "--", "--frame-id", "eye",
        under="/robot/diffssr", qos="best effort",
    )  # fmt: skip
    left, _, right, right_info = robot.frame()
    assert (left["encoding"], right["header"]["frame_id"], right_info["p"][3]) == ("mono8", "eye", pytest.approx(-20))
    assert np.array_equal(pixels(left)[..., 0], upscaled(grey, Rectifier(roi="0,0,80,60")).left[..., 0])
    robot.order("parameters", "/robot/diffssr", ["model", "max_skew", "frame_id"], [("model", "x"), ("max_skew", 1.0)])
    model, skew, frame = robot.until(lambda: robot.got["get"])[0]["values"]
    assert (model["string_value"], skew["double_value"], frame["string_value"]) == ("bicubic-x2", 5, "eye")
    assert not any(result["successful"] for result in robot.until(lambda: robot.got["set"])[0]["results"])
    code, _, log = robot.finish(signal.SIGTERM)
    assert code == 0 and "no parameter frameid. Did you mean frame_id?" in log


def test_one_compressed_side_by_side_topic_with_a_rig_file(robot, pair, tmp_path):
    infos = [ROS.info(pair.size, 0, baseline=b).p.reshape(3, 4) for b in (0, 0.25)]
    write_camera_info(tmp_path, infos, pair.size)
    robot.film([("/stereo/compressed", ROS.compressed(np.hstack(pair.stacked()), START))])
    rig = f"rig:=['{tmp_path}/left.yaml', '{tmp_path}/right.yaml']"
    robot.start(*BICUBIC, "--topics", "/stereo", "/stereo", "--ros-args", "-p", rig)
    left, _, right, right_info = robot.frame()
    assert same(left, right, upscaled(pair)) and right_info["p"][3] == pytest.approx(-50)


def test_a_slow_model_drops_pairs_and_queues_none(robot, pair):
    robot.film(ROS.camera([pair], DEFAULTS), start=None)
    robot.start(*BICUBIC, program=("-c", SLOW))
    report = robot.diagnosis("stream", lambda d: int(d.frames) >= 10)
    assert int(report.dropped) > int(report.frames) and float(report.fps) < 4
    assert report.level == 1 and "pairs were dropped" in report.message
    stamps = [stamp(image) for image in robot.got[robot.outputs[0]]]
    assert np.median(np.diff(stamps)) > 4 * STEP  # a queue would give every one in turn


def test_silence_is_explained_and_a_camera_may_come_late_change_and_go(robot, pair):
    robot.film([*ROS.camera([pair], (DEFAULTS[0], "/other/image"), info=False)])
    robot.start(*BICUBIC, "--json")
    report = robot.diagnosis("stream", lambda d: "No message on /right/image_raw for" in d.message)
    assert report.level == 1 and "image topics are /left/image_raw, /other/image:" in report.message

    robot.film(ROS.camera([pair], DEFAULTS, info=False), "best effort")
    left, info, right, _ = robot.frame()
    assert same(left, right, upscaled(pair)) and not any(info["k"]) and not any(info["p"])
    report = robot.diagnosis("rig", lambda d: d.state == "uncalibrated")
    assert report.level == 1 and "No CameraInfo has come" in report.message

    sensor = [ROS.info((320, 240), START, baseline=0.1 * eye, focal=200.0) for eye in (0, 1)]
    binned = [(f"/{EYES[eye]}/camera_info", replace(sensor[eye], binning_x=2, binning_y=2)) for eye in (0, 1)]
    robot.film([*ROS.camera([pair], DEFAULTS, info=False), *binned], start=START + 10**12)
    robot.frame(lambda left, info, *_: info["p"][0] == 200)

    robot.film(ROS.camera([pair], DEFAULTS, focal=110.0, skew=8 * 10**6), start=START + 2 * 10**12)
    robot.frame(lambda left, info, *_: stamp(info) > START + 2 * 10**12 + 10 * STEP)
    assert robot.diagnosis("stream", lambda d: "stamps differ by 8 ms" in d.message).level == 1
    infos = robot.got[robot.outputs[1]]
    assert {info["p"][0] for info in infos if stamp(info) > START + 2 * 10**12 + 10 * STEP} == {220}

    small = StereoPair(*pair.crop(0, 0, 80, 60).stacked())  # and its clock goes back, as when a bag loops
    robot.film(ROS.camera([small], DEFAULTS), start=START - 10**12)
    left, _, right, _ = robot.frame(lambda left, info, *_: left["width"] == 160 and info["p"][2] == 79.5)
    assert same(left, right, upscaled(small))

    robot.film(ROS.camera([small], DEFAULTS), step=3600 * 10**9)  # advertised, and never sent
    robot.diagnosis("stream", lambda d: "check that the camera sends" in d.message)

    robot.order("stop")
    robot.diagnosis("stream", lambda d: d.level == 2 and "No image topic exists" in d.message)
    code, out, log = robot.finish(signal.SIGINT)
    assert code == 0 and "No message on /right/image_raw" in log and "No CameraInfo has come" in log
    assert json.loads(out)["frames"] >= len(robot.got[robot.outputs[0]])


def test_the_region_and_the_noise_level_are_set_while_it_runs(robot, pair):
    made = list(ROS.camera([pair], DEFAULTS, distortion=-0.05))
    robot.film(made, start=0, step=4 * STEP)
    robot.start("ros", "--roi", "0,0,48,32")
    first, *_ = robot.frame()
    assert abs(stamp(first) - first["heard"]) < 60 * 10**9  # its time of arrival, since it had no stamp
    assert robot.diagnosis("stream", lambda d: "no stamps" in d.message).level == 1
    changes = [
        ("roi", [0, 0, 64, 32]),
        ("roi", "150,0,48,32"),
        ("denoise", -1),
        ("denoise", 9),
        ("roi", [60, 40, 48, 32]),
    ]
    robot.order("parameters", "/diffssr", ["model"], changes)
    results = robot.until(lambda: robot.got["set"])[0]["results"]
    assert [result["successful"] for result in results] == [False, False, False, True, True]
    left, info, right, _ = robot.frame(lambda _, info, *__: info["p"][2] != 159.5)
    model = robot.got["get"][0]["values"][0]["string_value"]
    assert model == robot.diagnosis("stream", lambda d: d.state == "live").model and info["p"][2] == 159.5 - 120
    rig = Rectifier.from_camera_info(*(message for topic, message in made if "info" in topic))
    with load_runner(model, rig=rig, roi="60,40,48,32", denoise=9) as runner:
        assert np.abs(np.int16([pixels(left), pixels(right)]) - runner(pair).stacked()).max() <= 1


def test_a_swapped_mono8_camera_is_an_error_of_the_rig(robot, lr):
    views = lr.greyed().stacked()[::-1, ..., 0]
    made = [(topic, ROS.image(view, START, "mono8", padding=5)) for topic, view in zip(DEFAULTS, views, strict=True)]
    robot.film([(DEFAULTS[0], made[0][1]), (DEFAULTS[1], ROS.image(views[1], START + STEP // 2, "mono8"))])
    robot.start(*BICUBIC, "--rgb", "--max-skew", 2, "--ros-args", "-r", "~/left/image_rect:=/sharp")
    robot.diagnosis("stream", lambda d: "raise --max-skew" in d.message and int(d.unpaired) > 0)
    robot.order("listen", "/sharp", "reliable")
    robot.film(made, start=START + 10**12)
    left = robot.until(lambda: robot.got["/sharp"])[0]
    assert left["encoding"] == "rgb8" and np.array_equal(pixels(left), upscaled(lr.greyed()).right)
    report = robot.diagnosis("rig", lambda d: d.state == "swapped")
    assert report.level == 2 and "--swap" in report.message


def test_csi_cameras_are_published_under_the_system_clock(robot, tmp_path):
    if not (real := shutil.which("gst-launch-1.0")):
        pytest.skip("needs `sudo apt install gstreamer1.0-tools gstreamer1.0-plugins-good`")
    argus = f'exec {sys.executable} -S {ROOT}/tests/support/fake_argus.py {tmp_path} {real} "$@"'
    for name, command in {"gst-launch-1.0": argus, "gst-inspect-1.0": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{command}\n")
        (tmp_path / name).chmod(0o755)
    robot.env["PATH"], began = f"{tmp_path}{os.pathsep}{robot.env['PATH']}", time.time_ns()
    robot.start(*BICUBIC, "--capture-size", "160x120", "--fps", 10, "--max-skew", 50, "--ros-args", "-p", "source:=csi")
    left, _, right, _ = robot.frame()
    assert [np.rint(pixels(image).mean((0, 1)) / 255).tolist() for image in (left, right)] == [[1, 0, 0], [0, 0, 1]]
    assert began < stamp(left) < left["heard"] and left["header"]["frame_id"] == "left_camera_optical_frame"
    assert robot.finish(signal.SIGINT)[0] == 0


def test_a_picture_that_cannot_be_read_is_named_until_the_timeout(robot):
    robot.film([(topic, ROS.image(np.ones((4, 4), np.float32), START, "32FC1")) for topic in DEFAULTS])
    robot.start(*BICUBIC, "--timeout", 5)
    assert "32FC1" in robot.diagnosis("stream", lambda d: d.state == "failed").message
    code, _, log = robot.finish()
    assert code == 2 and "gave no pair for 5 s" in log


@pytest.fixture
def launched(monkeypatch):
    """The command that launch_ros makes of the launch file. The real `launch` has no wheel, so these stand in."""

    def node(*, executable, name, namespace, arguments, parameters, output):
        names = ["-r", f"__node:={name}", *(["-r", f"__ns:=/{namespace}"] if namespace else [])]
        return [*arguments, "--ros-args", *names, *(word for file in parameters for word in ("--params-file", file))]

    def declare(name, *, default_value, description):
        return name, default_value

    actions = SimpleNamespace(DeclareLaunchArgument=declare, OpaqueFunction=lambda *, function: function)
    modules = {"launch": SimpleNamespace(LaunchDescription=list), "launch.actions": actions}
    for name, module in (modules | {"launch_ros.actions": SimpleNamespace(Node=node)}).items():
        monkeypatch.setitem(sys.modules, name, module)

    def command(**given):
        *declared, setup = runpy.run_path(ROOT / "scripts/diffssr.launch.py")["generate_launch_description"]()
        assert set(given) <= set(dict(declared))
        return setup(SimpleNamespace(launch_configurations=dict(declared) | given))[0]

    return command


def test_the_launch_file_publishes_a_source_at_its_own_rate(robot, pair, tmp_path, launched):
    assert launched() == ["ros", "--ros-args", "-r", "__node:=diffssr"]
    assert launched(left="/a", right="/b")[:4] == ["ros", "--topics", "/a", "/b"]
    bag = bags.write(tmp_path / "a.mcap", ROS.camera([pair] * 80))
    (tmp_path / "p.yaml").write_text(
        "/**:\n  ros__parameters:\n    use_sim_time: true\n    tile: false\n    frames: 70\n"
    )
    command = launched(source=str(bag), model="bicubic-x2", namespace="r", params_file=str(tmp_path / "p.yaml"))
    robot.start(*command, under="/r/diffssr")
    left, _, right, right_info = robot.frame()
    assert same(left, right, upscaled(pair)) and right_info["p"][3] == pytest.approx(-20)
    assert (stamp(left) - START) % STEP == 0
    code, out, _ = robot.finish()
    assert code == 0 and out.startswith("70 pairs") and float(out.split(": ")[1].split()[0]) < 21


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--ros-args", "--no-such"], "ROS refused to start"),
        (["--ros-args", "-p", "flip:=sideways"], "--flip"),
        (["--topics", "a b", "c"], "ROS refused the topic 'a b'"),
        (["--exposure", "5"], "--exposure would change nothing for topics"),
        (["--flip", "2"], "--flip goes with a SOURCE"),
        (["--topics", "~/left/image_rect", "~/right/image_rect"], "its own output"),
    ],
)
def test_mistakes_get_one_message(robot, arguments, words):
    robot.start("ros", *arguments)
    code, _, log = robot.finish()
    assert code == 2 and words in log


def test_a_password_in_a_parameter_is_published_nowhere(robot):
    source = "source:=filesrc location=/no/such/password=hunter2 ! decodebin"
    robot.start("ros", "--ros-args", "-p", source, "-p", "other_nodes_token:=hunter2", program=("-c", OVERHEARD))
    code, published, log = robot.finish()
    assert code == 2 and "password=***" in published and "hunter2" not in published + log


def test_a_rig_is_refused_for_rectified_topics(robot, tmp_path):
    (tmp_path / "rig.yaml").write_text(rigs.kalibr())
    robot.start("ros", "--topics", "l/image_rect", "r/image_rect", "--rig", str(tmp_path / "rig.yaml"))
    code, _, log = robot.finish()
    assert code == 2 and "would rectify it twice" in log


def test_without_ros_the_remedy_is_given(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    cli("ros", "--ros-args", "-r", "a:=b").refused("source /opt/ros/humble/setup.bash")
    assert "--ros-args" in cli("ros", "--help").out
