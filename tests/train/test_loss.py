from dataclasses import replace

import pytest
import torch

from diffssr.model.presets import PRESETS
from diffssr.train.loss import TrainingLoss, faintness, match_loss
from diffssr.train.recipe import RECIPES
from tests.support import making


def test_a_covered_lens_costs_by_how_far_it_moves_the_other_view():
    network, recipe = (
        making.active_network(PRESETS["cam-x2"]),
        replace(RECIPES["cam"], match_weight=0, covered_weight=6, charbonnier=1e-9),
    )
    lr, hr, flow = torch.rand(4, 3, 8, 16), torch.rand(4, 3, 16, 32), torch.zeros(2, 8, 16, 2)
    lr[3] = 0  # the covered lens
    network.dcals[0].match_fc.weight.data *= 4  # so that the other view counts
    plain, covered = (
        TrainingLoss(network, recipe)(lr, hr, flow, torch.tensor([False, c]), torch.zeros(4)) for c in (False, True)
    )
    drift = float((network(lr[[1, 3]])[0] - network(lr[[1, 1]])[0]).abs().mean())
    assert float(covered - plain) == pytest.approx(recipe.covered_weight * drift / 4, rel=1e-3) and drift > 1e-3


def test_faint_detail_counts_as_faint_and_strong_detail_does_not():
    grain = torch.randn(1, 3, 16, 16) / 255
    faint, strong = (faintness(0.5 + sigma * grain, 2) for sigma in (1, 20))
    assert faint.shape == (1, 1, 32, 32) and faint.min() > 0.9 and strong.max() < 0.05


def test_the_match_loss_is_least_at_the_true_match():
    first = 5 * torch.eye(16).reshape(1, 2, 8, 16)
    descriptors = torch.cat([first, first.roll((1, 2), (1, 2))])
    losses = [
        match_loss(descriptors, torch.tensor(flow).expand(1, 2, 8, 2), 2)
        for flow in ((2.0, 1.0), (2.0, 0.0), (-2.0, 1.0))
    ]
    assert losses[0] < 1e-3 and min(losses[1:]) > 5
