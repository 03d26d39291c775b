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
