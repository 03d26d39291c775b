import numpy as np
import pytest
import safetensors.torch
import torch

from diffssr import DiffssrError
from diffssr.export.fusable.swap import SWAPS, swapped
from diffssr.model import checkpoint
from diffssr.model.nafssr import NafssrConfig, NafssrNet
from diffssr.model.weights import original_weights

# (channels, blocks), and the parameters that the authors publish at x2 and x4, in millions.
SIZES = {"T": (48, 16, 0.46, 0.46), "S": (64, 32, 1.56, 1.56), "B": (96, 64, 6.8, 6.8), "L": (128, 128, 23.79, 23.83)}


def authors_state(network):
    def name(key):
        key = key.replace(".blk.", ".module.blk.").replace(".fusion.", ".module.fusion.")
        return key.replace(".sca.", ".sca.1.").replace("up.", "up.0.")

    return {name(key): tensor for key, tensor in network.state_dict().items()}


@pytest.mark.parametrize("scale", [2, 4])
def test_it_matches_the_authors_output(shared, tmp_path, scale):
    stem = shared / "reference" / f"nafssr_x{scale}"
    torch.save({"params": safetensors.torch.load_file(stem.with_suffix(".safetensors"))}, tmp_path / "net.pth")
    expected = np.load(stem.with_suffix(".npz"))
    with torch.no_grad():
        output = checkpoint.load(tmp_path / "net.pth").network(torch.tensor(expected["lr"]).permute(0, 3, 1, 2) / 255)
    assert np.abs(output.permute(0, 2, 3, 1).numpy() - expected["sr"]).max() < 1e-4


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("scale", [2, 4])
def test_every_published_size_is_recognised(size, scale):
    channels, blocks, *millions = SIZES[size]
    with torch.device("meta"):
        network = NafssrNet(NafssrConfig(scale, channels, blocks))
    config, state = NafssrNet.recognise(authors_state(network))
    assert config == network.config and state.keys() == network.state_dict().keys()
    assert sum(t.numel() for t in state.values()) / 1e6 == pytest.approx(millions[scale // 4], abs=0.035)


def test_it_has_no_strip_and_is_found_again_from_a_graphs_record(tmp_path, caplog):
    torch.save({"params": authors_state(NafssrNet(NafssrConfig(2, 8, 1)))}, tmp_path / "net.pth")
    origin = checkpoint.load(tmp_path / "net.pth").origin
    assert original_weights(origin).origin == origin and not caplog.records
    with pytest.raises(DiffssrError, match="--strip"):
        checkpoint.load(tmp_path / "net.pth", strip=2)


@pytest.mark.parametrize("size", [(1, 1), (7, 12), (50, 140)])
def test_its_fusable_form_is_exact_on_either_side_of_the_pooling_window(size, caplog):
    torch.manual_seed(0)
    network, x = NafssrNet(NafssrConfig(2, 16, 2)).requires_grad_(False), torch.rand(2, 3, *size)
    for parameter in network.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    fusable = swapped(network, (torch.rand(2, 3, 8, 8),))
    assert not caplog.text and not any(type(module) in SWAPS for module in fusable.modules())
    torch.testing.assert_close(fusable(x), network(x), atol=2e-5, rtol=0)
