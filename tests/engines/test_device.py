"""The device's logic, on the stand-in in fake_gpu.py."""

import inspect
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver

from diffssr import CheckError, DiffssrError, build_engine, check_hardware, load_runner, open_stream
from diffssr.diagnostics import doctor
from diffssr.engines import cache
from diffssr.engines.runner import TensorRtRunner
from diffssr.evaluation.metrics import pair_psnr
from diffssr.formats.bundle import read_bundle
from tests.support.fake_gpu import FakeGpu
from tests.support.making import noise_pair


@pytest.fixture
def gpu(monkeypatch, bundle, graph):
    gpu = FakeGpu(monkeypatch)
    yield gpu
    assert not gpu.leaks()


@pytest.fixture
def engine(gpu, graph, tmp_path):
    return build_engine(graph, tmp_path / "e.engine")[0]


@pytest.mark.parametrize("can_capture", [True, False])
def test_the_runner_allocates_once_and_gives_fresh_results(gpu, engine, lr, can_capture):
    gpu.can_capture = can_capture
    pairs = [lr.crop(x, 100, 96, 64) for x in (0, 100, 200)]
    with TensorRtRunner(engine) as runner:
        outputs = [runner(pair) for pair in pairs]
    with load_runner("rt-x2") as pytorch:
        assert all(pair_psnr(output, pytorch(pair)) > 55 for pair, output in zip(pairs, outputs, strict=True))
    assert gpu.calls["cuMemAllocHost"] == gpu.calls["cuMemAlloc"] == 2
    assert (gpu.calls["cuGraphLaunch"], gpu.calls["execute_async_v3"]) == ((3, 2) if can_capture else (0, 5))
    with pytest.raises(DiffssrError, match="closed"):
        runner(pairs[0])


def test_every_call_fits_the_real_libraries(gpu, engine, lr):
    with TensorRtRunner(engine) as runner:
        runner(lr.crop(0, 0, 96, 64))
    assert len(gpu.arguments) > 20
    for name, arguments in gpu.arguments.items():
        inspect.signature(getattr(driver, name)).bind(*arguments)


@pytest.mark.parametrize("name", ["tensorrt_rtx", "tensorrt_lean"])
def test_the_runners_tensorrt_calls_exist(name):
    trt = pytest.importorskip(name)
    signatures = [
        (trt.Runtime.deserialize_cuda_engine, "serialized_engine"),
        (trt.ICudaEngine.create_execution_context, "IExecutionContext"),
        (trt.ICudaEngine.get_tensor_shape, "name: str"),
        (trt.ICudaEngine.get_tensor_dtype, "name: str"),
        (trt.IExecutionContext.set_tensor_address, r"name: str, memory: .*\) -> bool"),
        (trt.IExecutionContext.execute_async_v3, r"stream_handle: .*\) -> bool"),
    ]
    assert all(re.search(pattern, method.__doc__) for method, pattern in signatures)
    assert trt.uint8 != trt.float32 and trt.Logger(trt.Logger.ERROR)


def test_a_bundle_builds_once_and_again_after_an_upgrade(gpu, bundle, caplog):
    caplog.set_level("INFO", "diffssr")
    gpu.slow = {"fp16"}
    for _ in range(2):
        with load_runner(bundle) as runner:
            assert runner.backend == "tensorrt-int8"
    assert gpu.builds == [("int8", b""), ("fp16", b"t")] and "Using the int8 engine" in caplog.text
    gpu.trt.__version__ = "10.16.0"
    build_engine(bundle, variant="fp16")
    gpu.name = "Fake Thor"
    build_engine(bundle, variant="fp16")
    assert gpu.builds[2:] == [("fp16", b"")] * 2


def test_int8_that_does_not_pay_is_not_used(gpu, bundle, cli):
    gpu.slow = {"int8"}
    result = cli("build", bundle, "--json")
    assert "INT8 does not pay" in result.err
    assert (result.json["graph"]["precision"], result.json["status"]) == ("fp16", "passed")


def test_a_wrong_engine_is_never_used(gpu, bundle, cli, drawn, tmp_path):
    gpu.wrong = {"int8", "fp16"}
    assert cache.best_engine(read_bundle(bundle)).variant == "unfused"
    named = cli("upscale", drawn, "-o", tmp_path / "out", "--model", bundle, "--precision", "fp16")
    assert named.code == 1 and "computes it wrongly" in named.err and not (tmp_path / "out").exists()
    assert len(gpu.builds) == 3
    assert cli("verify", bundle, "--data", drawn).code == 1
    gpu.wrong, gpu.sm = {"int8", "fp16", "unfused"}, 110
    with pytest.raises(CheckError, match="No engine"):
        load_runner(bundle)


def test_an_engine_that_faults_is_passed_over_from_then_on(gpu, bundle, cli):
    gpu.faulty = {"int8", "fp16"}
    assert "engine faulted" in cli("build", bundle).err
    gpu.faulty = set()
    assert cache.best_engine(read_bundle(bundle)).variant == "unfused"
    rows = cli("bench", bundle, "--runs", 1, "--no-compile", "--json").json["rows"]
    assert [row["name"] for row in rows if row["skipped"]] == ["int8, TensorRT", "fp16, TensorRT"]


def test_verify_retires_a_bundles_engine_but_not_for_other_weights(gpu, bundle, cli, drawn):
    assert cli("verify", bundle, "--against", "cam-x2", "--data", drawn).code == 1
    assert build_engine(bundle, variant="fp16")[1].status == "passed"
    gpu.wrong = {"fp16"}
    assert cli("verify", bundle, "--data", drawn).code == 1
    with pytest.raises(CheckError, match="failed its check"):
        build_engine(bundle, variant="fp16")


def test_a_host_whose_gpu_cannot_build_still_deploys(gpu, cli, tmp_path):
    gpu.free_memory = 10**8
    result = cli("deploy", "--size", "32x16", "--no-unfused", "-o", tmp_path / "bundle", "--json")
    assert read_bundle(tmp_path / "bundle").graphs and "GB is free" in str(result.json["warnings"])


def test_two_users_of_the_cache_share_one_build_and_a_broken_entry_is_rebuilt(gpu, bundle):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: build_engine(bundle, variant="fp16")[0], range(2))
    assert first == second and len(gpu.builds) == 1
    first.write_bytes(b"half")
    assert build_engine(bundle, variant="fp16")[1].status == "passed" and len(gpu.builds) == 2


def test_verify_marks_a_bare_engine(gpu, engine, cli, caplog):
    load_runner(engine).close()
    assert "never been checked" in caplog.text
    assert cli("verify", engine).code == 0
    assert json.loads(Path(f"{engine}.json").read_text())["status"] == "passed"
    gpu.wrong = {"rt"}
    assert cli("verify", engine).code == 1
    with pytest.raises(CheckError, match="failed its check"):
        load_runner(engine)


def test_a_bare_graph_gets_a_checked_engine(gpu, graph):
    gpu.wrong = {"rt"}
    with pytest.raises(CheckError, match="failed its check"):
        load_runner(graph)


def test_foreign_engines_say_what_they_were_built_for(gpu, engine):
    def refusal():
        with pytest.raises(
            DiffssrError, match=r"built for tensorrt 10\.3\.0 on Fake Orin \(sm 87.*diffssr build"
        ) as info:
            load_runner(engine)
        return str(info.value)

    gpu.trt.__version__ = "10.16.0"
    assert "this is tensorrt 10.16.0" in refusal()
    gpu.trt.__version__, gpu.sm = "10.3.0", 110
    assert "sm 110" in refusal()
    engine.write_bytes(engine.read_bytes()[:1000])
    assert "cut short" in refusal()
    engine.write_bytes(b"")
    assert "is empty" in refusal()


def test_tensorrt_8_is_refused(gpu, graph, cli, tmp_path):
    gpu.trt.__version__ = "8.6.2"
    cli("build", graph, "-o", tmp_path / "e.engine").refused("8.6.2 is too old", "JetPack 6.1")


def test_a_build_that_would_not_fit_names_a_size_that_does(gpu, graph, cli, tmp_path):
    gpu.free_memory = 10**9 + 2 * 10**6
    result = cli("build", graph, "-o", tmp_path / "e.engine")
    result.refused("GB is free", "which fits")
    assert not gpu.builds
    assert (
        cli("export", "rt-x2", "--size", re.search(r"--size (\S+),", result.err)[1], "-o", tmp_path / "g.onnx").code
        == 0
    )
    assert cli("build", tmp_path / "g.onnx").code == 0


def test_a_bundle_is_checked_against_its_stored_outputs_where_there_is_no_torch(gpu, bundle, cli, monkeypatch):
    monkeypatch.setattr("diffssr.model.weights.has_host", lambda: False)
    checks = cli("verify", bundle, "--json").json["checks"]
    assert [(c["name"], c["status"]) for c in checks] == [
        (f"{v} engine", "passed") for v in ("int8", "fp16", "unfused")
    ]


def test_a_shipped_name_streams_on_a_checked_engine(gpu, lr):
    with load_runner("rt-x2", size="32x16") as runner:
        assert runner.backend == "tensorrt-fp16" and runner(lr.crop(0, 0, 32, 16)).size == (64, 32)


def test_a_device_with_no_host_runs_a_ready_bundle(gpu, monkeypatch):
    monkeypatch.setattr("diffssr.runtime.load.has_host", lambda: False)
    with open_stream([noise_pair(640, 360)], live=True) as stream:
        assert [frame.pair.size for frame in stream] == [(1280, 720)]
    assert stream.summary().backend == "tensorrt-fp16" and [name for name, _ in gpu.builds] == ["fp16"]
    with pytest.raises(DiffssrError, match="ready for 640x360, 640x480, 672x376"):
        open_stream([noise_pair(64, 36)], live=True)


def test_a_named_precision_is_never_replaced(graph):
    for model, options in ((graph, {}), ("rt-x2", {"backend": "pytorch"}), ("rt-x2", {"backend": "onnxruntime"})):
        with pytest.raises(DiffssrError, match="int8"):
            load_runner(model, variant="int8", **options)


def test_selftest_goes_on_past_what_cannot_run(gpu, bundle, cli, drawn, tmp_path, monkeypatch):
    def polygraphy(job, failure, *, rtx, engine, arrays):
        with TensorRtRunner(Path(engine)) as runner:
            np.save(arrays, runner.infer(np.load(arrays)) ^ ("int8" in engine))

    monkeypatch.setattr("diffssr.engines.polygraphy_job.run", polygraphy)
    monkeypatch.setattr("diffssr.model.weights.has_host", lambda: False)
    assert cli("selftest", bundle, "-o", tmp_path / "r.json", "--seconds", 0.01, "--data", drawn).code == 1
    report = json.loads((tmp_path / "r.json").read_text())
    steps = {step["name"]: step for step in report["steps"]}
    assert "Fake Orin" in report["machine"]["gpu"] and "no fp32 graph" in steps["fp32 graph"]["result"]
    assert [steps[f"{p} runners"]["status"] for p in ("fp32", "fp16", "int8")] == ["skipped", "done", "failed"]
    assert steps["parity"]["status"] == steps["side by side"]["status"] == "done"
    assert steps["fp16 latency"]["result"]["bare_p99"] > 0
    gpu.faulty = {"fp16"}
    steps = {step.name: step.status for step in check_hardware(bundle, output=tmp_path / "r.json", seconds=0.01)}
    assert steps["fp16 runners"] == steps["fp16 latency"] == steps["parity"] == "failed"


def test_doctor_reads_a_jetson(gpu, cli, tmp_path, monkeypatch):
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Orin Nano\0",
        "etc/nv_tegra_release": "# R36 (release), REVISION: 3.0, GCID: 1",
        "sys/class/video4linux/video0/name": "vi-output, imx219 9-0010\n",
        "bin/nvpmodel": "#!/bin/sh\necho 'NV Power Mode: 7W'\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(doctor, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    assert shutil.which("nvpmodel")
    found = {f["name"]: (f["found"], f["remedy"]) for f in cli("doctor", "--json").json["findings"]}
    assert found["Board"] == ("NVIDIA Jetson Orin Nano", None) and "imx219" in found["Cameras"][0]
    assert found["JetPack"][0] == "6.0 (L4T 36.3)" and "JetPack 6.1" in found["JetPack"][1]
    assert found["Power mode"][0] == "7W" and "nvpmodel -m" in found["Power mode"][1]
