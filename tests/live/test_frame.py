import pickle
from dataclasses import FrozenInstanceError, replace

import pytest

from diffssr import Frame
from tests.support import making

PAIR, STAMP = making.noise_pair(4, 4), 1_700_000_000_123_456_789


def test_a_frame_is_still_made_from_seconds():
    frame = Frame(PAIR, 3, 1.5, 2.25, None, PAIR)
    assert (frame.left_ns, frame.right_ns, frame.small, frame.Q) == (1_500_000_000, 2_250_000_000, PAIR, None)
    assert Frame(PAIR, 0, 0, 0).small is None
    with pytest.raises(FrozenInstanceError):
        frame.small = None


def test_exact_stamps_and_the_small_pair_survive_replacing_and_pickling():
    frame = Frame(PAIR, 0, STAMP / 10**9, STAMP / 10**9, small=lambda: PAIR, left_ns=STAMP, right_ns=STAMP)
    copy = pickle.loads(pickle.dumps(frame))
    assert (copy.left_ns, copy.small.size) == (STAMP, (4, 4))
    moved = replace(frame, right_time=2.0)
    assert (moved.left_ns, moved.right_ns, moved.small) == (STAMP, 2 * 10**9, PAIR)
