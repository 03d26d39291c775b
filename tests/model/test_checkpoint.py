import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from diffssr import DiffssrError
from diffssr.formats.graph import read_graph_spec
from diffssr.model import checkpoint
from diffssr.model.compact import CompactConfig
from diffssr.model.paper import PaperConfig
from diffssr.model.weights import original_weights
from tests.support import equations
from tests.support.making import files_in, save_active_network


@pytest.fixture
def authors_file(tmp_path):
    state = equations.random_state(4, blocks=1)
    buffers = {"mean": equations.MEAN.reshape(1, 3, 1, 1), "relative_position_index_SA": np.zeros((16, 16), int)}
    safetensors.numpy.save_file(state | buffers, tmp_path / "authors.safetensors")
    return tmp_path / "authors.safetensors"


@pytest.mark.parametrize("key", [None, "params", "params_ema"])
@pytest.mark.parametrize("prefix", ["", "module."])
def test_released_layouts_load_alike(authors_file, tmp_path, key, prefix):
    state = safetensors.torch.load_file(authors_file)
    if prefix:
        del state["mean"], state["relative_position_index_SA"]
    state = {prefix + name: tensor for name, tensor in state.items()}
    stale = {"params": {name: 0 * tensor for name, tensor in state.items()}}
    torch.save(stale | {key: state} if key else state, tmp_path / "net.pth")
    loaded = checkpoint.load(tmp_path / "net.pth")
    assert loaded.network.config == PaperConfig(4, channels=12, hidden=24, blocks=1, layers=2, window=4, heads=2)
    assert loaded.origin.fingerprint == checkpoint.load(authors_file).origin.fingerprint


def test_an_assumed_strip_is_announced_and_recorded(cli, authors_file, tmp_path):
    assumed = cli("export", authors_file, "--size", "8x8", "--precision", "fp32", "-o", tmp_path / "a.onnx")
    given = cli("export", authors_file, "--size", "8x8", "--precision", "fp32", "-o", tmp_path / "b.onnx", "--strip", 5)
    assert "assuming 4 rows" in assumed.err and "assuming" not in given.err
    origins = [read_graph_spec(tmp_path / name).origin for name in ("a.onnx", "b.onnx")]
    assert [(origin.strip, origin.strip_assumed) for origin in origins] == [(4, True), (5, False)]
    assert cli("verify", tmp_path / "b.onnx", "--against", authors_file).code == 0


def test_a_graph_of_unbounded_attention_is_not_compared_with_the_same_weights_bounded(tmp_path):
    config = CompactConfig(2, channels=8)
    origin = checkpoint.load(save_active_network(tmp_path / "net.safetensors", config)).origin
    assert original_weights(origin)
    save_active_network(tmp_path / "net.safetensors", replace(config, max_disparity=128))
    assert original_weights(origin) is None


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"params": Touch(tmp_path / "ran")}, tmp_path / "net.pth")
    with pytest.raises(DiffssrError, match="could run code"):
        checkpoint.load(tmp_path / "net.pth")
    assert not (tmp_path / "ran").exists()


def test_bad_checkpoints_are_refused_and_leave_nothing(cli, paper_file, tmp_path):
    torch.save(torch.nn.Conv2d(3, 3, 3).state_dict(), tmp_path / "other.pth")
    torch.save([1, 2], tmp_path / "list.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "other.pth").read_bytes()[:600])
    (tmp_path / "cut.safetensors").write_bytes(paper_file.read_bytes()[:-100])
    tensors, record = checkpoint.read_tensors(paper_file)
    checkpoint.write_tensors(tmp_path / "nan.safetensors", {k: v / 0 for k, v in tensors.items()}, record)
    for name, sizes in {"wide": {"channels": 4_000_000}, "deep": {"blocks": 10**9}}.items():
        fields = json.loads(record)
        checkpoint.write_tensors(
            tmp_path / f"{name}.safetensors", tensors, json.dumps(fields | {"config": fields["config"] | sizes})
        )
    with (tmp_path / "huge.pth").open("wb") as file:
        file.truncate(checkpoint.MAX_BYTES + 1)
    before = files_in(tmp_path)
    causes = {
        "other.pth": "not a DIFFSSR checkpoint",
        "list.pth": "no state_dict",
        "cut.pth": "cut short",
        "cut.safetensors": "cut short",
        "nan.safetensors": "not finite",
        "wide.safetensors": "limit",
        "deep.safetensors": "limit",
        "huge.pth": "limit",
        "missing.pth": "neither a file",
    }
    for name, cause in causes.items():
        cli("export", tmp_path / name, "--size", "8x8", "-o", tmp_path / "out.onnx").refused(cause)
    assert files_in(tmp_path) == before


def test_random_weights_never_give_a_picture(cli, drawn, tmp_path):
    images = drawn / "left/0.png", drawn / "right/0.png"
    cli("upscale", *images, "-o", tmp_path / "out", "--model", "paper-x2").refused("no weights")
    assert cli("export", "rt-x2", "--untrained", "--size", "8x8", "-o", tmp_path / "u.onnx").code == 0
    cli("upscale", *images, "-o", tmp_path / "out", "--model", tmp_path / "u.onnx").refused("random weights")
    assert files_in(tmp_path) == ["u.onnx"]
