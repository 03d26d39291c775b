import json
import subprocess
import sys

import pytest

from diffssr import check_hardware
from diffssr.engines import library, slot
from tests.support.toys import toy_bundle

# A device: the stand-in GPU, and no torch. Polygraphy's process is left to the other tests.
DEVICE = """
import sys, pytest
sys.modules["torch"] = None
from diffssr.cli.main import run
from diffssr.engines import polygraphy_job
from tests.support.fake_gpu import FakeGpu
def absent(*_):
    raise polygraphy_job.NoRuntimeError("no libcudart")
FakeGpu(pytest.MonkeyPatch())
polygraphy_job.run_engine = absent
sys.exit(run(sys.argv[1:]))
"""


def read(path):
    return {step["name"]: (step["status"], step["result"]) for step in json.loads(path.read_text())["steps"]}


@pytest.fixture
def untimed(monkeypatch):
    """Each timing of Polygraphy's runner would start another process."""
    monkeypatch.setattr("diffssr.diagnostics.bench.Bench._polygraphy", lambda *_, **__: ())


@pytest.mark.skipif(library.why_no_engine() is None, reason="this is what a machine without a GPU is told")
def test_it_says_why_each_step_cannot_run(cli, toy, tmp_path):
    assert cli("selftest", toy, "--seconds", 0.01, "-o", tmp_path / "r.json").code == 0
    steps = read(tmp_path / "r.json")
    assert steps["fp16 graph"][0] == steps["side by side"][0] == "done" and "no fp32 graph" in steps["fp32 graph"][1]
    assert "no NVIDIA GPU" in steps["fp16 build"][1] and steps["parity"][0] == steps["fp16 runners"][0] == "skipped"
    cli("selftest", toy, "--size", "8x8", "-o", tmp_path / "r.json").refused("takes 16x8")
    cli("selftest", toy, "--data", tmp_path / "typo", "-o", tmp_path / "r.json").refused("typo does not exist")
    cli("selftest", toy / "fp16.onnx", "-o", tmp_path / "r.json").refused("not a network or a bundle")


def test_a_shipped_name_is_tested_and_timed_with_no_torch(tmp_path):
    arguments = "selftest", "rt-x2", "--size", "32x16", "--seconds", "0.01", "-o", tmp_path / "r.json"
    done = subprocess.run([sys.executable, "-c", DEVICE, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    steps = read(tmp_path / "r.json")
    for name in ("fp16", "int8", "rig"):
        assert [steps[f"{name} {step}"][0] for step in ("build", "parity", "latency")] == ["done"] * 3
        assert "fused attentions: 3" in steps[f"{name} build"][1] and steps[f"{name} runners"][0] == "skipped"
    assert "`host` extra" in steps["fp32 graph"][1] and "shipped ranges" in steps["int8 graph"][1]
    rows = {row["name"]: row for row in steps["side by side"][1]["rows"]}
    assert "`host` extra" in rows["plain trace"]["skipped"] and "`host` extra" in rows["PyTorch, eager"]["skipped"]
    assert rows["fallback, TensorRT"]["runs"] and rows["fp16, TensorRT, overlapped"]["runs"]


def test_polygraphys_real_runner_shows_up_a_fault_in_ours(gpu, untimed, tmp_path, monkeypatch):
    bundle, gpu.integrated = toy_bundle(tmp_path / "toy", ["fp16"], grids=True, noise_input=True), True
    steps = {step.name: step for step in check_hardware(bundle, output=tmp_path / "r.json", seconds=0.01)}
    assert steps["fp16 runners"].result == "identical" and steps["parity"].status == "done"
    assert steps["fp16 latency"].result["bare_p99"] > 0 and len(steps["fp16 latency"].result["ways"]) == 3
    assert "Fake Orin" in json.loads((tmp_path / "r.json").read_text())["machine"]["gpu"]

    def hasty(self, inputs, submit=slot.Slot.submit):
        self._flight = None
        return submit(self, inputs)

    # One pair at a time, which is all that parity runs, this fault is harmless.
    monkeypatch.setattr(slot.Slot, "submit", hasty)
    steps = {step.name: step for step in check_hardware(bundle, output=tmp_path / "r.json", seconds=0.01)}
    assert steps["fp16 runners"].status == "failed" and "differ in" in steps["fp16 runners"].result
    assert steps["parity"].status == "done"


def test_an_engine_that_faults_fails_its_steps(gpu, cli, tmp_path):
    gpu.faulty = {"fp16"}
    assert (
        cli("selftest", toy_bundle(tmp_path / "toy", ["fp16"]), "--seconds", 0.01, "-o", tmp_path / "r.json").code == 1
    )
    assert {read(tmp_path / "r.json")[name][0] for name in ("fp16 runners", "fp16 latency", "parity")} == {"failed"}
