"""Building, checking and keeping a bundle's engines, on the stand-in GPU."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from diffssr import CheckError, DiffssrError, build_engine, load_runner
from diffssr.engines import builder, cache, failures, library, polygraphy_job
from diffssr.engines.runner import read_engine
from diffssr.evaluation.reference import make_reference
from diffssr.formats.bundle import REFERENCE, read_bundle, write_manifest
from diffssr.graphs.bands import finished
from diffssr.graphs.structure import read_graph, write_graph
from tests.engines.conftest import CLOCK
from tests.support.making import files_in
from tests.support.toys import toy_bundle, toy_graph

COMPILE = builder.compile_graph  # before the stand-in replaces it


def built(gpu):
    return [name for name, _ in gpu.builds]


def test_a_bundle_builds_once_and_again_after_an_upgrade(gpu, toy, caplog):
    caplog.set_level("INFO", "diffssr")
    gpu.slow = {"fp16"}
    for _ in range(2):
        with load_runner(toy, size="16x8") as runner:
            assert runner.backend == "tensorrt-int8"
    assert gpu.builds == [("int8", b""), ("fp16", b"t")] and "Using the int8 engine" in caplog.text
    gpu.trt.__version__ = "10.16.0"
    build_engine(toy, variant="fp16")
    gpu.name = "Fake Thor"
    build_engine(toy, variant="fp16")
    assert gpu.builds[2:] == [("fp16", b"")] * 2


def test_int8_that_does_not_pay_is_not_used(gpu, toy, cli):
    gpu.slow = {"int8"}
    result = cli("build", toy, "--json")
    assert "INT8 does not pay" in result.err
    assert (result.json["graph"]["precision"], result.json["status"]) == ("fp16", "passed")


def test_a_jetsons_check_binds_the_probe_inputs_and_keeps_the_faster_memory(gpu, tmp_path):
    gpu.integrated, gpu.slow = True, {"copies"}
    path, info = build_engine(toy_bundle(tmp_path / "rig", ["fp16"], grids=True, noise_input=True))
    assert (info.status, info.memory) == ("passed", "mapped") and read_engine(path) == info


def test_a_wrong_engine_is_never_used(gpu, toy, cli, drawn, tmp_path):
    gpu.wrong = {"int8", "fp16"}
    assert cache.best_engine(read_bundle(toy)).variant == "unfused"
    named = cli("upscale", drawn, "-o", tmp_path / "out", "--model", toy, "--precision", "fp16")
    assert named.code == 1 and "computes it wrongly" in named.err and not (tmp_path / "out").exists()
    assert len(gpu.builds) == 3
    gpu.wrong, gpu.sm = {"int8", "fp16", "unfused"}, 110
    with pytest.raises(CheckError, match="No engine"):
        load_runner(toy)


def test_an_engine_that_faults_is_passed_over_from_then_on(gpu, toy, cli):
    gpu.faulty = {"int8", "fp16"}
    assert "engine faulted" in cli("build", toy).err
    gpu.faulty = set()
    assert cache.best_engine(read_bundle(toy)).variant == "unfused"


def test_two_users_of_the_cache_share_one_build_and_a_broken_entry_is_rebuilt(gpu, toy):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: build_engine(toy, variant="fp16")[0], range(2))
    assert first == second and len(gpu.builds) == 1
    first.write_bytes(b"half")
    assert build_engine(toy, variant="fp16")[1].status == "passed" and len(gpu.builds) == 2


def test_a_failed_build_is_put_off_but_never_for_good(gpu, toy, monkeypatch):
    tries, now, bundle = [], [time.time()], read_bundle(toy)

    def crashed(graph, *rest):
        if graph.stem != "int8":
            return gpu.compile(graph, *rest)
        tries.append(graph)
        raise builder.BuildError("It crashed.")

    def start(days=0):
        now[0] += days * failures.DAY
        assert cache.best_engine(bundle).variant == "fp16"
        return len(tries)

    monkeypatch.setattr(builder, "compile_graph", crashed)
    monkeypatch.setattr(failures, "time", type("Clock", (), {"time": lambda: now[0]}))
    assert [start(), start(), start(0.9), start(0.2), start(1.9), start(0.2)] == [1, 1, 1, 2, 2, 3]
    with pytest.raises(CheckError, match=r"earlier build failed\. It crashed\..*96 hours.*delete \S+\.failed"):
        cache.best_engine(bundle, "int8")
    gpu.free_memory *= 2
    assert [start(), start(), start(-10_000)] == [4, 4, 5]
    monkeypatch.setattr(builder, "compile_graph", gpu.compile)
    path, info = build_engine(toy, variant="int8")
    assert info.status == "passed" and not path.with_suffix(failures.SUFFIX).exists()


def test_a_build_refused_for_memory_is_not_remembered(gpu, toy):
    gpu.free_memory, bundle = 10**9 + 10**7, read_bundle(toy)
    with pytest.raises(DiffssrError, match="GB is free"):
        cache.best_engine(bundle, "fp16")
    gpu.free_memory += 2 * 10**7
    assert cache.best_engine(bundle, "fp16").info.status == "passed"


@pytest.fixture
def carried(gpu, toy):
    """As `deploy --sm` leaves it."""
    builder.build(toy / "fp16.onnx", toy / "fp16.engine", replace(library.local_target(), gpu=None))
    gpu.builds.clear()
    return toy / "fp16.engine"


def test_a_bundles_own_engine_is_checked_and_used(gpu, toy, carried):
    before = files_in(toy), read_engine(carried)
    path, info = build_engine(toy, variant="fp16")
    assert not gpu.builds and info.status == "passed" and path.read_bytes() == carried.read_bytes()
    assert (files_in(toy), read_engine(carried)) == before


def test_a_bundles_own_engine_is_not_taken_at_its_word(gpu, toy, carried, caplog):
    replace(read_engine(carried), status="passed", psnr=99.0, latency_ms=1.0).save(carried)
    gpu.wrong = {"fp16"}
    with pytest.raises(CheckError, match="failed its check"):
        cache.checked_engine(read_bundle(toy), "fp16")
    assert f"Not using {carried}" in caplog.text and built(gpu) == ["fp16"]


@pytest.mark.parametrize("misfit", ["gpu", "version", "graph", "bytes"])
def test_a_bundles_own_engine_that_does_not_fit_is_passed_over(gpu, toy, carried, misfit):
    if misfit == "gpu":
        gpu.sm = 89
    elif misfit == "version":
        gpu.trt.__version__ = "10.16.0"
    elif misfit == "graph":
        replace(read_engine(carried), graph_sha256="0" * 64).save(carried)
    else:
        carried.write_bytes(b"half")
    assert cache.carried_engine(read_bundle(toy), "fp16") is None
    assert build_engine(toy, variant="fp16")[1].status == "passed" and built(gpu) == ["fp16"]


@pytest.mark.parametrize(("times_planned", "kept"), [(1.3, "fp16"), (12, "unfused")])
def test_an_unfused_attention_gives_way_to_the_fallback_only_if_it_costs_memory(
    gpu, graph, tmp_path, caplog, times_planned, kept
):
    model, spec = read_graph(graph)
    graphs = {"fp16": (model, spec), "unfused": finished(model, spec, fused=False)}
    for name, made in graphs.items():
        write_graph(tmp_path / f"{name}.onnx", *made)
    make_reference(model, spec).save(tmp_path / REFERENCE)
    write_manifest(tmp_path, {name: made[1] for name, made in graphs.items()}, {})
    gpu.unfused, gpu.slow = {"fp16"}, {"unfused"}
    gpu.activations = {"fp16": int(times_planned * spec.activation_bytes)}
    assert cache.best_engine(read_bundle(tmp_path)).variant == kept
    assert ("did not fuse" in caplog.text) == ("unfused" in built(gpu)) == (kept == "unfused")


STOPPED = "[E] Error Code 10: Could not find any implementation for node {ForeignNode[body/Transpose...body/Add]}.\n"
SKIPPED = "[W] UNSUPPORTED_STATE: Skipping tactic 4 due to insufficient memory on requested size of 622080000.\n"


@pytest.mark.parametrize(
    "cause",
    ["NvMapMemAllocInternalTagged: 1075072515 error 12\n", "[E] CUDA error 2 for 622080000-byte allocation\n", SKIPPED],
)
def test_a_build_that_runs_out_of_memory_says_so_and_is_not_put_off(gpu, jetson, toy, monkeypatch, cause):
    with monkeypatch.context() as failing:
        failing.setattr(builder, "compile_graph", COMPILE)
        failing.setattr(polygraphy_job, "CHILD", f"import sys; print({cause + STOPPED!r}); sys.exit(1)")
        with pytest.raises(CheckError, match=r"ran out of memory.*drop_caches") as caught:
            cache.best_engine(read_bundle(toy), "fp16")
    assert "Transpose" not in str(caught.value)
    assert cache.best_engine(read_bundle(toy), "fp16").info.status == "passed"


def test_skipped_tactics_are_shown_and_stay_out_of_the_timing_cache(gpu, toy, caplog):
    gpu.build_log = 3 * SKIPPED
    path, _ = build_engine(toy, variant="fp16")
    assert "skipped 3 tactics" in caplog.text and "622080000" in caplog.text and f"delete {path}" in caplog.text
    gpu.build_log = ""
    path.unlink()
    assert build_engine(toy, variant="fp16")[1].skipped_tactics == 0 and gpu.builds[1] == ("fp16", b"")


@pytest.mark.parametrize("change", [{"var/lib/nvpmodel/status": "pmode:0001"}, {f"{CLOCK}/min_freq": "1020000000"}])
def test_another_power_mode_times_again_and_builds_nothing(gpu, jetson, toy, change):
    def choice():
        engine = cache.best_engine(read_bundle(toy))
        return engine.variant, engine.info.memory

    gpu.integrated, gpu.slow = True, {"fp16", "copies"}
    assert choice() == ("int8", "mapped")
    gpu.slow = {"int8", "mapped"}
    assert choice() == ("int8", "mapped")
    jetson(change)
    assert choice() == ("fp16", "copies") and len(gpu.builds) == 2


def test_the_primary_context_is_retained_once(gpu, toy):
    for _ in range(2):
        load_runner(toy, size="16x8").close()
    assert gpu.calls["cuDevicePrimaryCtxRetain"] == 1


def test_a_build_that_would_not_fit_names_a_size_that_does(gpu, cli, tmp_path):
    gpu.free_memory = 10**9 + 5 * 10**6  # a quarter of what the activations need
    cli("build", toy_graph(tmp_path / "g.onnx")).refused("GB is free", "a size of 8x4, which fits")
    assert not gpu.builds


def test_a_shipped_name_is_not_called_unknown(cli):
    cli("build", "rt-x2").refused("is built when it first runs")


def test_a_precision_that_the_graph_is_not_is_refused(gpu, cli, tmp_path):
    cli("build", toy_graph(tmp_path / "g.onnx"), "--precision", "int8").refused("has no int8 graph")
    assert cli("build", tmp_path / "g.onnx", "--precision", "fp16").code == 0
