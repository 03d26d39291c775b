from dataclasses import replace

import pytest
import torch

from diffssr.core.pair import Size
from diffssr.formats import shipped
from diffssr.model import checkpoint
from diffssr.model.lite import LiteNet
from diffssr.model.presets import PRESETS
from diffssr.train.recipe import RECIPES
from scripts import equalising, train_shipped
from tests.support import making
from tests.support.flags import COMMANDS

FIELDS = {"covered": "covered_weight"}


@pytest.mark.parametrize("name", shipped.checkpoints())
def test_the_shipped_weights_record_the_runs_that_the_script_makes(name):
    runs, history = train_shipped.PLANS[name], checkpoint.load(name).history
    for flags, recorded in zip(runs, history[len(history) - len(runs) :], strict=True):
        asked = COMMANDS["train"].make_context("train", [name, "--data=.", "-o", ".", *flags.split()]).params
        recorded = recorded | {"patch": "{}x{}".format(*recorded["patch"])}
        for flag in (word[2:].replace("-", "_") for word in flags.split()[::2]):
            assert asked[flag] == recorded[FIELDS.get(flag, flag)]
        assert recorded["steps_done"] == asked["steps"]


def test_the_script_chains_a_models_runs(data, tmp_path, monkeypatch):
    unbanded = replace(PRESETS["cam-x2"], window=8, patch=2, match_channels=None)
    earlier = making.save_active_network(tmp_path / "earlier.safetensors", unbanded)
    monkeypatch.setattr(train_shipped, "committed", lambda _: earlier.read_bytes())
    monkeypatch.setitem(RECIPES, "cam", replace(RECIPES["cam"], patch=Size(16, 8)))
    monkeypatch.setitem(train_shipped.PLANS, "cam-x2", [f"--steps {n} --patch 16x8" for n in (2, 1)])
    train_shipped.main(str(data), str(tmp_path), "cam-x2")
    made = checkpoint.load(tmp_path / "cam-x2.safetensors")
    assert made.network.config == PRESETS["cam-x2"]
    assert [(run["family"], run["steps_done"]) for run in made.history] == [("cam", 2), ("cam", 1)]


def test_equalising_evens_out_the_channels_and_keeps_the_output():
    torch.manual_seed(0)
    network, batches = LiteNet(PRESETS["lite-x2"]), [(torch.rand(2, 3, 16, 16), torch.tensor([1.0, 6.0]))]
    with torch.no_grad():
        network.noise_shift.normal_()
        network.head.weight[0] *= 50
        even = equalising.equalised(network, batches)
        ((views, noise),) = batches
        assert torch.allclose(even(views, noise=noise), network(views, noise=noise), atol=1e-5)
        before, after = (equalising.input_ranges(each, batches)[0] for each in (network, even))
    assert after.max() / after.median() < before.max() / before.median() / 4
