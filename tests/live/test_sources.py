"""Cameras that lag, drop out, hang and fail."""

import threading
import time
from itertools import islice

import numpy as np
import pytest

from diffssr import Capture, DiffssrError, open_stream, run_stream
from diffssr.live.frame import Shot
from diffssr.live.sources import Source
from tests.support import making
from tests.support.live import Copying, Handed


def test_a_slow_model_gets_the_newest_pair_and_the_eyes_stay_together(usb):
    with open_stream("usb:0", "usb:1", model=Copying(0.2)) as stream:
        frames = list(islice(stream, 8))
        summary = stream.summary()
    assert all(np.array_equal(frame.pair.left, frame.pair.right) for frame in frames)
    assert frames[0].pair.left[0, 0, [0, 2]].tolist() == [0, 255]
    assert summary.latency_ms_p50 < 500 and min(np.diff([frame.sequence for frame in frames])) > 2
    assert summary.dropped >= frames[-1].sequence - frames[0].sequence - 7


def test_two_cameras_at_15_fps_and_25_ms_apart_pair_by_default():
    class Apart(Source):
        def _jobs(self):
            return [self._play]

        def _play(self):
            for i in range(20):
                for eye in (0, 1):
                    self._deliver(eye, Shot(np.zeros((8, 8, 3), np.uint8), i * 10**9 // 15 + eye * 25 * 10**6))

    with open_stream(Apart("two cameras", Capture(), live=False), raw=True) as stream:
        assert [frame.right_ns - frame.left_ns for frame in stream] == [25 * 10**6] * 19  # the first tells the rate


def test_a_dropped_camera_is_reconnected(usb, caplog):
    usb.lives = iter([3, 0, 0, 10**6])
    with open_stream("usb", model=Copying()) as stream:
        assert len(list(islice(stream, 6))) == 6 and stream.summary().reconnects == 3
    assert [record.args[2] for record in caplog.records if "Reconnecting" in record.message] == [0.01, 0.02, 0.04]


def test_a_hung_camera_times_out(usb):
    with (
        pytest.raises(DiffssrError, match=r"no pair for 1\.5 s"),
        open_stream("usb", model=Copying(), capture=Capture(timeout=1.5)) as stream,
    ):
        for _ in stream:
            usb.hang.set()


def test_every_way_out_releases_both_cameras(usb):
    model = Copying(fail_after=2)
    with pytest.raises(AssertionError, match="the model broke"):
        list(open_stream("usb:0", "usb:1", model=model))
    with pytest.raises(KeyboardInterrupt), open_stream("usb:0", "usb:1", model=Copying()):
        raise KeyboardInterrupt
    usb.absent = {"/dev/video1"}
    with pytest.raises(DiffssrError, match="Cannot open /dev/video1"):
        open_stream("usb:0", "usb:1", model=Copying())
    assert model.closed and len(usb.opened) == 6


def test_closing_does_not_wait_for_a_stalled_generator():
    (pairs := Handed()).put(making.noise_pair(8, 8))
    stream = open_stream(pairs, model=Copying(), live=True, capture=Capture(timeout=10**5))
    next(iter(stream))
    (closing := threading.Thread(target=stream.close)).start()
    closing.join(8)
    assert not closing.is_alive()
    pairs.put(None)


@pytest.mark.parametrize("output", ["out.mp4", "out.mcap", "folder"])
@pytest.mark.parametrize("error", [TimeoutError("the SDK's"), BrokenPipeError("the SDK's"), KeyError("the SDK's")])
def test_a_generators_error_stays_its_own(tmp_path, error, output):
    def pairs():
        yield making.noise_pair(16, 16)
        raise error

    for live in (False, True):
        with pytest.raises(type(error)) as caught, open_stream(pairs(), model=Copying(), live=live) as stream:
            run_stream(stream, tmp_path / f"{live}-{output}")
        assert caught.value is error and stream.status().state == "failed" and "the SDK's" in stream.status().detail


def test_stamps_of_another_clock_are_kept_and_do_not_count_as_latency():
    began = time.monotonic()
    with open_stream([(making.noise_pair(8, 8), 5_000_000_001, 5_000_000_003)], model=Copying(), live=True) as stream:
        (frame,) = stream
    assert (frame.left_ns, frame.right_ns) == (5_000_000_001, 5_000_000_003)
    assert 0 <= stream.summary().latency_ms_p50 <= 1e3 * (time.monotonic() - began)
