"""Output pipelines, run by real GStreamer."""

import os
import shutil
import signal
import threading
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest

from diffssr import DiffssrError
from diffssr.live import feed, gstreamer
from diffssr.live.feed import Feed
from diffssr.live.sinks import open_sink
from tests.support import making, rigs

pytestmark = pytest.mark.skipif(
    not shutil.which("gst-launch-1.0"), reason="needs `sudo apt install gstreamer1.0-tools gstreamer1.0-plugins-good`"
)
STALLED, BLACK = "identity sleep-time=600000000 ! fakesink", np.zeros((512, 1024, 3), np.uint8)


def fed(pipeline, images, seconds, timeout=60):
    with Feed(pipeline, Fraction(30), timeout) as output:
        for image, time in zip(images, seconds, strict=False):
            output.write(image, 1_700_000_000 * 10**9 + round(time * 1e9))


@pytest.mark.parametrize("block", [feed.BLOCK_BYTES, 1000], ids=["whole", "in blocks"])
def test_pictures_keep_their_pixels_and_their_times(tmp_path, monkeypatch, block):
    monkeypatch.setattr(feed, "BLOCK_BYTES", block)
    images, seconds = [making.noise_pair(35, 24, seed).left for seed in range(5)], [0, 0.01, 0.5, 0.533, 3]
    both = f'tee name=t ! queue ! pngenc ! multifilesink location="{tmp_path}/a  b%d.png" t. ! queue ! videoconvert'
    fed(f"appsrc ! {both} ! jpegenc ! matroskamux ! filesink location={tmp_path}/out.mkv", images, seconds)
    assert all(np.array_equal(making.load(tmp_path / f"a  b{i}.png"), image) for i, image in enumerate(images))
    with av.open(str(tmp_path / "out.mkv")) as video:
        assert [frame.time for frame in video.decode(video=0)] == pytest.approx(seconds, abs=0.001)


def test_raw_pairs_are_not_called_untouched_once_a_pipeline_has_them(cli, drawn):
    result = cli("stream", drawn, "--raw", "--frames", 1, "-o", "jpegenc ! fakesink")
    assert result.code == 0 and result.out.startswith("1 pair handed to the pipeline, with no model")


def test_a_pipeline_does_not_write_over_the_rig(cli, tmp_path):
    making.save_pair(raw := tmp_path / "raw", making.drawn_pair(0, *rigs.SIZE))
    (rig := tmp_path / "rig.yaml").write_text(rigs.kalibr())
    pipeline = f"jpegenc ! filesink location={rig}"
    cli("stream", raw, "--rig", rig, "-m", "bicubic-x2", "-o", pipeline).refused("also an input")
    assert rig.read_text() == rigs.kalibr()


def test_pictures_play_on_evenly_when_their_clock_is_set(tmp_path):
    fed(f"jpegenc ! matroskamux ! filesink location={tmp_path}/out.mkv", [BLACK[:16, :16]] * 5, [9, 9.1, 2, 2.1, 2.1])
    with av.open(str(tmp_path / "out.mkv")) as video:
        assert [frame.time for frame in video.decode()] == pytest.approx([0, 0.1, 0.133, 0.233, 0.267], abs=0.001)


def test_a_picture_over_matroskas_block_limit_arrives(tmp_path):
    fed(f"filesink location={tmp_path}/raw", [np.zeros((2160, 7680, 3), np.uint8)], [0])
    assert (tmp_path / "raw").stat().st_size == 2160 * 7680 * 3


def test_a_pipeline_that_fails_is_an_error_without_its_password(tmp_path):
    cases = {
        "jpegenc ! filesink location=/no/such/folder/password=hunter2": "Could not open file",
        f"jpegenc ! multifilesink location={tmp_path}/none/%d.jpg": "failed .ERROR",
        "identity error-after=3 ! fakesink": "failed .ERROR",
        "kitchensink": "no `kitchensink` element.*begin it with ./",
    }
    for pipeline, cause in cases.items():
        with pytest.raises(DiffssrError, match=cause) as error:
            fed(pipeline, [BLACK[:8, :8]] * 5, range(5))
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(("count", "cause"), [(100, "took no picture for 0.5 s"), (1, "had stalled")])
def test_a_stalled_pipeline_times_out(count, cause):
    with pytest.raises(DiffssrError, match=cause):
        fed(STALLED, [BLACK] * count, range(count), timeout=0.5)


def test_ctrl_c_does_not_wait_out_the_timeout_of_a_stalled_pipeline(monkeypatch, ctrl_c):
    monkeypatch.setattr(feed, "INTERRUPTED_SECONDS", 0.1)
    with pytest.raises(DiffssrError, match="had stalled"), Feed(STALLED, Fraction(30), 500) as output:
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            for second in range(100):
                output.write(BLACK, second * 10**9)


def test_the_callers_own_broken_pipe_stays_its_own():
    with pytest.raises(BrokenPipeError), Feed("fakesink", Fraction(30), 60) as output:
        output.write(BLACK, 0)
        raise BrokenPipeError


def test_a_grey_picture_goes_as_one_channel(tmp_path):
    image = making.noise_pair(35, 24).left[..., 0]
    fed(f"filesink location={tmp_path}/raw", [image], [0])
    assert np.array_equal(np.fromfile(tmp_path / "raw", np.uint8).reshape(24, 36)[:, :35], image)


@pytest.mark.parametrize(
    "sink",
    [
        "filesink location = in.mp4",
        "filesink  location\n=\tin.mp4 sync=false",
        'filesink location ="in put.mp4"',
        "filesink location= 'in.mp4'",
        "filesink location=i\\n.mp4",
        'filesink location="a=b!\\".mp4"',
        "identity!filesink location=./in.mp4",
        "multifilesink location = in%03d.png",
        "file://{}/in%20put.mp4",
        "bin.( filesink location=in.mp4 )",
    ],
)
def test_whatever_file_gstreamer_opens_is_guarded(tmp_path, monkeypatch, sink):
    monkeypatch.chdir(tmp_path)
    pipeline = f"queue ! {sink.format(tmp_path)}".replace("! bin.( ", "name=q bin.( q. ! ")
    fed(pipeline, [BLACK[:4, :4]], [0])
    (opened,) = tmp_path.iterdir()
    (tmp_path / "in001_other.png").touch()
    assert [file.resolve() for file in gstreamer.files(pipeline)] == [opened]
    with pytest.raises(DiffssrError, match="also an input"):
        open_sink(pipeline, SimpleNamespace(files=[opened]))


@pytest.mark.parametrize("size", [(8, 16), (600, 16)])
def test_a_pipeline_that_asks_for_i420_gets_the_right_colours(tmp_path, size):
    image = np.full((*size, 3), (30, 200, 90), np.uint8)
    caps = "video/x-raw,format=I420"
    for name, start in (("ours", caps), ("gstreamers", f"queue ! {caps}")):
        fed(f"{start} ! filesink location={tmp_path}/{name}", [image], [0])
    ours, gstreamers = (np.fromfile(tmp_path / name, np.uint8).astype(int) for name in ("ours", "gstreamers"))
    assert np.abs(ours - gstreamers).max() <= 2
