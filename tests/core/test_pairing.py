from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diffssr.core.pairing import Pairer

MS = 10**6


def arriving(pairer, left, right):
    pairs = []
    for at, eye in sorted([(t, 0) for t in left] + [(t, 1) for t in right]):
        pairer.add(eye, None, at)
        pairs += pairer.pairs()
    return pairs


def recorded(pairer, left, right):
    return list(pairer.merge(*(iter([(None, t) for t in eye]) for eye in (left, right))))


@given(
    st.integers(0, 33 * MS),
    st.floats(-0.003, 0.003),
    st.sampled_from([5 * MS, 17 * MS]),
    st.sets(st.integers(0, 599), max_size=30),
)
def test_drifting_clocks_pair_within_the_skew_and_the_rest_is_counted(offset, drift, most, lost):
    period = 10**9 // 30
    left = [i * period for i in range(600)]
    right = [offset + round(i * period * (1 + drift)) for i in range(600) if i not in lost]
    possible = sum(abs(t - min(round(t / period), 599) * period) <= most for t in right)
    for pair_up in (arriving, recorded):
        found = pair_up(pairer := Pairer(most), left, right)
        assert all(abs(a[1] - b[1]) <= most for a, b in found) and len(found) >= possible - 3
        assert len({a for a, _ in found}) == len({b for _, b in found}) == len(found)
    assert 2 * len(found) + pairer.dropped == len(left) + len(right)


@pytest.mark.parametrize("pair_up", [arriving, recorded])
@pytest.mark.parametrize(("fps", "offset_ms", "skew_ms"), [(15, 25, 25), (5, 90, 90), (100, 8, -2)])
def test_the_default_skew_is_half_a_frame_at_the_measured_rate(pair_up, fps, offset_ms, skew_ms):
    left = [1_700_000_000 * 10**9 + i * 10**9 // fps for i in range(50)]
    right = [t + offset_ms * MS for i, t in enumerate(left) if i != 20]
    skews = [b[1] - a[1] for a, b in pair_up(Pairer(), left, right)]
    assert len(skews) >= 47 and set(skews[5:]) == {skew_ms * MS}


def test_an_outage_does_not_widen_the_default_skew():
    times = [i * 40 * MS + (i > 20) * 10**10 for i in range(23)]
    arriving(pairer := Pairer(), times, times)
    assert pairer.max_skew_ns == pytest.approx(20.4 * MS)


STEP, START = 50 * MS, 1_700_000_000 * 10**9
CLOCKS = {
    "zero": lambda i, eye: 0,
    "zero in one eye": lambda i, eye: eye * (START + i * STEP),
    "frozen": lambda i, eye: START + min(i, 10) * STEP,
    "frozen for a while": lambda i, eye: START + (10 if 10 < i < 20 else i) * STEP,
    "whole seconds": lambda i, eye: START + i // 20 * 10**9,
    "steps back": lambda i, eye: START + i * STEP - (i > 10) * 5 * 10**9,
    "steps back three frames": lambda i, eye: START + (i - 3 * (i > 10)) * STEP,
    "steps back in one eye first": lambda i, eye: START + (i - 3 * (i > 10 + 5 * eye)) * STEP,
    "steps back in one eye only": lambda i, eye: START + (i - 2 * eye * (i > 10)) * STEP,
    "steps back by under a frame in one eye": lambda i, eye: START + i * STEP - eye * (i > 5) * 40 * MS,
    "steps back by under two frames": lambda i, eye: START + i * STEP - (i > 10) * 90 * MS,
    "leaps in one eye": lambda i, eye: START + i * STEP + eye * (i > 10) * 5 * 10**9,
}


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("live", [True, False])
def test_the_eyes_stay_matched_when_stamps_fail_and_a_picture_is_lost(clock, live):
    jitter = np.random.default_rng(0).integers(0, 5 * MS, (2, 40))
    for lost in product((0, 1), (1, 9, 10, 11, 12, 15, 16, 19, 20, 21)):
        eyes = [
            [(i, CLOCKS[clock](i, eye), i * STEP + jitter[eye, i]) for i in range(40) if (eye, i) != lost]
            for eye in (0, 1)
        ]
        pairer, pairs = Pairer(), []
        if live:
            arrivals = sorted((picture[2], eye, picture) for eye in (0, 1) for picture in eyes[eye])
            for _, eye, picture in arrivals:
                pairer.add(eye, *picture)
                pairs += pairer.pairs()
        else:
            pairs = pairer.merge(*map(iter, eyes))
        assert [(left[0], right[0]) for left, right in pairs] == [(i, i) for i in range(40) if i != lost[1]], lost


def test_good_stamps_count_however_late_one_eye_arrives():
    eyes = ([(i, START + i % 20 * STEP, i * STEP + eye * 130 * MS) for i in range(40)] for eye in (0, 1))
    assert [(left[0], right[0]) for left, right in Pairer().merge(*map(iter, eyes))] == [(i, i) for i in range(40)]
