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

from diffssr import CheckError, DiffssrError, train_model
from diffssr.evaluation import crops
from diffssr.formats import shipped
from diffssr.model import checkpoint
from diffssr.model.nafssr import NafssrConfig
from diffssr.model.presets import PRESETS
from diffssr.train import store
from diffssr.train.batches import Batches
from diffssr.train.folder import claimed
from diffssr.train.recipe import RECIPES
from diffssr.train.state import State
from tests.support import making

QUICK = {"patch": "16x8", "batch": 1}
FLAGS = ["--patch", "16x8", "--batch", "1"]


def fingerprint(folder):
    return checkpoint.load(folder / "model.safetensors").origin.fingerprint


def test_training_learns_and_writes_a_curve(cli, data, tmp_path):
    results = [
        cli("train", "rt-x2", "--data", data, "-o", tmp_path / str(n), "--steps", n, *FLAGS, "--json").json
        for n in (1, 100)
    ]
    assert results[1]["held_out"] == ["1"] and results[1]["held_out_psnr"] > results[0]["held_out_psnr"] + 0.5
    curve = EventAccumulator(str(tmp_path / "100")).Reload()
    assert [event.step for event in curve.Scalars("loss")] == [50, 100] and curve.Scalars("held_out_psnr")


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
    subprocess.run(command("broken"), check=True)
    subprocess.run(command("unbroken"), check=True)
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
diffssr.train_model("rt-x2", sys.argv[1], "run", steps=6, patch="16x8", batch=1, differential=False)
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
        lambda self, step: fetch(self, step)._replace(**{"hr": np.float32("nan")} if step == 5 else {}),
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


def test_fine_tuning_says_whether_it_was_worth_it(cli, data, tmp_path):
    def train(folder, *flags):
        return cli("train", "rt-x2", "--data", data, "-o", tmp_path / folder, *FLAGS, *flags)

    tuning = "--init", "rt-x2", "--steps", 40, "--learning-rate", 0.0005
    scores, told = train("tuned", *tuning, "--json").json, train("tuned", *tuning)
    assert scores["bicubic_psnr"] < scores["before_psnr"] < scores["held_out_psnr"]
    assert f"before  {scores['before_psnr']:6.2f} dB" in told.out and "better than before" in told.out
    assert list(scores["native"]["methods"]) == ["no upscaling", "bicubic", "before", "after"]
    assert scores["native"]["verdict"] in told.out and making.load(scores["native_crops"]).size
    assert "random" not in told.out + told.err
    assert list(scores["native"]["scenes"]) == scores["held_out"]
    columns = np.pad(
        making.load(scores["crops"])[crops.CAPTION :], ((0, 0), (0, crops.GAP), (0, 0)), constant_values=255
    )
    bicubic, before, after, hr = np.split(columns.astype(float), 4, 1)
    assert np.square(bicubic - hr).mean() > np.square(before - hr).mean() > 0 and (before != after).any()
    fresh = train("fresh", "--steps", 1)
    assert "--init rt-x2" in fresh.err and "random weights" in fresh.out and "not worth it" in fresh.out


def test_the_covered_lens_weight_reaches_the_recipe(cli, data, tmp_path):
    arguments = "train", "rt-x2", "--data", data, "-o", tmp_path, "--steps", 1, *FLAGS, "--covered"
    cli(*arguments, -1).refused("--covered", "0 or more")
    assert checkpoint.load(cli(*arguments, 4, "--json").json["checkpoint"]).history[-1]["covered_weight"] == 4


def test_a_model_with_no_run_beside_it_is_not_replaced(cli, data, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"a month of training")
    cli("train", "rt-x2", "--data", data, "-o", tmp_path, "--steps", 1, *FLAGS).refused("no state.safetensors")
    assert (tmp_path / "model.safetensors").read_bytes() == b"a month of training"


def test_a_second_trainer_is_kept_out_of_the_folder(cli, data, tmp_path):
    arguments = "train", "rt-x2", "--data", data, "-o", tmp_path, "--steps", 1, *FLAGS
    with claimed(tmp_path):
        cli(*arguments).refused("Another training run")
    assert cli(*arguments).code == 0


@pytest.mark.parametrize("name", ["0.pixels", "0.texture", "index.json"])
def test_a_cut_store_is_filled_again(name, data, tmp_path):
    train_model("rt-x2", data, tmp_path, steps=1, **QUICK)
    whole = (file := tmp_path / ".pairs" / name).read_bytes()
    file.write_bytes(whole[:20])
    assert train_model("rt-x2", data, tmp_path, steps=1, **QUICK).steps == 1 and file.read_bytes() == whole


def test_a_run_outlives_changes_to_its_preset_recipe_and_shipped_start(data, tmp_path, monkeypatch):
    blind = replace(PRESETS["cam-x2"], takes_noise=False, strip=4)
    settings = {"init": "cam-x2", "steps": 4, "save_every": 2, **QUICK}
    advance, shipped_now = State.advance, shipped.checkpoints()
    with monkeypatch.context() as patch:
        patch.setitem(PRESETS, "cam-x2", blind)
        patch.setitem(RECIPES, "cam", replace(RECIPES["rt"], damaged=0.8, decoys=0.25, covered_weight=6))
        patch.setattr(shipped, "checkpoints", lambda: shipped_now | {"cam-x2": shipped_now["rt-x2"]})
        train_model("cam-x2", data, tmp_path / "unbroken", **settings)
        patch.setattr(State, "advance", lambda state, batch: advance(state, batch) if state.step < 3 else sys.exit())
        with pytest.raises(SystemExit):
            train_model("cam-x2", data, tmp_path / "broken", **settings)
    with pytest.raises(DiffssrError, match=r"other settings \(init\)"):
        train_model("cam-x2", data, tmp_path / "broken", **settings | {"init": "rt-x4"})
    resumed = train_model("cam-x2", data, tmp_path / "broken", **settings)
    assert checkpoint.load(resumed.checkpoint).network.config == blind and resumed.before_psnr is None
    assert fingerprint(tmp_path / "broken") == fingerprint(tmp_path / "unbroken")
    assert checkpoint.load(resumed.checkpoint).history[:-1] == checkpoint.load("rt-x2").history


def test_a_top_bottom_video_with_the_right_view_first_gives_the_same_pairs(cli, tmp_path):
    video = making.write_video(tmp_path / "v.mp4", [np.vstack(making.drawn_pair(0).stacked()[::-1])])
    arguments = "train", "rt-x2", "--data", video, "--top-bottom", "--steps", 1, *FLAGS
    assert "--swap" in cli(*arguments, "-o", tmp_path / "crossed").err
    assert "--swap" not in cli(*arguments, "--swap", "-o", tmp_path / "run").err
    assert np.nanmedian(np.fromfile(tmp_path / "run/.pairs/0.pixels", store.PIXEL)["disparity"]) == 8
    cli(*arguments, "-o", tmp_path / "run").refused("other settings (data)")


def test_nafssr_is_fine_tuned_and_a_foreign_network_is_refused(cli, data, tmp_path):
    start = making.save_active_network(tmp_path / "naf.safetensors", config := NafssrConfig(2, 8, 1))
    tuned = checkpoint.load(train_model(start, data, tmp_path / "run", steps=2, **QUICK).checkpoint)
    assert tuned.network.config == config and tuned.origin.fingerprint != checkpoint.load(start).origin.fingerprint
    (tmp_path / "net.py").write_text("raise SystemExit")
    for model in ((f"{tmp_path}/net.py:make",), ("rt-x2", "--init", f"{tmp_path}/net.py:make")):
        cli("train", *model, "--data", data, "-o", tmp_path / "other").refused("Cannot train", "its own code")
    with pytest.raises(DiffssrError, match="Cannot train Upsample"):
        train_model(torch.nn.Upsample(scale_factor=2), data, tmp_path / "other")
