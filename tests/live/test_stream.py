"""The loop and its status."""

import tracemalloc

import pytest

from diffssr import Rectifier, open_stream
from diffssr.live import sources
from tests.support import making
from tests.support.live import Copying, Handed, until

PAIR = making.noise_pair(8, 8)


def test_the_small_pair_costs_nothing_until_it_is_read(monkeypatch):
    with open_stream([PAIR], model=Copying(), roi="1,1,4,4") as stream:
        (frame,) = stream
    calls = []
    monkeypatch.setattr(Rectifier, "__call__", lambda _, raw: calls.append(raw) or PAIR)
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
