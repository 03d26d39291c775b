import cv2
import numpy as np
import pytest

from diffssr.core.pair import Size, StereoPair
from diffssr.data.resize import resize_pair
from diffssr.data.samples import is_flat
from diffssr.evaluation import measures

SIZE = Size(160, 96)


def scene(seed=0, *, noise=0.0, right=0.0, down=0.0, rows=0.0):
    """A textured wall at a disparity of 6. `rows` lowers the right view alone, and `seed` draws the noise."""
    wall = cv2.GaussianBlur(np.random.default_rng(9).normal(128, 120, (128, 192)), (0, 0), 1.5)
    rng, views = np.random.default_rng(seed), []
    for x, y in ((right, down), (right - 6, down + rows)):
        view = cv2.warpAffine(wall, np.array([[1, 0, x - 8], [0, 1, y - 8]], float), SIZE, flags=cv2.INTER_CUBIC)
        views.append((view + rng.normal(0, noise, view.shape)).round().clip(0, 255).astype(np.uint8))
    return StereoPair(*views)


def enlarged(pair, zoom):
    return resize_pair(StereoPair(pair.left, pair.right), Size(SIZE.width * zoom, SIZE.height * zoom))


@pytest.mark.parametrize("zoom", [2, 3, 4])
def test_enlarging_adds_nothing_and_so_changes_no_measure(zoom):
    pair, later = scene(noise=3, rows=0.4), scene(1, noise=3, rows=0.4)
    large, corners, still = enlarged(pair, zoom), measures.features(pair), measures.still_part(pair, later)
    assert measures.consistency(pair, 1) > 0.9
    assert measures.consistency(large, zoom) == pytest.approx(measures.consistency(pair, 1), abs=0.02)
    for errors in (measures.row_errors(pair, 1, corners), measures.row_errors(large, zoom, corners)):
        assert np.nanmedian(errors) == pytest.approx(0.4, abs=0.03)
    assert measures.flicker([pair, later], 1, still) == pytest.approx(3, rel=0.05)
    assert measures.flicker([large, enlarged(later, zoom)], zoom, still) == pytest.approx(3, rel=0.25)


def test_views_that_do_not_match_are_not_consistent():
    pair, blank = scene(), np.full(SIZE[::-1], 90, np.uint8)
    assert measures.consistency(StereoPair(blank, blank), 1) == 0
    assert measures.consistency(StereoPair(pair.left, pair.right[::-1].copy()), 1) < 0.6


def test_flicker_is_measured_only_where_nothing_moves():
    first, second = scene(noise=2), scene(1, noise=2)
    assert measures.still_part(first, scene(1, noise=2, right=1)) is None
    assert measures.still_part(first, first) is None
    brighter = second.stacked() + np.uint8(4)
    brighter[:, 20:50, 30:70] = 255
    passing = StereoPair(*brighter)
    assert measures.flicker([first, passing], 1, measures.still_part(first, passing)) == pytest.approx(2, rel=0.1)


def test_a_flat_frame_is_one_with_nothing_but_noise():
    dark = np.random.default_rng(0).normal(12, 5, (2, 96, 160)).clip(0, 255).astype(np.uint8)
    assert is_flat(StereoPair(*dark)) and not is_flat(scene())


def test_faint_texture_counts_and_noise_does_not():
    def faint(seed, contrast, noise):
        views = 128 + (scene().stacked() - 128.0) * contrast
        views += np.random.default_rng(seed).normal(0, noise, views.shape[:3])[..., None]
        return StereoPair(*views.round().astype(np.uint8))

    baseline, noisy, softened = (
        [faint(seed, *how) for seed in range(3)] for how in ((0.1, 0.5), (0.1, 1.5), (0.05, 0.5))
    )
    assert measures.texture_kept(noisy, baseline) == pytest.approx(1, abs=0.05)
    assert measures.texture_kept(softened, baseline) == pytest.approx(0.5, abs=0.05)
