import onnx
import pytest

from diffssr import benchmark, build_engine
from diffssr.engines import library
from diffssr.evaluation import timing
from tests.support.toys import toy_graph


def test_a_network_is_timed_beside_pytorch_and_its_plain_trace(cli):
    result = cli("bench", "rt-x2", "--size", "24x16", "--runs", 3, "--no-compile", "--json").json
    rows = {row["name"]: row for row in result["rows"]}
    for name in ("PyTorch, eager", "plain trace, ONNX Runtime", "fallback, ONNX Runtime", "fp16, ONNX Runtime"):
        assert rows[name]["runs"] == 3 and 0 < rows[name]["p50"] <= rows[name]["p99"] and rows[name]["bare_p50"] > 0
        assert rows[name]["fps"] >= 1e3 / rows[name]["p99"] / 1.1
    assert rows["fp16, TensorRT"]["skipped"] == library.why_no_engine()
    assert {"gpu", "tensorrt", "torch", "cpu"} <= set(result["machine"])


def test_another_tools_graph_is_taken_at_its_own_size_and_never_called_pytorch(cli, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        g (float[2,3,8,12] x) => (float[2,3,16,24] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, "", s) }""")
    onnx.save(model, path := tmp_path / "theirs.onnx")
    result = benchmark(path, runs=1, plain=False, unfused=False)
    assert result.size == "12x8" and {row.backend for row in result.rows if row.runs} == {"onnxruntime-cpu"}
    assert [row.name for row in result.rows if row.runs] == ["original graph, ONNX Runtime", "fp16, ONNX Runtime"]
    found = cli("inspect", path, "--fps", 30, "--json").json
    assert found["size"] == "12x8" and all(found["largest_size"].values()) and "scaled by area" in found["method"]


def test_a_shipped_names_engine_is_checked_before_it_is_timed(gpu, monkeypatch):
    monkeypatch.setattr("diffssr.diagnostics.bench.Bench._polygraphy", lambda *_, **__: ())
    gpu.wrong = {"fp16"}
    rows = benchmark("rt-x2", size="24x16", runs=1, compile=False, plain=False, unfused=False).rows
    rows = {row.name: row for row in rows}
    assert "failed its check" in rows["fp16, TensorRT"].skipped and rows["int8, TensorRT"].runs


def test_a_jetson_times_each_way_beside_polygraphys_runner(gpu, tmp_path):
    gpu.integrated, gpu.slow = True, {"copies"}
    engine = build_engine(toy_graph(tmp_path / "g.onnx", grids=True))[0]
    rows = {row.name.removeprefix("g.engine, TensorRT"): row for row in benchmark(engine, runs=3).rows}
    assert list(rows) == ["", ", overlapped", ", mapped", ", mapped, overlapped", ", Polygraphy's runner"]
    assert all(row.runs == 3 and row.fps > 0 and row.backend == "tensorrt-fp16" for row in rows.values())
    # Each of the two copies is made to take 100 s.
    assert [round(ms / 1e5) for ms in (rows[""].p50, rows[""].bare_p50, rows[", mapped"].p50)] == [2, 0, 0]


def test_overlap_doubles_the_throughput_of_two_equal_stages_and_not_the_latency(monkeypatch):
    clock = {"now": 0, "free": 0}

    def start():
        clock["now"] += 1  # the host's part, and then the GPU's
        clock["free"] = done = max(clock["free"], clock["now"]) + 1
        return lambda: clock.update(now=max(clock["now"], done))

    monkeypatch.setattr(timing, "perf_counter", lambda: clock["now"])
    assert timing.per_second(timing.timed(lambda: start()(), 5)) == 0.5
    assert timing.timed_overlapped(start, 5, 60) == ([2000] * 5, 1)


def test_an_engine_that_failed_is_not_timed_and_the_rest_go_on(gpu, toy):
    gpu.wrong = {"int8", "fp16"}
    rows = benchmark(toy, runs=1, compile=False, unfused=False).rows
    assert [row.name for row in rows if row.skipped] == [
        "PyTorch, eager",
        "plain trace",
        "fp16, TensorRT",
        "int8, TensorRT",
    ]
    assert [row.name for row in rows if row.runs] == ["fp16, ONNX Runtime", "int8, ONNX Runtime"]
    assert "needs toy" in rows[0].skipped and "failed its check" in rows[-1].skipped


@pytest.mark.parametrize(("flags", "words"), [(("--size", "8x8"), "takes 16x8"), (("--strip", 3), "already exported")])
def test_an_exports_options_are_refused_for_a_graph(cli, tmp_path, flags, words):
    cli("bench", toy_graph(tmp_path / "g.onnx"), *flags).refused(words)
