"""Real GStreamer, through the base install on the system's OpenCV, which stands in for JetPack's."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from diffssr import DiffssrError, open_stream
from diffssr.live import gstreamer
from tests.support import making

CHECKOUT = Path(__file__).parents[2]
PYTHON = CHECKOUT / ".venv-device/bin/python"
PACKAGES = "python3-opencv python3-venv python3-gi gir1.2-gst-rtsp-server-1.0"
PACKAGES += " gstreamer1.0-{tools,plugins-{base,good,ugly},libav}"
HAS_PARTS = "import cv2, gi; gi.require_version('GstRtspServer', '1.0')"
pytestmark = pytest.mark.skipif(
    not PYTHON.exists() or subprocess.run([PYTHON, "-c", HAS_PARTS], capture_output=True).returncode,
    reason=f"needs `sudo apt install {PACKAGES}`, then `make test` again",
)


def camera(pattern="red", options="is-live=true", caps="width=128,height=48"):
    return f"videotestsrc pattern={pattern} {options} ! video/x-raw,{caps},framerate=30/1"


@contextmanager
def running(*command):
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def streaming(*arguments):
    return running(PYTHON, "-m", "diffssr", "stream", *arguments, "--model", "bicubic-x2", "--json")


def stream(*arguments):
    with streaming(*arguments) as process:
        out, err = process.communicate(timeout=60)
    return process.returncode, json.loads(out), err


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def colour(path):
    return np.rint(making.load(path).mean((0, 1)) / 255).tolist()


def test_two_live_pipelines_keep_their_eyes_and_colours(tmp_path):
    code, summary, _ = stream(camera("red"), camera("blue"), "--frames", 10, "-o", tmp_path / "out")
    assert (code, summary["frames"]) == (0, 10) and summary["skew_ms_max"] <= 17.1
    assert [colour(next(tmp_path.glob(f"out/{eye}/*.png"))) for eye in ("left", "right")] == [[1, 0, 0], [0, 0, 1]]


def test_a_finite_grey_pipeline_drops_nothing(tmp_path):
    source = camera("ball", "num-buffers=40", "format=GRAY8,width=64,height=96") + " ! appsink"
    code, summary, _ = stream(source, "--top-bottom", "-o", tmp_path / "out.mp4")
    frames, _ = making.read_video(tmp_path / "out.mp4")
    assert (code, summary["dropped"], len(frames), frames[0].shape) == (0, 0, 40, (192, 128, 3))


def test_udp_reaches_a_receiver_on_loopback():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        sink = f"jpegenc ! udpsink host=127.0.0.1 port={receiver.getsockname()[1]} sync=false"
        assert stream(camera(), "--frames", 5, "-o", sink)[0] == 0
        picture = making.load(io.BytesIO(receiver.recv(65536)))
    assert picture.shape == (96, 256, 3) and np.rint(picture.mean((0, 1)) / 255).tolist() == [1, 0, 0]


def test_a_source_that_does_not_open_is_an_error_without_its_password():
    cases = {
        "Cannot open filesrc": ["filesrc location=/no/such/folder/password=hunter2 ! decodebin"],
        "no `nosuchsrc` element": ["nosuchsrc user-pw=hunter2 ! queue"],
    }
    for cause, arguments in cases.items():
        code, result, err = stream(*arguments)
        assert code == 2 and cause in result["error"] and "hunter2" not in err + str(result)


def test_a_pipeline_that_reads_a_file_keeps_its_rate_and_the_file(tmp_path):
    path = making.write_video(tmp_path / "in put.mkv", making.counting_images(5), rate=10)
    source = f'filesrc location="{path}" ! decodebin'
    assert stream(source, "-o", tmp_path / "out.mp4")[0] == 0
    assert making.read_video(tmp_path / "out.mp4")[1] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    for output in (path, f'jpegenc ! filesink location="{path}"'):
        assert "also an input" in stream(source, "-o", output)[1]["error"]


def test_planar_pixels_are_not_taken_for_grey():
    code, result, _ = stream(camera(caps="format=NV12,width=64,height=48") + " ! appsink", "--frames", 1)
    assert code == 2 and "before its appsink" in result["error"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_plugin_with_its_own_version_number_is_found(tmp_path, monkeypatch):
    """NVIDIA's camera plugin calls itself 1.0.0, whatever GStreamer's version."""
    source = CHECKOUT / "tests/support/old_plugin.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libgstold.so"], check=True)
    monkeypatch.setenv("GST_PLUGIN_PATH", str(tmp_path))
    monkeypatch.setenv("GST_PLUGIN_SYSTEM_PATH", "")
    monkeypatch.setenv("GST_REGISTRY", str(tmp_path / "registry"))
    with pytest.raises(DiffssrError, match="no `nosuchsink`"):
        gstreamer.check_elements("oldsrc ! nosuchsink")


def test_a_pipeline_that_hangs_times_out():
    code, result, _ = stream(camera() + " ! identity sleep-time=20000000", "--timeout", 1)
    assert code == 2 and "--timeout" in result["error"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_recording_stays_playable(tmp_path, how):
    path = tmp_path / "out.mp4"
    with streaming(camera("snow"), "-o", path) as process:
        wait_until(lambda: path.exists() and path.stat().st_size > 300_000)
        process.send_signal(how)
        out, err = process.communicate(timeout=30)
    assert making.playable_frames(path) >= 5 and "in software" in err
    if how != signal.SIGKILL:
        assert process.returncode == 0 and making.playable_frames(path) >= json.loads(out)["frames"] - 1


def test_rtsp_reconnects_and_keeps_its_password(caplog):
    server = (PYTHON, CHECKOUT / "tests/support/rtsp_server.py")
    with running(*server, 0) as first:
        port = int(first.stdout.readline())
        url = f"rtsp://me:hunter2@127.0.0.1:{port}/stereo"
        with open_stream(url, model="bicubic-x2") as live:
            frames = iter(live)
            assert np.rint(next(frames).pair.right.mean((0, 1)) / 255).tolist() == [1, 0, 0]
            first.kill()
            wait_until(lambda: live.summary().reconnects)
            with running(*server, port):
                before = next(frames).sequence
                assert [next(frames).sequence for _ in range(5)][-1] >= before + 5
    with pytest.raises(DiffssrError, match="Connection refused") as error:
        open_stream(url, model="bicubic-x2")
    assert "Reconnecting" in caplog.text and "hunter2" not in caplog.text + str(error.value)


def test_the_device_install_keeps_the_systems_opencv_and_a_numpy_that_suits_it():
    program = (
        "import cv2, numpy; print(cv2.__file__, numpy.__version__.partition('.')[0], cv2.add(numpy.ones(5), 1).sum())"
    )
    ours, systems = (subprocess.check_output([python, "-c", program]) for python in (PYTHON, "/usr/bin/python3"))
    assert ours == systems and ours.startswith(b"/usr/")
