from types import SimpleNamespace

import pytest

from diffssr.live import status
from diffssr.live.status import FrameTimes, Meter


@pytest.fixture
def play(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(status, "time", SimpleNamespace(monotonic=lambda: now.seconds))

    def play(meter, frames, period, model_ms=1):
        for _ in range(frames):
            now.seconds += period
            if meter:
                meter.add(FrameTimes(0, 0, 0, model_ms, 0))
        return now.seconds

    return play


def test_the_rate_and_the_times_are_of_the_last_seconds(play):
    play(meter := Meter(), 500, 1 / 30, model_ms=20)
    play(meter, 20, 1 / 4.7, model_ms=200)
    fps, times = meter.recent(0)
    assert fps == pytest.approx(4.7) and times.model == 200 and meter.fps() > 20
    play(None, 1, 10)
    assert meter.recent(0)[0] < 0.2


def test_an_outage_does_not_lower_the_rate_after_it(play):
    play(meter := Meter(), 20, 1 / 4.7)
    back = play(None, 1, 1.6)
    play(meter, 2, 1 / 4.7)
    assert meter.recent(back)[0] == pytest.approx(4.7)


def test_a_model_that_takes_many_seconds_has_a_rate(play):
    play(meter := Meter(), 3, 8)
    play(None, 1, 7)
    assert meter.recent(0)[0] == pytest.approx(1 / 8)
