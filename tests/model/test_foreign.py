import sys
from dataclasses import replace

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from diffssr import CheckError, DiffssrError
from diffssr.formats.artifacts import Foreign, is_foreign
from diffssr.model.weights import open_like, open_weights, original_weights
from diffssr.runtime.models import resolve
from tests.support.networks import Paired, Single, Step, save_onnx

IMAGE = torch.rand(2, 3, 13, 21, generator=torch.Generator().manual_seed(1))


def identity(model):
    return resolve(model).identity()


def opened(model):
    return open_weights(model, "This test")


def doubled(x):
    return F.interpolate(x, scale_factor=2)


def only(shape, function):
    return Step(lambda x: function(x.view(*shape, *x.shape[2:])))


@pytest.mark.parametrize(
    ("network", "layout", "expected"),
    [
        (Single(3), "batch", lambda net: net(IMAGE)),
        (Single(4, views=2), "channels", lambda net: net(IMAGE.view(1, 6, 13, 21)).view(2, 3, 52, 84)),
        (Paired(2), "pair", lambda net: torch.cat(net(IMAGE[:1], IMAGE[1:]))),
        (only((1, 3), doubled), "single", lambda _: doubled(IMAGE)),
        (only((1, 6), lambda x: {"sr": doubled(x), "disparity": x[:, :1]}), "channels", lambda _: doubled(IMAGE)),
    ],
)
def test_a_trial_call_finds_the_layout_and_the_scale(network, layout, expected, caplog):
    found = opened(network).network
    assert found.config.layout == layout and not caplog.records
    torch.testing.assert_close(found(IMAGE), expected(network))


def test_the_users_module_is_left_as_it_was():
    network = Single(body=nn.Sequential(nn.BatchNorm2d(8), nn.Dropout())).double()
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(network.head)  # which torch cannot copy
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    output = opened(nn.DataParallel(network)).network(IMAGE)
    assert network.training and all(p.requires_grad for p in network.parameters())
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(output, network.eval()(IMAGE.double()).float())


def test_sides_are_padded_to_the_multiple():
    network = Single(body=nn.Sequential(nn.PixelUnshuffle(4), nn.PixelShuffle(4)))
    with pytest.raises(DiffssrError, match=r"21x13.*--net-multiple"):
        opened(Foreign(network, multiple=1)).network(IMAGE)
    padded = F.pad(IMAGE, (0, 3, 0, 3), "reflect")
    torch.testing.assert_close(opened(Foreign(network, multiple=4)).network(IMAGE), network(padded)[..., :26, :42])


def test_a_network_that_drops_odd_rows_is_caught():
    with pytest.raises(DiffssrError, match=r"gave 40x24.*--net-multiple"):
        opened(Foreign(Step(lambda x: doubled(doubled(F.avg_pool2d(x, 2)))), multiple=1)).network(IMAGE)


def test_a_given_scale_crops_the_networks_own_padding():
    network = Step(lambda x: doubled(F.pad(x, (0, 3, 0, 3))))
    with pytest.raises(DiffssrError, match=r"134x70.*--net-scale"):
        opened(network)
    with pytest.raises(DiffssrError, match="not x4"):
        opened(Foreign(network, scale=4))
    torch.testing.assert_close(opened(Foreign(network, scale=2)).network(IMAGE), doubled(IMAGE))


def test_the_range_is_converted_and_a_wrong_one_is_noticed(caplog):
    network = Step(lambda x: doubled(x).round())
    output = opened(Foreign(network, range=255)).network(IMAGE)
    assert (output - doubled(IMAGE)).abs().max() <= 0.51 / 255 and not caplog.records
    opened(Foreign(network, range=1))
    assert "--net-range" in caplog.text


def test_nan_gives_no_picture():
    with pytest.raises(CheckError, match="not finite"):
        opened(Step(lambda x: doubled(x / x))).network.run(0 * IMAGE, {})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Foreign(Single(), layout="nhwc"), "--net-layout"),
        (lambda: Foreign(Single(), scale=0), "--net-scale"),
        (lambda: Foreign(Single(), multiple=10**9), "--net-multiple"),
        (lambda: Foreign(Single(), range=256), "1 or 255"),
        (lambda: Foreign("rt-x2", multiple=8), "Leave out"),
        (lambda: Foreign("missing.onnx"), "neither a file"),
        (lambda: opened(Foreign(Single(), layout="channels")), r"given \[1, 6, H, W\].*RuntimeError.*networks.py"),
        (lambda: opened(nn.Conv2d(3, 1, 1)), r"\[\[2, 1, 32, 64\]\], not two RGB views"),
        (lambda: opened(Single().state_dict()), "OrderedDict is not a model"),
        (lambda: open_weights(Single(), "This test", strip=2), "--strip"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(DiffssrError, match=words):
        make()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's project: an entry file, the architecture beside it, and its weights."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "their_arch.py").write_text("from tests.support.networks import Single as Net")
    (tmp_path / "net.py").write_text(
        "from pathlib import Path\nimport torch\nfrom their_arch import Net\n"
        "def make():\n"
        "    print('loading')\n"
        "    Path(__file__).with_name('ran').touch()\n"
        "    net = Net(body=torch.nn.ReLU())\n"
        "    net.load_state_dict(torch.load(Path(__file__).with_name('weights.pt')))\n"
        "    return net\n"
        "if __name__ == '__main__':\n    raise SystemExit\n"
    )
    torch.save(Single().state_dict(), tmp_path / "weights.pt")
    yield tmp_path
    sys.modules.pop("their_arch", None)


def test_a_file_is_run_only_when_the_user_names_it(folder, capsys):
    model = f"{folder}/net.py:make"
    assert resolve(model).spec is None and not (folder / "ran").exists()
    weights = opened(Foreign(model, multiple=4))
    assert capsys.readouterr().out == ""
    (folder / "ran").unlink()
    for origin in (weights.origin, replace(weights.origin, untrained=True), replace(weights.origin, convention=None)):
        assert original_weights(origin) is None
    assert not (folder / "ran").exists()
    assert open_like(model, weights.origin).origin == weights.origin


def test_the_identity_follows_the_weights_the_code_and_the_options(folder):
    model = f"{folder}/net.py:make"
    seen = [identity(model), identity(Foreign(model, multiple=4))]
    assert identity(model) == identity(Single()) == seen[0]
    state = Single().state_dict()
    state["head.weight"][0, 0, 0, 0] += 1e-6
    torch.save(state, folder / "weights.pt")
    seen.append(identity(model))
    (folder / "net.py").write_text((folder / "net.py").read_text().replace("ReLU", "GELU"))
    assert len({*seen, identity(model)}) == 4


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("def make():\n    return 1 / 0", ":make", r"ZeroDivisionError.*bad.py, line 2"),
        ("import absent_package", ":make", r"No module named 'absent_package'.*line 1"),
        ("def make(:", ":make", r"SyntaxError.*line 1"),
        ("raise SystemExit(0)", ":make", "SystemExit"),
        ("def make(width): ...", ":make", "no arguments"),
        ("def make(): ...", ":make", "gave a NoneType"),
        ("def build(): ...", ":make", r"has no make.*build"),
        ("", "", "names no function"),
        (None, ":make", "does not exist"),
    ],
)
def test_a_fault_in_the_file_is_placed(folder, text, name, words):
    if text is not None:
        (folder / "bad.py").write_text(text)
    with pytest.raises(DiffssrError, match=words):
        opened(f"{folder}/bad.py{name}")


def test_a_graph_of_free_size_runs_in_onnx_runtime(tmp_path):
    path = save_onnx(tmp_path / "theirs.onnx", Paired(), (1, 3, 8, 8), (1, 3, 8, 8), free=True)
    weights = opened(Foreign(path, multiple=2))
    torch.testing.assert_close(weights.network(IMAGE), opened(Foreign(Paired(), multiple=2)).network(IMAGE))
    assert original_weights(weights.origin).origin == weights.origin


def test_a_graph_of_one_size_pads_smaller_views_and_refuses_larger(tmp_path):
    network = opened(save_onnx(tmp_path / "theirs.onnx", Single(), (1, 3, 16, 24))).network
    assert (network.config.layout, network.fixed_size) == ("single", (24, 16))
    torch.testing.assert_close(network(IMAGE), Single()(F.pad(IMAGE, (0, 3, 0, 3), "reflect"))[..., :26, :42])
    with pytest.raises(DiffssrError, match="--size 24x16"):
        network(doubled(IMAGE))


def test_external_data_counts_and_is_missed(tmp_path):
    path = save_onnx(tmp_path / "theirs.onnx", Single(), (2, 3, 16, 24))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0)
    before, data = identity(path), (tmp_path / "data").read_bytes()
    (tmp_path / "data").write_bytes(bytes([data[0] ^ 1]) + data[1:])
    assert identity(path) != before
    (tmp_path / "data").unlink()
    with pytest.raises(DiffssrError, match="external data"):
        opened(path)


def test_a_damaged_graph_is_not_taken_for_a_foreign_one(tmp_path):
    whole = save_onnx(tmp_path / "theirs.onnx", Single(), (2, 3, 16, 24)).read_bytes()
    for content in (whole[:-200], b""):
        (tmp_path / "cut.onnx").write_bytes(content)
        assert not is_foreign(tmp_path / "cut.onnx")
