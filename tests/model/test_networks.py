from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st

from diffssr.core.pair import to_float
from diffssr.model import checkpoint, windows
from diffssr.model.architectures import create
from diffssr.model.compact import CompactConfig
from diffssr.model.presets import PRESETS
from diffssr.model.runner import TorchRunner
from tests.support import equations
from tests.support.making import SMALL_PAPER, active_network, noise_pair

TWO_PASS = CompactConfig(4, stages=(1, 1), two_pass=True)


@pytest.mark.parametrize(("preset", "count"), [("paper-x2", 19_862_981), ("paper-x4", 20_010_693)])
def test_paper_presets_have_the_published_parameter_counts(preset, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in create(PRESETS[preset]).parameters()) == count


@pytest.mark.parametrize("name", ["small_x2", "small_x4"])
def test_reference_checkpoints_match(shared, name):
    expected = np.load(shared / "reference" / f"{name}.npz")
    runner = TorchRunner(checkpoint.load(shared / "reference" / f"{name}.safetensors").network, "cpu")
    assert np.abs(runner.infer(to_float(expected["lr"])).transpose(0, 2, 3, 1) - expected["sr"]).max() < 1e-5
    state = safetensors.numpy.load_file(shared / "reference" / f"{name}.safetensors")
    assert np.abs(equations.upscale(state, expected["lr"] / 255) - expected["sr"]).max() < 1e-5


@pytest.mark.parametrize(("scale", "strip", "size"), [(2, 4, (13, 10)), (4, 3, (12, 8)), (2, 5, (9, 4))])
def test_paper_computes_its_equations(tmp_path, scale, strip, size):
    state, views = equations.random_state(scale), noise_pair(*size).stacked()
    safetensors.numpy.save_file(state, tmp_path / "net.safetensors")
    runner = TorchRunner(checkpoint.load(tmp_path / "net.safetensors", strip).network, "cpu")
    expected = equations.upscale(state, views / 255, strip)
    assert np.abs(runner.infer(to_float(views)).transpose(0, 2, 3, 1) - expected).max() < 1e-4


@given(st.integers(1, 40), st.integers(1, 16))
def test_padding_reflects_or_repeats_the_edge(length, multiple):
    index = windows.padding_index(length, multiple).tolist()
    extra = len(index) - length
    assert len(index) % multiple == 0 and extra < multiple and index[:length] == list(range(length))
    assert index[length:] == ([length - 2 - i for i in range(extra)] if extra < length else [length - 1] * extra)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 5))
def test_windows_hold_square_blocks_and_go_back(rows, columns, window):
    x = torch.arange(2 * rows * columns * window**2 * 3).reshape(2, rows * window, columns * window, 3)
    tokens = windows.to_windows(x, window)
    assert torch.equal(tokens[1, -1], x[1, -window:, -window:].reshape(-1, 3))
    assert torch.equal(windows.from_windows(tokens, window, *x.shape[1:3]), x)


@given(st.integers(1, 12), st.integers(1, 14))
def test_strip_attention_stays_inside_its_strip(height, strip):
    rows = torch.arange(height).float().view(1, height, 1, 1).expand(1, height, 3, 1)
    means = windows.strip_attention(0 * rows, 0 * rows, rows, strip, 1)[0, :, 0, 0]
    expected = [np.mean(range(y - y % strip, min(y - y % strip + strip, height))) for y in range(height)]
    assert np.allclose(means, expected, atol=1e-5)


@pytest.mark.parametrize(
    "config", [SMALL_PAPER, replace(SMALL_PAPER, strip=3), CompactConfig(4, stages=(1, 1)), TWO_PASS]
)
def test_pairs_in_a_batch_see_their_own_other_view_only(config):
    network, x = active_network(config), torch.rand(4, 3, 9, 14)
    together = network(x)
    assert together.shape == (4, 3, 9 * config.scale, 14 * config.scale)
    assert torch.allclose(together[[0, 2]], network(x[[0, 2]]), atol=1e-5)
    assert (together[0] - network(x[[0, 3]])[0]).abs().max() > 1e-3


def test_a_two_pass_network_treats_up_and_down_alike():
    network, x = active_network(TWO_PASS), torch.rand(2, 3, 8, 16)
    assert torch.allclose(network(x.flip(2, 3)).flip(2, 3), network(x), atol=1e-5)


@given(st.integers(1, 70), st.integers(1, 9))
def test_blocks_hold_every_match_within_the_disparity_and_no_more_than_a_bounded_span(width, max_disparity):
    columns = torch.arange(width).float().expand(2, 3, width)[..., None]

    def bounds(q, k, _):
        assert k.shape[2] <= 16 + 2 * max_disparity and (k.diff(dim=2) == 1).all()
        return torch.cat([q, k[:, :, :1].expand_as(q), k[:, :, -1:].expand_as(q)], -1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "WIDEST_BLOCK", 16)
        own, first, last = windows.in_blocks(bounds, columns, columns, columns, max_disparity).split(1, -1)
    assert torch.equal(own, columns)
    assert (first <= (own - max_disparity).clamp(min=0)).all()
    assert (last >= (own + max_disparity).clamp(max=width - 1)).all()


@given(st.integers(1, 70), st.integers(-3, 0), st.integers(1, 9))
def test_a_band_holds_each_eyes_matches_on_its_own_side(width, least, greatest):
    columns = torch.arange(width).float().expand(2, 3, width)[..., None]

    def bounds(q, k, _):
        assert k.shape[2] <= 8 + greatest - least
        return torch.cat([q, k[:, :, :1].expand_as(q), k[:, :, -1:].expand_as(q)], -1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "BAND_BLOCK", 8)
        eyes = windows.within_band(bounds, columns, columns, (least, greatest))
    for eye, (before, after) in zip(eyes, [(greatest, -least), (-least, greatest)], strict=True):
        own, first, last = eye.split(1, -1)
        assert torch.equal(own, columns[0])
        assert (first <= (own - before).clamp(min=0)).all() and (last >= (own + after).clamp(max=width - 1)).all()
