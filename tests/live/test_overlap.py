"""A GPU gets the next pair while the current one comes back."""

import queue
import threading
import time

import pytest

from diffssr import open_stream
from tests.support import making
from tests.support.live import PATIENCE, Copying, Handed

PAIR = making.noise_pair(8, 8)


class Deferring(Copying):
    """A pair that was started comes back when the test sets its event."""

    def __init__(self):
        super().__init__()
        self.started = queue.Queue()

    def start(self, pair):
        self.started.put(done := threading.Event())
        return lambda: done.wait(PATIENCE) and pair

    def next_start(self, seconds=PATIENCE):
        return self.started.get(timeout=seconds)


def test_one_pair_is_under_way_beyond_the_current_one_and_no_more():
    with open_stream([PAIR] * 3, model=(gpu := Deferring())) as stream:
        first, second = gpu.next_start(), gpu.next_start()
        with pytest.raises(queue.Empty):
            gpu.next_start(0.3)
        first.set()
        gpu.next_start().set()
        second.set()
        assert [frame.sequence for frame in stream] == [0, 1, 2]


def test_a_result_does_not_wait_for_a_newer_pair():
    (pairs := Handed()).put(PAIR)
    with open_stream(pairs, model=(gpu := Deferring()), live=True) as stream:
        gpu.next_start().set()
        assert next(iter(stream)).sequence == 0
        pairs.put(None)


def test_a_result_does_not_wait_while_a_cpu_works_on_the_next_pair():
    delivered = threading.Event()

    class Blocking(Copying):
        def __call__(self, pair):
            assert self.left == 2 or delivered.wait(PATIENCE)
            return super().__call__(pair)

    with open_stream([PAIR] * 2, model=Blocking(fail_after=2)) as stream:
        assert [delivered.set() or frame.sequence for frame in stream] == [0, 1]


def test_a_cameras_pair_does_not_queue_behind_all_of_a_slow_models_work():
    (pairs := Handed()).put(PAIR)
    with open_stream(pairs, model=(gpu := Deferring()), live=True) as stream:
        first = gpu.next_start()
        time.sleep(1)
        first.set()
        next(iter(stream))
        began = time.monotonic()
        pairs.put(PAIR)
        second = gpu.next_start()
        pairs.put(PAIR)
        gpu.next_start().set()
        assert time.monotonic() - began > 0.5
        second.set()
        pairs.put(None)
