from dataclasses import replace

import pytest
import torch

from diffssr.model.architectures import create
from diffssr.model.presets import PRESETS
from diffssr.train.transfer import fitted, transfer
from scripts.banding import banded
from tests.support import making

PLAIN = replace(PRESETS["rt-x2"], stem=False)


def test_a_grown_network_starts_as_good_as_its_source():
    source, grown, x = (
        making.active_network(replace(PLAIN, mlp_kernel=1)),
        create(replace(PLAIN, stages=(5, 4, 3, 2), hidden=48)),
        torch.rand(2, 3, 8, 16),
    )
    transfer(source, grown)
    assert torch.allclose(grown(x), source(x), atol=1e-5)


def test_a_second_pass_starts_as_the_mean_of_upright_and_turned():
    source, x = making.active_network(PRESETS["rt-x4"]), torch.rand(2, 3, 8, 16)
    grown = create(replace(source.config, two_pass=True))
    transfer(source, grown)
    assert torch.allclose(grown(x), (source(x) + source(x.flip(2, 3)).flip(2, 3)) / 2, atol=1e-5)


@pytest.mark.parametrize(("preset", "start"), [("hq-x2", "rt-x2"), ("cam-x2", "rt-x4"), ("rt-x4", "cam-x2")])
def test_any_compact_preset_starts_from_any_other(preset, start):
    source = making.active_network(PRESETS[start])
    target = create(fitted(PRESETS[preset], source.config))
    transfer(source, target)
    assert torch.equal(target.dcals[0].attn.qkv.weight, source.dcals[0].attn.qkv.weight)


def test_banding_at_full_width_changes_nothing():
    source, x = making.active_network(PRESETS["rt-x4"]), torch.rand(2, 3, 16, 32)
    target = banded(source, replace(source.config, match_channels=32), [x])
    assert torch.allclose(target(x), source(x), atol=1e-3)


def test_a_new_noise_input_starts_with_no_effect():
    source, told, x = making.active_network(PLAIN), create(replace(PLAIN, takes_noise=True)), torch.rand(2, 3, 8, 16)
    transfer(source, told)
    assert torch.allclose(told(x, noise=torch.tensor([9.0])), source(x), atol=1e-5)


def test_a_stem_computes_the_head_and_first_block_away_from_the_border():
    source, x = making.active_network(replace(PLAIN, stages=(2,))), torch.rand(2, 3, 16, 16)
    source.stages[0][0].out.weight.data[:, [3, 9, 20]] = 0  # the stem gives up three channels
    merged = create(replace(source.config, stem=True))
    transfer(source, merged)
    assert torch.allclose(*(network(x)[..., 10:-10, 10:-10] for network in (merged, source)), atol=1e-5)
