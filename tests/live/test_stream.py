"""The live loop, on cameras that the tests play."""

import json
import threading
import time
import tracemalloc
from itertools import count, islice

import cv2
import numpy as np
import pytest

from diffssr import Capture, DiffssrError, Runner, StereoPair, open_stream, run_stream
from diffssr.core.errors import redacted
from diffssr.core.pair import Size
from diffssr.live import cameras, gstreamer, sources
from tests.support import making


class Slow(Runner):
    scale, size, backend, closed = 1, None, "test", False

    def __init__(self, seconds=0, fail_after=10**6):
        self.seconds, self.left = seconds, fail_after

    def __call__(self, pair):
        time.sleep(self.seconds)
        self.left -= 1
        assert self.left >= 0, "the model broke"
        return StereoPair(pair.left.copy(), pair.right.copy())

    def close(self):
        self.closed = True


@pytest.fixture
def usb(monkeypatch):
    """In place of V4L2. A picture is blue, and its green level is the tick of a 30 Hz clock that all cameras share."""

    class Device:
        opened, absent, lives, hang = [], set(), count(10**6), threading.Event()

        def __init__(self, path, backend):
            self.path, self.settings, self.released, self.left = path, {}, False, next(Device.lives)
            self.opened.append(self)

        def isOpened(self):
            return self.path not in self.absent

        def set(self, key, value):
            self.settings[key] = value
            return True

        def get(self, key):
            return {cv2.CAP_PROP_FPS: 30, cv2.CAP_PROP_POS_MSEC: getattr(self, "tick", 0) / 30 * 1000}[key]

        def grab(self):
            self.tick, self.left = int(time.monotonic() * 30) + 1, self.left - 1
            time.sleep(max(self.tick / 30 - time.monotonic(), 0) + 0.6 * self.hang.is_set())
            return self.left >= 0 and not self.hang.is_set()

        def retrieve(self):
            return True, np.full((16, 32, 3), (255, self.tick % 250, 0), np.uint8)

        def release(self):
            self.released = True

    monkeypatch.setattr(cv2, "VideoCapture", Device)
    monkeypatch.setattr(sources, "FIRST_WAIT", 0.01)
    yield Device
    assert all(device.released for device in Device.opened)


def test_a_slow_model_gets_the_newest_pair_and_the_eyes_stay_together(usb):
    with open_stream("usb:0", "usb:1", model=Slow(0.2)) as stream:
        frames = list(islice(stream, 8))
        summary = stream.summary()
    assert all(np.array_equal(frame.pair.left, frame.pair.right) for frame in frames)
    assert frames[0].pair.left[0, 0, [0, 2]].tolist() == [0, 255]
    assert summary.latency_ms_p50 < 500 and min(np.diff([frame.sequence for frame in frames])) > 2
    assert summary.dropped >= frames[-1].sequence - frames[0].sequence - 7


def test_a_dropped_camera_is_reconnected(usb, caplog):
    usb.lives = iter([3, 0, 0, 10**6])
    with open_stream("usb", model=Slow()) as stream:
        assert len(list(islice(stream, 6))) == 6 and stream.summary().reconnects == 3
    assert [record.args[2] for record in caplog.records if "Reconnecting" in record.message] == [0.01, 0.02, 0.04]


def test_a_hung_camera_times_out(usb):
    with (
        pytest.raises(DiffssrError, match=r"no pair for 1\.5 s"),
        open_stream("usb", model=Slow(), capture=Capture(timeout=1.5)) as stream,
    ):
        for _ in stream:
            usb.hang.set()


def test_every_way_out_releases_both_cameras(usb):
    model = Slow(fail_after=2)
    with pytest.raises(AssertionError, match="the model broke"):
        list(open_stream("usb:0", "usb:1", model=model))
    with pytest.raises(KeyboardInterrupt), open_stream("usb:0", "usb:1", model=Slow()):
        raise KeyboardInterrupt
    usb.absent = {"/dev/video1"}
    with pytest.raises(DiffssrError, match="Cannot open /dev/video1"):
        open_stream("usb:0", "usb:1", model=Slow())
    assert model.closed and len(usb.opened) == 6


def test_capture_settings_reach_the_camera_and_another_mode_is_noticed(usb, cli):
    arguments = ("stream", "usb:2", "--model", "bicubic-x2", "--frames", 1, "--capture-size")
    result = cli(*arguments, "16x16", "--fps", 60, "--exposure", 8)
    assert result.code == 0 and "30 frames a second, not the 60" in result.err
    settings = usb.opened[0].settings
    assert (usb.opened[0].path, settings[cv2.CAP_PROP_FRAME_WIDTH], settings[cv2.CAP_PROP_EXPOSURE]) == (
        "/dev/video2",
        32,
        80,
    )
    cli(*arguments, "672x376").refused("32x16", "1344x376")


def test_a_camera_of_another_size_is_given_the_choices(usb, cli, graph):
    arguments = ("stream", "usb", "--model", graph, "--frames", 1)
    cli(*arguments).refused("16x16", "--resize 96x64", "--tile", "deploy --size 16x16")
    assert cli(*arguments, "--tile").code == cli(*arguments, "--resize", "96x64").code == 0


def test_a_camera_gets_cam_x2_and_a_recording_rt_x2(usb, drawn, monkeypatch):
    asked = []
    monkeypatch.setattr("diffssr.live.run.load_runner", lambda model, **_: asked.append(model) or Slow())
    for source in ("usb", drawn):
        open_stream(source).close()
    assert asked == ["cam-x2", "rt-x2"]


def test_raw_records_untouched_pairs_with_their_times(cli, tmp_path):
    names = ("cam0/data/14037152732{}0000000.png", "cam1/data/14037152732{}1000000.png")
    folder = making.write_pairs(tmp_path / "in", 3, names, width=64, height=8)
    assert cli("stream", folder, "--raw", "-o", tmp_path / "out", "--json").json["skew_ms_max"] == pytest.approx(
        1, abs=0.01
    )
    assert np.array_equal(making.load(tmp_path / "out/right/000002.png"), making.drawn_pair(2, 64, 8).right)
    assert (tmp_path / "out/timestamps.csv").read_text().splitlines()[::3] == [
        "sequence,left_time,right_time",
        "2,1403715273.220000,1403715273.221000",
    ]
    cli("stream", folder, "--raw", "-o", tmp_path / "out").refused("not empty")
    cli("stream", folder, "--raw", "-o", folder / "out").refused("mix with the inputs")


def test_a_cameras_video_never_replaces_an_earlier_one(usb, cli, tmp_path):
    for frames in (3, 2, 1):
        result = cli("stream", "usb", "--model", "bicubic-x2", "--frames", frames, "-o", tmp_path / "run.mp4")
    assert [making.playable_frames(tmp_path / f"run{end}.mp4") for end in ("", "-1", "-2")] == [3, 2, 1]
    assert "run-2.mp4" in result.err


def test_camera_info_that_is_left_from_another_run_is_named(cli, tmp_path):
    source = making.write_video(tmp_path / "in.mp4", making.counting_images(1))
    (tmp_path / "run.camera_info").mkdir()
    (tmp_path / "run.camera_info/left.yaml").touch()
    assert "from an earlier run" in cli("stream", source, "--raw", "-o", tmp_path / "run.mp4").err


def test_own_frames_all_arrive_and_grey_stays_grey(lr, tmp_path):
    pairs = [lr.crop(i, 100, 32, 16).greyed() for i in range(4)]
    with open_stream(pairs, model="rt-x2", backend="pytorch") as stream:
        frames = list(stream)
    assert [frame.sequence for frame in frames] == [0, 1, 2, 3]
    assert all(frame.pair.is_grey() and frame.pair.size == (64, 32) for frame in frames)
    run_stream(open_stream(pairs, raw=True), tmp_path / "out")
    assert making.load(tmp_path / "out/left/000003.png").shape == (16, 32)


def test_memory_is_flat_over_20000_frames():
    pair, used = making.noise_pair(8, 8), []
    with open_stream((pair for _ in range(20_000)), model=Slow()) as stream:
        for frame in stream:
            if frame.sequence == 2000:
                tracemalloc.start()
            elif frame.sequence in (4000, 19_990):
                used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 50_000


def test_a_recording_stays_playable_when_the_disk_fills(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def camera():
        for seed in range(2000):
            time.sleep(0.005)
            yield making.noise_pair(64, 64, seed)

    with open_stream(camera(), live=True, model=Slow()) as stream:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
        try:
            with pytest.raises(DiffssrError, match="Cannot write"):
                run_stream(stream, tmp_path / "out.mp4")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert making.playable_frames(tmp_path / "out.mp4") > 20


@pytest.mark.skipif(gstreamer.available(), reason="this is what a user of pip's OpenCV is told")
def test_csi_without_gstreamer_says_why_and_how_to_mend_it(cli):
    cli("stream", "csi").refused("no GStreamer", "pip uninstall opencv-python", "--system-site-packages")


def test_the_csi_pipeline_fixes_one_exposure():
    pipeline = gstreamer.csi(1, Capture(fps=60, sensor_mode=4, flip=2, exposure_ms=8, gain=2), Size(1280, 720))
    expected = ("sensor-id=1 sensor-mode=4", 'exposuretimerange="8000000 8000000"', 'gainrange="2 2"', "flip-method=2")
    assert all(
        part in pipeline for part in (*expected, "(memory:NVMM),width=1280,height=720,format=NV12,framerate=60/1")
    )


def test_flips_are_nvvidconvs():
    image = np.array([[1, 2], [3, 4]])
    assert ["".join(map(str, cameras.flipped(image, i).ravel())) for i in range(8)] == [
        "1234",
        "2413",
        "4321",
        "3142",
        "2143",
        "4231",
        "3412",
        "1324",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://me:hunter2@127.0.0.1/a",
        "rtsp://me:hun@ter/2 #hunter2@127.0.0.1/a",
        "http://127.0.0.1/a?user=me&password=hunter2&b=1",
        'rtspsrc location=rtsp://127.0.0.1/a user-pw="a hunter2" ! fakesink',
    ],
)
def test_passwords_are_redacted(text, cli):
    assert "hunter2" not in redacted(text) and "127.0.0.1/a" in redacted(text)
    assert "hunter2" not in json.dumps(vars(cli("stream", "a", "b", text, "--json")))
