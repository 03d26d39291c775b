import cv2
import numpy as np
import pytest

from diffssr.core.pair import StereoPair
from diffssr.data.degradation import Degradation, levels
from diffssr.data.noise import NoiseEstimator, estimate, estimate_unmatched

RAMP = np.linspace(100, 150, 320)[:, None] + np.zeros((2, 240, 1, 3))


def carpet(sigma):
    grain = cv2.GaussianBlur(np.random.default_rng(9).standard_normal((240, 320)), (0, 0), 0.6)
    return RAMP + (sigma * grain / grain.std())[..., None]


def frames(scene, count=1, **faults):
    rng = np.random.default_rng(0)
    return [StereoPair(*(Degradation(**faults).record(view, rng) for view in scene)) for _ in range(count)]


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("sigma", [1.5, 4, 10])
def test_white_noise_is_measured_beside_texture_and_clipping(sigma, grey):
    scene = RAMP.copy()
    scene[:, :80], scene[:, 80:140], scene[:, 140:160] = carpet(20)[:, :80], 300, -50
    assert estimate(frames(scene, noise=sigma, grey=grey)[0]) == pytest.approx(sigma, rel=0.15)


@pytest.mark.parametrize("faults", [{"jpeg": 80}, {"correlation": 0.6}])
def test_noise_that_lost_its_highest_frequencies_still_counts(faults):
    assert 2.5 < estimate(frames(RAMP, noise=6, **faults)[0]) < 7


@pytest.mark.parametrize("shape", [(1, 1, 3), (11, 300, 3), (64, 64, 3), (48, 2000), (2000, 48)])
def test_a_tiny_or_blank_pair_has_no_noise(shape):
    pair, estimator = StereoPair(*np.full((2, *shape), 90, np.uint8)), NoiseEstimator()
    assert [estimate(pair), estimator(pair), estimator(pair)] == [0, 0, 0]


def test_a_stream_tells_carpet_from_noise_and_holds_still():
    scene = carpet(5)
    scene[1] = scene[1, ::-1]  # the other view is no help
    first, *rest = map(NoiseEstimator(), frames(scene, 30, noise=2))
    assert first > 3 and len(set(rest)) == 1 and rest[0] == pytest.approx(2, rel=0.15)


def floor(y, x):
    """A view of carpet under uneven light."""
    light = cv2.GaussianBlur(np.random.default_rng(3).standard_normal((240, 320)), (0, 0), 8)
    return (carpet(5)[0] + (25 * light / light.std())[..., None])[y : y + 200, x : x + 240]


def test_one_pair_tells_carpet_from_noise_even_unrectified():
    (pair,) = frames([floor(0, 0), floor(7, 19)], noise=2)
    assert estimate_unmatched(pair) > 3 and estimate(pair) == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("speed", [3, 8, 25])
def test_a_moving_camera_tells_carpet_from_noise(speed):
    rng, estimator = np.random.default_rng(0), NoiseEstimator()
    views = [Degradation(noise=2).record(floor(i, speed * i), rng) for i in range(4)]
    first, *rest = (estimator(StereoPair(view, view[::-1])) for view in views)
    assert first > 3 and rest == pytest.approx([2] * 3, rel=0.2)


def test_a_repeated_frame_keeps_its_level():
    (pair,) = frames(RAMP, noise=4)
    assert set(map(NoiseEstimator(), [pair] * 12)) == {estimate(pair)}


def test_the_level_follows_a_rise_in_gain_in_small_steps():
    found = np.array(list(map(NoiseEstimator(), frames(RAMP, 2, noise=3) + frames(RAMP, 2, noise=6) * 160)))
    assert found[-1] == pytest.approx(6, rel=0.2) and np.abs(np.diff(found)).max() < 0.9


def test_another_picture_gets_its_own_level():
    noisy, clean = frames(RAMP, noise=8)[0], frames(levels(RAMP - 60), noise=1)[0]
    pairs = [noisy, clean, noisy.crop(0, 0, 200, 200)]
    assert list(map(NoiseEstimator(), pairs)) == list(map(estimate, pairs))
