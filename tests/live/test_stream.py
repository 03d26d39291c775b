"""The loop and its status."""

import threading
import time
import tracemalloc

import pytest

from diffssr import open_stream, run_stream
from diffssr.live import sinks, sources
from diffssr.live import stream as streaming
from diffssr.rig.plan import Plan
from tests.support import making
from tests.support.live import PATIENCE, Copying, Handed, until

PAIR = making.noise_pair(8, 8)


def test_the_small_pair_costs_nothing_until_it_is_read(monkeypatch):
    calls = []
    monkeypatch.setattr(Plan, "apply", lambda _, raw: calls.append(raw) or PAIR)
    with open_stream([PAIR], raw=True) as stream:
        (frame,) = stream
    assert not calls
    assert frame.small is PAIR and frame.small is PAIR and len(calls) == 1


def test_the_status_follows_a_camera_from_start_to_end(monkeypatch):
    monkeypatch.setattr(sources, "STALL_SECONDS", 0.3)
    (pairs := Handed()).put(PAIR)
    states = []
    with open_stream(pairs, model=Copying(), live=True, on_start=lambda s: states.append(s.status().state)) as stream:
        frames = iter(stream)
        next(frames)
        until(lambda: stream.status().state == "lost")
        assert stream.status().fps == 0 and "No pair has come" in stream.status().detail
        monkeypatch.setattr(sources, "STALL_SECONDS", 60)
        pairs.put(PAIR)
        next(frames)
        status = stream.status()
        assert (status.state, status.frames, status.input_size, status.backend) == ("live", 2, (8, 8), "test")
        assert list(status.stage_ms) == ["capture", "model", "output"]
        pairs.put(None)
        assert not list(frames)
    assert [*states, stream.status().state] == ["starting", "ended"]


def test_an_error_in_the_loops_body_fails_the_stream_without_its_password():
    with pytest.raises(ValueError, match="hunter2"), open_stream([PAIR], raw=True) as stream:
        list(stream)
        raise ValueError("rtsp://me:hunter2@camera/")
    assert (stream.status().state, stream.status().detail) == ("failed", "ValueError: rtsp://***@camera/")


def test_memory_is_flat_over_20000_frames():
    pair, used = making.noise_pair(8, 8), []
    with open_stream((pair for _ in range(20_000)), model=Copying()) as stream:
        for frame in stream:
            if frame.sequence == 2000:
                tracemalloc.start()
            elif frame.sequence in (4000, 19_990):
                used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[1] - used[0] < 50_000


def test_the_latency_includes_the_loops_body_and_a_sink_in_the_background(monkeypatch, tmp_path):
    monkeypatch.setattr(sinks, "quick_png", lambda *_: time.sleep(0.1) or b"")
    with open_stream([PAIR], live=True, raw=True) as stream:
        assert run_stream(stream, tmp_path / "out", frames=1).latency_ms_p50 >= 200
    with open_stream([PAIR], live=True, raw=True) as stream:
        for _ in stream:
            time.sleep(0.2)
    assert stream.summary().latency_ms_p50 >= 200


def test_a_stall_is_blamed_on_the_stage_that_holds_a_pair_and_a_slow_camera_on_none(monkeypatch):
    class Waiting(Copying):
        def __call__(self, pair):
            free.wait(PATIENCE)
            return pair

    monkeypatch.setattr(streaming, "STALL_SECONDS", 0.1)
    monkeypatch.setattr(sources, "STALL_SECONDS", 60)
    free = threading.Event()
    (pairs := Handed()).put(PAIR)
    with open_stream(pairs, model=Waiting(), live=True) as stream:
        until(lambda: stream.status().stalled_by == "model")
        free.set()
        _, finished = next(stream.deliveries())
        until(lambda: "The output has held" in stream.status().detail)
        finished()
        until(lambda: stream.status().age_s > 0.5)
        assert (stream.status().state, stream.status().stalled_by, stream.status().detail) == ("live", None, "")
