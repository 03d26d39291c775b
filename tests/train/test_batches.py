from dataclasses import replace

import numpy as np
import pytest

from diffssr.core.pair import Size
from diffssr.data.degradation import Degradation
from diffssr.train import augment, cameras
from diffssr.train.batches import Batches
from diffssr.train.recipe import RECIPES


def test_the_flow_points_at_the_match(sources):
    batches = Batches(sources.training, replace(RECIPES["rt"], decoys=0, patch=Size(32, 16), batch=8), 2)
    _, hr, flow, *_ = batches[0]
    for i, shifts in enumerate(flow):
        shift = round(2 * float(np.nanmedian(shifts[..., 0])))
        assert np.array_equal(hr[i, ..., 24:40], hr[8 + i, ..., 24 + shift : 40 + shift])


def test_the_flow_still_points_at_the_match_in_a_warped_pair(sources):
    recipe = replace(RECIPES["rt"], decoys=0, patch=Size(32, 16), batch=8)
    _, hr, flow, *_ = Batches(sources.training, replace(recipe, warped=1), 2)[0]
    assert not np.array_equal(hr, Batches(sources.training, recipe, 2)[0].hr)
    for i, shifts in enumerate(flow):
        errors = {s: np.abs(hr[i, ..., 24:40] - hr[8 + i, ..., 24 + s : 40 + s]).mean() for s in range(-24, 25)}
        assert min(errors, key=errors.get) == pytest.approx(2 * np.nanmedian(shifts[..., 0]), abs=0.75)


def test_degraded_pairs_also_get_exact_copies_and_even_blanks(sources):
    recipe = replace(RECIPES["cam"], decoys=1, damaged=1, patch=Size(16, 8), batch=40)
    first, second = np.split(Batches(sources.training, recipe, 2)[0].lr, 2)
    assert any(map(np.array_equal, first, second)) and any(not np.ptp(view, (1, 2)).any() for view in second)


def test_covered_marks_the_useless_views_but_not_the_copies(sources):
    for decoys in (0, 1):
        batch = Batches(sources.training, replace(RECIPES["cam"], decoys=decoys, patch=Size(16, 8), batch=40), 2)[0]
        assert list(batch.covered) == [
            bool(decoys) and not np.array_equal(*p) for p in zip(*np.split(batch.lr, 2), strict=True)
        ]


def test_sunlight_burns_out_the_ground_truth_before_it_is_shrunk(sources):
    plain, lit = (
        Batches(sources.training, replace(RECIPES["rt"], decoys=0, sunlit=share, patch=Size(32, 16), batch=20), 2)[0]
        for share in (0, 1)
    )
    assert np.mean(lit.hr == 1) > np.mean(plain.hr == 1) + 0.05
    assert lit.lr.mean() == pytest.approx(lit.hr.mean(), abs=0.005)


def test_mixup_blends_both_views_and_their_ground_truth_alike(sources):
    recipe = replace(RECIPES["paper"], patch=Size(16, 8), batch=6)
    plain, mixed = (Batches(sources.training, replace(recipe, mixup=share), 2)[0] for share in (0, 1))

    def shares(before, after):
        return np.linalg.lstsq(before.reshape(6, -1).T, after.reshape(6, -1).T)[0]

    found = [shares(a[eye], b[eye]) for a, b in zip(plain[:2], mixed[:2], strict=True) for eye in np.s_[:6, 6:]]
    assert np.allclose(found, found[0], atol=1e-3) and np.allclose(found[0].sum(0), 1, atol=1e-3)
    assert 0.01 < found[0].diagonal().min() < 0.99 and found[0].min() > -1e-3


def test_grain_and_charts_lie_on_what_both_views_see():
    rng, grains = np.random.default_rng(3), []
    for _ in range(4):
        views = augment.faint(np.full((2, 32, 96, 3), 100, np.uint8), np.full((32, 96), 5, np.float32), 2, rng)
        assert np.array_equal(views[0, :, :-5], views[1, :, 5:])
        grains.append(views.std())
        chart, across = augment.chart(Size(96, 32), 2, rng)
        errors = {s: np.abs(chart[0, :, 16:80] - 1.0 * chart[1, :, 16 + s : 80 + s]).mean() for s in range(-13, 14)}
        assert errors[round(across[0, 0])] < 0.35 * max(errors.values())
    assert max(grains) > 0.5


@pytest.mark.parametrize(("sigma", "kept"), [(1.5, 0.8), (8, 0)])
def test_faint_noise_is_kept_and_level_zero_keeps_all(sigma, kept):
    rng, grey = np.random.default_rng(0), np.full((2, 64, 64, 3), 128, np.uint8)
    shots = [cameras.shoot(grey, Degradation(noise=sigma), 2, rng) for _ in range(40)]
    for lr, hr, level in shots:
        assert hr.std() / lr.std() / 0.86 == pytest.approx(kept if level else 1, abs=0.1)  # bicubic passes 0.86
    told = [level for *_, level in shots]
    assert min(told) == 0 and np.median(told) == pytest.approx(sigma, rel=0.2)
