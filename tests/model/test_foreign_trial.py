"""What trial calls find out about a network that nobody described."""

import re
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from diffssr import DiffssrError, Foreign
from diffssr.model import foreign
from tests.support.networks import Single, Step

IMAGE = torch.rand(2, 3, 13, 21, generator=torch.Generator().manual_seed(1))


def opened(model, **options):
    return foreign.load(Foreign(model, **options))


def doubled(x, mode="bilinear"):
    return F.interpolate(x, scale_factor=2, mode=mode)


def sharpened(x, threshold):
    """Sharpens what stands out by more than the threshold."""
    y = doubled(x)
    return y + 2 * F.softshrink(y - F.avg_pool2d(F.pad(y, (1, 1, 1, 1), "replicate"), 3, 1), threshold)


def textured(x):
    """A perceptual network: it adds a texture of fixed strength, and so scores under its own interpolation."""
    y = doubled(x, "bicubic")
    return y + 0.03 * (torch.arange(y.shape[3]) % 2 - 0.5)


@pytest.mark.parametrize(
    ("function", "white"),
    [
        (lambda x: sharpened(x, 1.0), 255),
        (lambda x: sharpened(x, 1 / 255), 1),
        (lambda x: sharpened(x, 0.0), 1),
        (lambda x: doubled(x).round(), 255),
        (lambda x: doubled(x).clamp(0, 1), 1),
        (textured, 1),
        (lambda x: doubled(x, "bicubic") + 5 * F.softshrink(doubled(x, "bicubic") - doubled(x), 1.0), 255),
        (lambda x: x - F.hardshrink(x - F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), 2.0), 255),
    ],
    ids=["255", "1", "either", "rounds", "clamps", "perceptual", "perceptual at 255", "x1 at 255"],
)
def test_the_range_is_found(function, white):
    assert opened(Step(function)).network.config.range == white


@pytest.mark.parametrize("multiple", [1, 2, 3, 8, 14, 64])
def test_the_multiple_is_found_and_sides_are_padded_to_it(multiple):
    network = Single(body=nn.Sequential(nn.PixelUnshuffle(multiple), nn.PixelShuffle(multiple)), channels=2)
    found = opened(network)
    assert found.network.config.multiple == multiple and found.network(IMAGE).shape == (2, 3, 26, 42)
    assert opened(network, **found.origin.convention).origin == found.origin


def test_a_network_that_drops_odd_rows_gets_even_ones():
    assert opened(Step(lambda x: doubled(doubled(F.avg_pool2d(x, 2))))).network.config.multiple == 2


def test_a_luma_network_gives_the_luma_and_the_colour_is_bicubic():
    one_channel = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.Upsample(scale_factor=2))
    nn.init.ones_(one_channel[0].weight)
    network = opened(one_channel).network
    output, weights = network(IMAGE), torch.tensor([0.299, 0.587, 0.114])
    luma = torch.einsum("nchw,c->nhw", IMAGE, weights)[:, None]
    assert network.config.layout == "luma"
    torch.testing.assert_close(output, doubled(luma, "nearest") + doubled(IMAGE - luma, "bicubic"))
    torch.testing.assert_close(network(luma.expand(-1, 3, -1, -1)), doubled(luma, "nearest").expand(-1, 3, -1, -1))


class GreyStereo(nn.Module):
    def __init__(self):
        super().__init__()
        self.swap = nn.Conv2d(2, 2, 1, bias=False)
        self.swap.weight.data = torch.eye(2).flip(0)[..., None, None]

    def forward(self, left, right):
        return doubled(self.swap(torch.cat([right, left], 1)), "nearest").chunk(2, 1)


def test_a_stereo_network_may_be_luma_only_too():
    grey, joined = IMAGE[:, :1].expand(-1, 3, -1, -1), nn.Sequential(*[GreyStereo().swap] * 2, nn.Upsample(None, 2))
    for network, layout in ((GreyStereo(), "luma-pair"), (joined, "luma-channels")):
        found = opened(network).network
        assert found.config.layout == layout
        torch.testing.assert_close(found(grey), doubled(grey, "nearest"))


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (Single(body=Step(lambda x: x.missing)), r"given \[2, 3, H, W\].*AttributeError.*missing"),
        (Single(body=Step(lambda x: 1 / 0), views=2), r"given \[1, 6, H, W\].*ZeroDivisionError"),
        (nn.Conv2d(4, 4, 1), "to have 4 channels"),
    ],
)
def test_a_failed_trial_gives_the_one_cause_of_the_call_that_got_furthest(network, words):
    with pytest.raises(DiffssrError, match=words) as raised:
        opened(network)
    assert str(raised.value).count("Error") == 1


def test_the_manuals_loader_opens_a_research_repository(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/own-network.md").read_text()
    (tmp_path / "load.py").write_text(re.search(r"```python\n(# load.py.*?)```", page, re.DOTALL)[1])
    (tmp_path / "their_arch.py").write_text(
        "from basicsr.utils.registry import ARCH_REGISTRY\n"
        "from tests.support.networks import Single\n"
        "from basicsr.archs.arch_util import to_2tuple, trunc_normal_\n"
        "assert to_2tuple(8) == (8, 8)\n"
        "@ARCH_REGISTRY.register(suffix='basicsr')\n"
        "class TheirNet(Single):\n"
        "    def __init__(self, upscale):\n"
        "        super().__init__(upscale)\n"
    )
    trained = Single()
    nn.init.zeros_(trained.tail.bias)
    torch.save({"params": Single().state_dict(), "params_ema": trained.state_dict()}, tmp_path / "net_g.pth")
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        torch.testing.assert_close(opened(f"{tmp_path}/load.py:make").network(IMAGE), trained(IMAGE))
    finally:
        for name in [name for name in sys.modules if name.startswith(("basicsr", "their_arch"))]:
            del sys.modules[name]
