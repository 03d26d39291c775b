import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from diffssr import CheckError, train_model
from diffssr.core.pair import Size
from diffssr.data.footage import Footage
from diffssr.model import checkpoint
from diffssr.model.architectures import create
from diffssr.model.presets import PRESETS
from diffssr.train import store
from diffssr.train.batches import Batches
from diffssr.train.loss import match_loss, training_loss
from diffssr.train.recipe import RECIPES
from diffssr.train.state import State
from diffssr.train.transfer import transfer
from tests.support import making

QUICK = {"patch": "16x8", "batch": 1}
FLAGS = ["--patch", "16x8", "--batch", "1"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return making.write_pairs(tmp_path_factory.mktemp("pairs"), 3, ("{}_L.png", "{}_R.png"), width=128, height=64)


@pytest.fixture(scope="module")
def sources(data, tmp_path_factory):
    return store.prepare(tmp_path_factory.mktemp("run") / "pairs", "", Footage(data), (1,), Size(8, 8))


def fingerprint(folder):
    return checkpoint.load(folder / "model.safetensors").origin.fingerprint


def test_training_learns_and_writes_a_curve(cli, data, tmp_path):
    results = [
        cli("train", "rt-x2", "--data", data, "-o", tmp_path / str(n), "--steps", n, *FLAGS, "--json").json
        for n in (1, 150)
    ]
    assert results[1]["held_out"] == ["1"] and results[1]["held_out_psnr"] > results[0]["held_out_psnr"] + 0.5
    curve = EventAccumulator(str(tmp_path / "150")).Reload()
    assert [event.step for event in curve.Scalars("loss")] == [50, 100, 150] and curve.Scalars("held_out_psnr")


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path):
    def command(name):
        arguments = [
            "train",
            "cam-x2",
            "--data",
            data,
            "-o",
            tmp_path / name,
            "--steps",
            "45",
            "--save-every",
            "4",
            *FLAGS,
        ]
        return [sys.executable, "-m", "diffssr", *arguments]

    def steps_done():
        path = tmp_path / "broken/state.safetensors"
        return json.loads(checkpoint.read_tensors(path)[1])["step"] if path.exists() else 0

    with subprocess.Popen(command("broken")) as process:
        while steps_done() < 8 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 8 <= steps_done() < 45
    for name in ("broken", "unbroken"):
        subprocess.run(command(name), check=True)
    assert fingerprint(tmp_path / "broken") == fingerprint(tmp_path / "unbroken")


def test_the_paper_recipe_fine_tunes_and_resumes_exactly(paper_file, data, tmp_path, monkeypatch):
    train_model(paper_file, data, tmp_path / "unbroken", steps=8, **QUICK)
    advance = State.advance

    def interrupted(state, batch):
        if state.step == 5:
            raise KeyboardInterrupt
        return advance(state, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(State, "advance", interrupted)
        train_model(paper_file, data, tmp_path / "broken", steps=8, save_every=2, **QUICK)
    result = train_model(paper_file, data, tmp_path / "broken", steps=8, **QUICK)
    assert (
        fingerprint(tmp_path / "broken")
        == fingerprint(tmp_path / "unbroken")
        != checkpoint.load(paper_file).origin.fingerprint
    )
    assert checkpoint.load(result.checkpoint).history[-1]["optimizer"] == "adam"


RANK = """
import hashlib, os, pathlib, sys
import diffssr
from diffssr.train.state import State

advance, seen = State.advance, []
def watched(state, batch):
    loss = advance(state, batch)
    weights = b"".join(p.detach().numpy().tobytes() for p in state.network.parameters())
    seen.append(" ".join(hashlib.md5(data).hexdigest() for data in (batch.lr.numpy().tobytes(), weights)))
    return loss
State.advance = watched
diffssr.train_model("rt-x2", sys.argv[1], "run", steps=6, patch="16x8", batch=1)
pathlib.Path(os.environ["RANK"]).write_text(seen[-1])
"""


def test_two_processes_see_different_data_and_end_equal(data, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, *launch, "rank.py", data], cwd=tmp_path, env=environment, check=True, timeout=300)
    (data_0, weights_0), (data_1, weights_1) = ((tmp_path / rank).read_text().split() for rank in "01")
    assert data_0 != data_1 and weights_0 == weights_1


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_checkpoint(data, tmp_path, monkeypatch):
    fetch = Batches.__getitem__
    monkeypatch.setattr(
        Batches,
        "__getitem__",
        lambda self, step: fetch(self, step)._replace(**{"truth": np.float32("nan")} if step == 5 else {}),
    )
    with pytest.raises(CheckError, match="not finite at step 6"):
        train_model("rt-x2", data, tmp_path, steps=9, save_every=2, **QUICK)
    assert checkpoint.load(tmp_path / "model.safetensors").history[-1]["steps_done"] == 4


def test_a_video_trains_and_a_folder_keeps_its_run(cli, tmp_path):
    video = making.write_video(
        tmp_path / "v.mp4", [np.hstack(making.drawn_pair(i, 96, 64).stacked()) for i in range(7)]
    )
    arguments = ("train", "rt-x4", "--init", "rt-x2", "--data", video, "-o", tmp_path / "run", *FLAGS)
    assert cli(*arguments, "--steps", 2, "--json").json["held_out"] == ["frame 5 of v.mp4"]
    cli(*arguments, "--steps", 3).refused("other settings (steps)")


def test_bad_data_is_named_before_training(cli, tmp_path):
    def train(*words):
        cli("train", "rt-x2", "--data", tmp_path / "data", "-o", tmp_path / "run").refused(*words)
        assert not list(tmp_path.glob("run/*.safetensors"))

    (tmp_path / "data").mkdir()
    train("no stereo pairs")
    making.write_pairs(tmp_path / "data", 2)
    making.save(tmp_path / "data/left/tiny.png", making.noise_pair(20, 20).left)
    train("No other view", "tiny.png")
    making.save(tmp_path / "data/right/tiny.png", making.noise_pair(20, 20).left)
    train("tiny is 20x20", "--patch")


def test_the_flow_points_at_the_match(sources):
    batches = Batches(sources.training, replace(RECIPES["rt"], decoys=0, patch=Size(32, 16), batch=8), 2)
    _, hr, flow, _ = batches[0]
    for i, shifts in enumerate(flow):
        shift = round(2 * float(np.nanmedian(shifts[..., 0])))
        assert np.array_equal(hr[i, ..., 24:40], hr[8 + i, ..., 24 + shift : 40 + shift])


def test_the_flow_still_points_at_the_match_in_a_warped_pair(sources):
    recipe = replace(RECIPES["rt"], decoys=0, patch=Size(32, 16), batch=8)
    _, hr, flow, _ = Batches(sources.training, replace(recipe, warped=1), 2)[0]
    assert not np.array_equal(hr, Batches(sources.training, recipe, 2)[0].hr)
    for i, shifts in enumerate(flow):
        errors = {s: np.abs(hr[i, ..., 24:40] - hr[8 + i, ..., 24 + s : 40 + s]).mean() for s in range(-24, 25)}
        assert min(errors, key=errors.get) == pytest.approx(2 * np.nanmedian(shifts[..., 0]), abs=0.75)


def test_damaged_pairs_also_get_exact_copies_and_even_blanks(sources):
    recipe = replace(RECIPES["cam"], decoys=1, damaged=1, patch=Size(16, 8), batch=40)
    first, second = np.split(Batches(sources.training, recipe, 2)[0].lr, 2)
    assert any(map(np.array_equal, first, second)) and any(np.ptp(view) == 0 for view in second)


def test_covered_marks_the_useless_views_but_not_the_copies(sources):
    for decoys in (0, 1):
        batch = Batches(sources.training, replace(RECIPES["cam"], decoys=decoys, patch=Size(16, 8), batch=40), 2)[0]
        assert list(batch.covered) == [
            bool(decoys) and not np.array_equal(*p) for p in zip(*np.split(batch.lr, 2), strict=True)
        ]


def test_a_covered_lens_costs_by_how_far_it_moves_the_other_view():
    network, recipe = (
        making.active_network(PRESETS["cam-x2"]),
        replace(RECIPES["cam"], match_weight=0, charbonnier=1e-9),
    )
    lr, hr, flow = torch.rand(4, 3, 8, 16), torch.rand(4, 3, 16, 32), torch.zeros(2, 8, 16, 2)
    plain, covered = (training_loss(network, lr, hr, flow, torch.tensor([False, c]), recipe) for c in (False, True))
    drift = float((network(lr[[1, 3]])[0] - network(lr[[1, 1]])[0]).abs().mean())
    assert float(covered - plain) == pytest.approx(recipe.covered_weight * drift / 4, rel=1e-3) and drift > 1e-3


def test_sunlight_burns_out_the_truth_before_it_is_shrunk(sources):
    plain, lit = (
        Batches(sources.training, replace(RECIPES["rt"], decoys=0, sunlit=share, patch=Size(32, 16), batch=20), 2)[0]
        for share in (0, 1)
    )
    assert np.mean(lit.hr == 1) > np.mean(plain.hr == 1) + 0.05
    assert lit.lr.mean() == pytest.approx(lit.hr.mean(), abs=0.005)


def test_the_match_loss_is_least_at_the_true_match():
    first = 5 * torch.eye(16).reshape(1, 2, 8, 16)
    descriptors = torch.cat([first, first.roll((1, 2), (1, 2))])
    losses = [
        match_loss(descriptors, torch.tensor(flow).expand(1, 2, 8, 2), 2)
        for flow in ((2.0, 1.0), (2.0, 0.0), (-2.0, 1.0))
    ]
    assert losses[0] < 1e-3 and min(losses[1:]) > 5


def test_a_grown_network_starts_as_good_as_its_source():
    source, grown, x = (
        making.active_network(replace(PRESETS["rt-x2"], mlp_kernel=1)),
        create(replace(PRESETS["hq-x2"], hidden=48, two_pass=False)),
        torch.rand(2, 3, 8, 16),
    )
    transfer(source, grown)
    assert torch.allclose(grown(x), source(x), atol=1e-5)


def test_a_second_pass_starts_as_the_mean_of_upright_and_turned():
    source, x = making.active_network(PRESETS["rt-x4"]), torch.rand(2, 3, 8, 16)
    grown = create(replace(source.config, two_pass=True))
    transfer(source, grown)
    assert torch.allclose(grown(x), (source(x) + source(x.flip(2, 3)).flip(2, 3)) / 2, atol=1e-5)
