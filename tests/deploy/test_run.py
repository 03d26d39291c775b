import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from diffssr import load_runner
from diffssr.deploy import cost
from diffssr.deploy import run as deploy
from diffssr.engines import cuda, library
from diffssr.evaluation.metrics import pair_psnr
from diffssr.model import checkpoint
from tests.support import making

no_gpu = pytest.mark.skipif(cuda.find_gpu() is not None, reason="this is what a machine without a GPU does")
needs_rtx = pytest.mark.skipif(not library.installed(library.RTX), reason="needs the rtx extra")
SCRIPTS = Path(__file__).parents[2] / "scripts"


@no_gpu
def test_a_bundle_runs_on_the_cpu_and_says_so(bundle, lr, caplog):
    pair = lr.crop(100, 100, 96, 64)
    with load_runner(bundle) as runner, load_runner("rt-x2") as pytorch:
        assert runner.backend == "onnxruntime-cpu" and pair_psnr(runner(pair), pytorch(pair)) > 55
    assert "on the CPU with ONNX Runtime, as there is no NVIDIA GPU" in caplog.text


@no_gpu
@needs_rtx
def test_deploy_warns_of_a_heavy_model_and_an_engine_that_did_not_run(cli, paper_file, tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "LIVE_MS", 0.01)
    weights = shutil.copy(paper_file, tmp_path / "<b>&.safetensors")
    result = cli("deploy", weights, "--size", "40x24", "-o", tmp_path / "b", "--sm", 86, "--json").json
    assert [(c["name"], c["status"]) for c in result["checks"]] == [
        ("fp16.onnx", "passed"),
        ("fp16.engine", "compiled, not run"),
    ]
    assert "Too heavy to run live" in result["warnings"][0] and "No engine ran" in result["warnings"][1]
    assert "<b>" not in (tmp_path / "b/report.html").read_text()
    assert cli("verify", tmp_path / "b").code == 0


def test_a_failed_deploy_keeps_the_earlier_bundle(cli, bundle, paper_file, tmp_path, monkeypatch):
    earlier = shutil.copytree(bundle, tmp_path / "b")
    other = checkpoint.load(making.save_active_network(tmp_path / "other.safetensors", making.SMALL_PAPER, 1))
    export = deploy.exported
    monkeypatch.setattr(deploy, "exported", lambda _, size: export(other, size))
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


@needs_rtx
def test_the_three_scripts(tmp_path):
    def script(name, *arguments):
        command = [sys.executable, SCRIPTS / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    making.write_video(tmp_path / "v.mp4", making.counting_images(3))
    assert "passed" in script("export_onnx.py", "rt-x2", "32x32", "g.onnx")
    assert "compiled, not run" in script("build_engine.py", "g.onnx", "g.engine", "--sm", "86")
    assert script("run_stereo.py", "v.mp4", "--model", "g.onnx").count("two views of 64x64") == 3
