import pytest
import torch

from diffssr.core.pair import Size
from diffssr.export.fusable.swap import SWAPS, swapped
from diffssr.formats.inputs import probe_grids
from diffssr.model import compact, windows
from tests.support.making import CONFIGS, active_network


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("size", ["37x21", "16x40", "41x4", "3x5", "1x1", "200x9"])
def test_every_swap_is_exact_at_any_size(name, size, caplog, monkeypatch):
    monkeypatch.setattr(windows, "WIDEST_BLOCK", 16)
    monkeypatch.setattr(windows, "BAND_BLOCK", 16)
    network, size = active_network(CONFIGS[name]), Size.of(size)
    fusable, x = swapped(network, (torch.rand(2, 3, 24, 24),)), torch.rand(2, 3, *size[::-1])
    assert not caplog.text and not any(type(module) in SWAPS for module in fusable.modules())
    grids = {key: torch.from_numpy(grid) for key, grid in probe_grids(size, network.config.scale).items()}
    for inputs in ({}, grids):
        assert (fusable.run(x, inputs) - network.run(x, inputs)).abs().max() < 1e-5


def test_a_stale_swap_is_left_out_with_a_warning(monkeypatch, caplog):
    forward = compact.PatchDiffAttention.forward
    monkeypatch.setattr(compact.PatchDiffAttention, "forward", lambda self, x: forward(self, x).tanh() / 2)
    network, x = active_network(CONFIGS["compact"]), torch.rand(2, 3, 16, 16)
    fusable = swapped(network, (x,))
    assert {type(module) for module in fusable.modules()} & set(SWAPS) == {compact.PatchDiffAttention}
    assert caplog.text.count("PatchDiffAttention no longer") == 1
    assert (fusable(x) - network(x)).abs().max() < 1e-5


def test_the_users_module_is_left_as_it_was():
    network = active_network(CONFIGS["compact"])
    before = repr(network), [tensor.clone() for tensor in network.parameters()]
    swapped(network, (torch.rand(2, 3, 8, 8),))
    assert repr(network) == before[0] and all(map(torch.equal, network.parameters(), before[1]))
