import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from diffssr import StereoPair, deploy_bundle, load_runner
from diffssr.core.pair import Size
from diffssr.data.footage import Footage
from diffssr.deploy import assessment, cost
from diffssr.deploy import run as deploy
from diffssr.engines import cuda, library
from diffssr.evaluation.metrics import pair_psnr
from diffssr.formats.bundle import read_bundle
from diffssr.model import checkpoint
from diffssr.model.compact import CompactConfig
from diffssr.rig.grids import Patch
from diffssr.rig.rig import Rig
from diffssr.runtime.denoise import served_level
from tests.support import making
from tests.support.fake_gpu import FakeGpu
from tests.support.warping import recorded, simulated_rig

no_gpu = pytest.mark.skipif(cuda.find_gpu() is not None, reason="this is what a machine without a GPU does")
needs_rtx = pytest.mark.skipif(not library.installed(library.RTX), reason="needs the rtx extra")
SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def quick(tmp_path, monkeypatch):
    """One small scene to check on. The compiler is left out of the costs."""
    monkeypatch.setattr(
        library, "installed", lambda name, installed=library.installed: name != library.RTX and installed(name)
    )
    return making.write_pairs(tmp_path / "quick", 1, width=64, height=32)


@no_gpu
def test_a_bundle_runs_on_the_cpu_and_says_so(bundle, lr, caplog):
    pair = lr.crop(100, 100, 96, 64)
    with load_runner(bundle) as runner, load_runner("rt-x2", backend="pytorch") as pytorch:
        assert runner.backend == "onnxruntime-cpu" and pair_psnr(runner(pair), pytorch(pair)) > 55
    assert "on the CPU with ONNX Runtime, as there is no NVIDIA GPU" in caplog.text


@no_gpu
@needs_rtx
def test_deploy_warns_of_a_heavy_model_and_an_engine_that_did_not_run(cli, paper_file, tmp_path, monkeypatch):
    for module in (cost, assessment, deploy):
        monkeypatch.setattr(module, "LIVE_MS", 0.01)
    weights = shutil.copy(paper_file, tmp_path / "<b>&.safetensors")
    result = cli("deploy", weights, "--size", "40x24", "-o", tmp_path / "b", "--sm", 86, "--json").json
    assert [(c["name"], c["status"]) for c in result["checks"]] == [
        ("fp16.onnx", "passed"),
        ("fp16.engine", "compiled, not run"),
    ]
    assert "too heavy to run live" in result["verdict"]["headline"] and "No engine ran" in str(result["warnings"])
    page = (tmp_path / "b/report.html").read_text()
    assert "<b>&.safetensors" not in page and "&lt;b&gt;&amp;.safetensors" in page
    assert cli("verify", tmp_path / "b").code == 0


def test_a_failed_deploy_keeps_the_earlier_bundle(cli, bundle, paper_file, tmp_path, monkeypatch):
    earlier = shutil.copytree(bundle, tmp_path / "b")
    other = checkpoint.load(making.save_active_network(tmp_path / "other.safetensors", making.SMALL_PAPER, 1))
    export = deploy.exported
    monkeypatch.setattr(deploy, "exported", lambda _, size, **inputs: export(other, size, **inputs))
    before = making.files_in(tmp_path)
    result = cli("deploy", paper_file, "--size", "40x24", "-o", earlier)
    assert result.code == 1 and "No bundle was written" in result.err
    assert (
        making.files_in(tmp_path) == before
        and (earlier / "fp16.onnx").read_bytes() == (bundle / "fp16.onnx").read_bytes()
    )


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "report.html"])
def test_deploy_replaces_nothing_but_a_bundle(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    cli("deploy", "--size", "8x8", "-o", tmp_path).refused("not a bundle's")
    assert making.files_in(tmp_path) == [name]


def test_a_damaged_bundle_is_caught(cli, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "b")
    manifest = json.loads((copy / "manifest.json").read_text())

    def refused(fields, *words):
        (copy / "manifest.json").write_text(json.dumps(manifest | fields))
        cli("verify", copy).refused(*words)

    refused({"version": 99}, "bundle format 99", "Upgrade")
    refused({"graphs": {"../outside": manifest["graphs"]["fp16"]}}, "damaged")
    refused({"sha256": None}, "damaged")
    refused({"padding": " " * 10**7}, "limit")
    (copy / "reference.npz").rename(tmp_path / "outside.npz")
    refused({}, "reference.npz is missing")
    (copy / "reference.npz").symlink_to(tmp_path / "outside.npz")
    refused({}, "outside its bundle")
    (copy / "int8.onnx").write_bytes((bundle / "int8.onnx").read_bytes().replace(b"Relu", b"Tanh"))
    refused({}, "int8.onnx", "hash")


def test_a_file_that_arrives_during_deploy_is_kept(bundle, tmp_path, monkeypatch, quick):
    earlier, report = shutil.copytree(bundle, tmp_path / "b"), deploy.write_report

    def meanwhile(*arguments, **options):
        (earlier / "notes.txt").write_text("mine")
        report(*arguments, **options)

    monkeypatch.setattr(deploy, "write_report", meanwhile)
    deploy_bundle(size="32x16", output=earlier, unfused=False, data=quick)
    assert read_bundle(earlier).spec.size == (32, 16) and (earlier / "notes.txt").read_text() == "mine"


def test_a_host_whose_gpu_cannot_build_still_deploys(cli, tmp_path, monkeypatch, quick):
    FakeGpu(monkeypatch).free_memory = 10**8
    result = cli("deploy", "--size", "32x16", "--no-unfused", "--data", quick, "-o", tmp_path / "bundle", "--json")
    assert read_bundle(tmp_path / "bundle").graphs and "GB is free" in str(result.json["verdict"]["findings"])


def test_a_bundle_for_a_rig_rectifies_in_its_graph_and_that_graph_serves_without_one(hr, tmp_path, quick):
    rig = simulated_rig("wide", (96, 64))
    for seed in range(3):
        making.save_pair(tmp_path / "raw" / str(seed), recorded(making.drawn_pair(seed), rig, corner=(60, 40)))
    options = {"int8": True, "data": tmp_path / "raw", "unfused": False, "triton": tmp_path / "triton"}
    result = deploy_bundle("rt-x2", size="96x64", output=tmp_path / "b", rig=(rectifier := Rig.of(rig)), **options)
    assert all(spec.grids for spec in read_bundle(result.bundle).graphs.values())
    assert [check.status for check in result.checks if check.name.endswith(".onnx")] == ["passed"] * 2
    served = np.load(tmp_path / "triton/diffssr_onnxruntime/output_grid.npy")
    assert np.array_equal(served, Patch.of(rig, rig.size, rig.size).grids(2).output_grid)
    raw = recorded(hr, rig, corner=(300, 200))
    for model, given in ((result.bundle, rectifier), (result.bundle / "fp16.onnx", ())):
        with load_runner(model, backend="onnxruntime") as runner:
            assert pair_psnr(runner(raw), load_runner("rt-x2", rig=given, backend="pytorch")(raw)) > 55


def test_a_region_sets_the_graphs_size(tmp_path, quick):
    rectifier, roi = Rig.of(simulated_rig("wide", (752, 480))), "300,200,40,24"
    making.save_pair(tmp_path / "raw", making.drawn_pair(0, 752, 480))
    options = {"rig": rectifier, "roi": roi}
    result = deploy_bundle(size="752x480", output=tmp_path / "b", unfused=False, data=tmp_path / "raw", **options)
    assert read_bundle(result.bundle).spec.size == (48, 32)
    assert load_runner(result.bundle, backend="onnxruntime", **options).passes(Size(752, 480)) == 1


def test_tritons_noise_level_is_measured_or_the_default(tmp_path, cli):
    levels = np.random.default_rng(0).normal(128, 6, (2, 64, 96, 3)).round().astype(np.uint8)
    making.save_pair(tmp_path / "noisy", StereoPair(*levels))
    footage = Footage(tmp_path / "noisy")
    assert served_level(None) == 2
    assert served_level(footage) == pytest.approx(6, rel=0.2)
    cli("deploy", "rt-x2", "--size", "8x8", "--denoise", 3, "-o", tmp_path / "b").refused("Leave out --denoise")


def test_a_new_bundle_measures_the_noise_as_its_network_does_and_triton_gets_a_fixed_level(tmp_path):
    weights = making.save_active_network(tmp_path / "w.safetensors", CompactConfig(2, 8, 8, (1,), takes_noise=True))
    options = {"size": "64x48", "unfused": False, "triton": tmp_path / "models"}
    bundle = deploy_bundle(weights, output=tmp_path / "b", **options).bundle
    pair = StereoPair(*np.random.default_rng(0).normal(128, 20, (2, 48, 64, 3)).round().astype(np.uint8))
    measured, fixed = (load_runner(weights, denoise=level)(pair) for level in (None, 2))
    assert pair_psnr(load_runner(bundle)(pair), measured) > 55 > 50 > pair_psnr(measured, fixed)
    served = load_runner(tmp_path / "models/diffssr_onnxruntime/1/model.onnx")
    assert pair_psnr(served(pair), fixed) > 55 and list(served.spec.input_shapes()) == ["stereo"]


def test_a_baked_level_is_the_one_that_is_checked(tmp_path, quick):
    weights = making.save_active_network(tmp_path / "w.safetensors", CompactConfig(2, 8, 8, (1,), takes_noise=True))
    result = deploy_bundle(weights, size="32x16", output=tmp_path / "b", denoise=20, unfused=False, data=quick)
    assert read_bundle(result.bundle).spec.denoise == 20 and result.checks[0].status == "passed"
    pair = making.drawn_pair(0, 32, 16)
    output = load_runner(result.bundle, backend="onnxruntime")(pair)
    told, untold = (pair_psnr(output, load_runner(weights, denoise=level)(pair)) for level in (20, 0))
    assert told > 55 > 50 > untold


OWN = """
import torch
from torch import nn

class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.depthwise = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.last = nn.Conv2d(8, 27, 1)

    def forward(self, x):
        detail = nn.functional.pixel_shuffle(self.last(self.depthwise(self.first(x).relu())), 3)
        return nn.functional.interpolate(x, scale_factor=3, mode="bilinear") + detail / 20

def build():
    open(__file__ + ".runs", "a").write("x")
    torch.manual_seed(0)
    return Own()
"""


def test_a_network_of_ones_own_deploys_with_int8_and_runs_only_when_named(cli, tmp_path, quick):
    (tmp_path / "own.py").write_text(OWN)
    model, data = f"{tmp_path}/own.py:build", making.write_pairs(tmp_path / "data", 3, width=216, height=120)
    result = cli("deploy", model, "--size", "72x40", "--int8", "--data", data, "-o", tmp_path / "b", "--json")
    assert result.code == 0, result.err
    first, last = sorted(result.json["int8"]["sensitivity"])
    assert "first" in first and "last" in last and read_bundle(tmp_path / "b").spec.scale == 3
    assert cli("verify", tmp_path / "b").code == 0
    cli("verify", tmp_path / "b/int8.onnx").refused("--against", "FILE.py:NAME")
    assert (tmp_path / "own.py.runs").read_text() == "x"
    assert cli("verify", tmp_path / "b/int8.onnx", "--against", model, "--data", data).code == 0


@needs_rtx
def test_the_three_scripts(tmp_path):
    def script(name, *arguments):
        command = [sys.executable, SCRIPTS / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    making.write_video(tmp_path / "v.mp4", making.counting_images(3))
    assert "passed" in script("export_onnx.py", "rt-x2", "32x32", "g.onnx")
    assert "compiled, not run" in script("build_engine.py", "g.onnx", "g.engine", "--sm", "86")
    assert script("run_stereo.py", "v.mp4", "--model", "g.onnx").count("two views of 64x64") == 3


def test_too_few_pairs_for_int8_are_refused_before_the_export(cli, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(deploy, "exported", lambda *_, **__: pytest.fail("the model was exported"))
    cli("deploy", "--size", "32x32", "--int8", "--data", quick, "-o", tmp_path / "out").refused("too few")


def test_a_bundle_notes_that_its_camera_is_grey_and_the_terminal_gives_its_estimate(cli, tmp_path):
    for name, view in zip(("l.png", "r.png"), making.drawn_pair(0, 64, 32).views, strict=True):
        making.save(tmp_path / "data" / name, view[..., 1])
    result = cli(
        "deploy", "lite-x2", "--size", "64x32", "--no-unfused", "--data", tmp_path / "data", "-o", tmp_path / "b"
    )
    assert read_bundle(tmp_path / "b").camera.grey and "FP16 is estimated at" in result.out
