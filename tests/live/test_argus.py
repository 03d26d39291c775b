"""CSI cameras, through real GStreamer and a stand-in for NVIDIA's element."""

import os
import shutil
import sys
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from diffssr import Capture, open_stream
from diffssr.core.pair import Size
from diffssr.live import sources
from diffssr.live.argus import Sensor, shots
from diffssr.live.frame import clock_ns

REAL = shutil.which("gst-launch-1.0")
SMALL = ("--capture-size", "64x36", "--raw", "--frames", 2)


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    if not REAL:
        pytest.skip("needs `sudo apt install gstreamer1.0-tools gstreamer1.0-plugins-good`")
    stand_in = Path(__file__).parents[1] / "support/fake_argus.py"
    scripts = {"gst-launch-1.0": f'exec {sys.executable} -S {stand_in} {tmp_path} {REAL} "$@"', "gst-inspect-1.0": ""}
    for name, command in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{command}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(sources, "FIRST_WAIT", 0.01)
    yield tmp_path
    assert not any(Path("/proc", call.split()[0]).exists() for call in calls(tmp_path)), "a camera was not released"


def calls(folder):
    return (folder / "calls").read_text().splitlines()


def colour(view):
    return np.rint(view.mean((0, 1)) / 255).tolist()


def test_two_sensors_keep_their_eyes_and_colours_and_print_nothing(jetson, capfd):
    with open_stream("csi", capture=Capture(size="64x36"), raw=True) as stream:
        pair = next(iter(stream)).pair
    assert (pair.size, colour(pair.left), colour(pair.right)) == ((64, 36), [1, 0, 0], [0, 0, 1])
    assert capfd.readouterr().out == "" and len(calls(jetson)) == 2


@pytest.mark.parametrize("end", ["", " ! videoconvert ! video/x-raw, format=(string)BGR ! appsink drop=true"])
def test_a_users_own_argus_pipeline_runs_apart_too(jetson, capfd, end):
    pipeline = "nvarguscamerasrc ! video/x-raw(memory:NVMM), width=66, height=20 ! nvvidconv ! video/x-raw,format=BGRx"
    with open_stream(pipeline + end, raw=True) as stream:
        pair = next(iter(stream)).pair
    assert (pair.size, colour(pair.right), capfd.readouterr().out) == ((33, 20), [1, 0, 0], "")


def test_a_missing_camera_is_named(jetson, cli):
    (jetson / "absent").touch()
    result = cli("stream", "csi:0", *SMALL, "--json")
    result.refused("csi:0: No cameras available.", "ribbon cable")
    assert "--capture-size" not in result.json["error"]


def test_a_camera_that_stops_is_reopened_by_a_new_process(jetson):
    (jetson / "short").touch()
    with open_stream("csi:0", capture=Capture(size="32x36"), raw=True) as stream:
        assert len(list(islice(stream, 6))) == 6 and stream.summary().reconnects == 1
    assert len({call.split()[0] for call in calls(jetson)}) == 2


def test_a_4_to_3_size_takes_a_mode_of_that_shape(jetson, cli):
    result = cli("stream", "csi", "--capture-size", "64x48", *SMALL[2:])
    assert result.code == 0 and "uses mode 3 (1640x1232)" in result.err and "--sensor-mode 4" in result.err
    assert sum("sensor-mode=3" in call for call in calls(jetson)) == 2


@pytest.mark.parametrize("flags", [("--sensor-mode", 4), ("--fps", 60)])
def test_a_squeeze_that_cannot_be_helped_is_named(jetson, cli, flags):
    result = cli("stream", "csi:0", "--capture-size", "32x48", *SMALL[2:], *flags)
    assert result.code == 0 and len(calls(jetson)) == 1
    assert "squeezes mode 4 (1280x720) into 64x48" in result.err and "3 is 1640x1232 at up to 30 fps" in result.err


def test_settings_reach_the_element():
    def pipeline(**settings):
        return Sensor(1, Capture(**settings), Size(1280, 720)).pipeline()

    fixed = pipeline(fps=59.94, sensor_mode=4, flip=2, exposure_ms=8, gain=2)
    assert 'sensor-id=1 sensor-mode=4 exposuretimerange="8000000 8000000" gainrange="2 2"' in fixed
    assert "wbmode=5 ! video/x-raw(memory:NVMM),width=1280,height=720,format=NV12,framerate=60/1" in fixed
    assert "flip-method=2" in fixed
    assert "gainrange" not in pipeline(exposure_ms=8) and "wbmode" not in pipeline()
    assert "wbmode=1 " in pipeline(exposure_ms=8, white_balance="auto") and "wbmode=8 " in pipeline(
        white_balance="shade"
    )


@pytest.mark.skipif(Path("/etc/nv_tegra_release").exists() or not REAL, reason="this is what a PC is told")
def test_a_pc_is_told_what_is_missing(cli, monkeypatch):
    cli("stream", "csi", "--raw").refused("need a Jetson")
    monkeypatch.setenv("PATH", "")
    cli("stream", "csi", "--raw").refused("sudo apt install gstreamer1.0-tools")


def test_pictures_that_are_read_late_keep_the_times_of_their_buffers(jetson):
    pipeline = "nvarguscamerasrc ! video/x-raw,width=8,height=8,framerate=50/1"
    with closing(shots(pipeline, "csi", 60)) as pictures:
        next(islice(pictures, 15, None))
        time.sleep(0.3)  # as behind a busy interpreter
        stamps = [shot.ns for shot in islice(pictures, 5)]
        age = clock_ns() - stamps[-1]
    assert np.diff(stamps).tolist() == [20 * 10**6] * 4 and 10**8 < age < 30 * 10**9
