import json
import re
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


def test_the_report_stands_alone_and_covers_each_precision(bundle):
    page = (bundle / "report.html").read_text()
    assert not re.search(r"""(src|href)=["'](?!data:)""", page)
    assert all(text in page for text in ("fp16.onnx", "int8.onnx", "int8 error", "stages.0.0/Conv_1", "lower bound"))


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


def test_the_floor_is_estimated_without_the_compiler(graph, monkeypatch):
    monkeypatch.setattr(library, "installed", lambda _: False)
    estimate = cost.inspect_graph(graph)
    assert estimate.kernels is None and "estimated" in estimate.method
    assert 0.2 < estimate.floor_ms[cost.LIVE_BOARD] < 20 * 96 * 64 / (640 * 360) and cost.live_advice(estimate) is None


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

    refused({"version": 2}, "bundle format 2", "Upgrade")
    refused({"graphs": {"../outside": manifest["graphs"]["fp16"]}}, "damaged")
    refused({"sha256": None}, "damaged")
    refused({"padding": " " * 10**7}, "limit")
    (copy / "reference.npz").rename(tmp_path / "outside.npz")
    refused({}, "reference.npz is missing")
    (copy / "reference.npz").symlink_to(tmp_path / "outside.npz")
    refused({}, "outside its bundle")
    (copy / "int8.onnx").write_bytes((bundle / "int8.onnx").read_bytes().replace(b"Relu", b"Tanh"))
    refused({}, "int8.onnx", "hash")


def test_bench_times_each_backend_side_by_side(cli, bundle):
    result = cli("bench", bundle, "--runs", 3, "--no-compile", "--json").json
    rows = {row["name"]: row for row in result["rows"]}
    for name in ("PyTorch, eager", "unfused, ONNX Runtime", "fp16, ONNX Runtime"):
        assert rows[name]["runs"] == 3 and 0 < rows[name]["p50"] <= rows[name]["p99"] and rows[name]["bare_p50"] > 0
    assert rows["fp16, TensorRT"]["skipped"] == library.why_no_engine()
    assert {"gpu", "tensorrt", "torch", "cpu"} <= set(result["machine"])


@no_gpu
def test_selftest_says_why_each_step_cannot_run(cli, paper_file, tmp_path):
    result = cli("selftest", paper_file, "--size", "16x16", "--seconds", 0.01, "-o", tmp_path / "r.json")
    steps = {s["name"]: (s["status"], s["result"]) for s in json.loads((tmp_path / "r.json").read_text())["steps"]}
    assert result.code == 0 and steps["fp32 graph"][0] == steps["side by side"][0] == "done"
    assert "no NVIDIA GPU" in steps["fp16 build"][1] and "--data" in steps["int8 graph"][1]
    assert steps["fp16 parity"][0] == "skipped"


@needs_rtx
def test_the_three_scripts(tmp_path):
    def script(name, *arguments):
        command = [sys.executable, SCRIPTS / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    making.write_video(tmp_path / "v.mp4", making.counting_images(3))
    assert "passed" in script("export_onnx.py", "rt-x2", "32x32", "g.onnx")
    assert "compiled, not run" in script("build_engine.py", "g.onnx", "g.engine", "--sm", "86")
    assert script("run_stereo.py", "v.mp4", "--model", "g.onnx").count("two views of 64x64") == 3
