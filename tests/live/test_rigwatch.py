import numpy as np
import pytest

from diffssr import StereoPair, open_stream, run_stream
from diffssr.data.eyes import Arrangement
from diffssr.data.layout import Layout
from diffssr.live import rigwatch
from tests.support import making
from tests.support.live import Copying, until

GOOD = making.drawn_pair(0)
KNOCKED, DARK = StereoPair(GOOD.left, np.roll(GOOD.right, 5, 0)), StereoPair(0 * GOOD.left, 0 * GOOD.right)


@pytest.fixture
def watch(monkeypatch, caplog):
    caplog.set_level("INFO", "diffssr")
    for name in ("INTERVAL", "LONGEST", "SOON"):
        monkeypatch.setattr(rigwatch, name, 0.02)
    watch = rigwatch.RigWatch((), Arrangement(Layout(), Layout(), halves=False))
    yield watch
    watch.finish()


def shown(watch, *pairs):
    """The verdict once these have been checked: a pair is only taken when the check before it is over."""
    for pair in (*pairs, pairs[-1]):
        watch.newest = pair
        until(lambda: watch.newest is None)
    return watch.verdict.state


def test_a_dark_start_a_knock_and_a_repair_are_each_noticed_and_told_once(watch, caplog):
    watch.start(DARK)
    assert (watch.verdict.state, watch.row_error) == ("too little texture", None)
    assert shown(watch, GOOD) == "ok" and watch.row_error < 0.2
    assert shown(watch, KNOCKED, KNOCKED, KNOCKED) == "rows apart" and watch.row_error == pytest.approx(5, abs=0.2)
    assert shown(watch, GOOD, GOOD) == "ok"
    knock, repair = caplog.messages
    assert "5.0 px apart" in knock and "--rig" in knock and "rectified again" in repair


def test_one_odd_pair_raises_no_alarm(watch, caplog):
    watch.start(GOOD)
    assert shown(watch, KNOCKED, GOOD) == "ok" and not caplog.messages


def test_a_short_recording_that_starts_dark_is_still_checked(caplog):
    with open_stream([DARK, DARK, KNOCKED], model=Copying()) as stream:
        assert run_stream(stream).row_error == pytest.approx(5, abs=0.2) and "px apart" in caplog.text
