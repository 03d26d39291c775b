import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from diffssr import CheckError, DiffssrError, load_runner
from diffssr.core.files import cache_folder
from diffssr.core.pair import Size
from diffssr.engines import builder
from diffssr.evaluation.metrics import pair_psnr
from diffssr.formats.graph import read_graph_spec
from diffssr.graphs.structure import read_graph, write_graph
from diffssr.model import checkpoint
from diffssr.model.compact import CompactConfig, Residual
from diffssr.rig.rig import Rig
from diffssr.runtime import cached
from diffssr.runtime.models import resolve
from diffssr.runtime.opened import Form
from tests.support import making
from tests.support.fake_gpu import FakeGpu
from tests.support.toys import toy_bundle, toy_graph
from tests.support.warping import recorded, simulated_rig


@pytest.fixture
def gpu(monkeypatch):
    gpu = FakeGpu(monkeypatch)
    yield gpu
    assert not gpu.leaks()


def cached_graphs():
    return sorted(path.name for path in cache_folder("bundles").glob("*/*.onnx"))


def test_with_no_gpu_a_shipped_name_runs_at_each_size_and_torch_is_not_imported():
    script = """if True:
        import sys
        import numpy as np, diffssr
        with diffssr.load_runner("rt-x2") as runner:
            pairs = (diffssr.StereoPair(*np.zeros((2, h, w), np.uint8)) for w, h in ((37, 21), (16, 40)))
            print(*(runner(pair).size for pair in pairs), runner.backend, "torch" in sys.modules)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["74x42", "32x80", "onnxruntime-cpu", "False"], result.stderr


def test_a_shipped_name_gets_the_same_checked_engines_for_any_rig(gpu, hr):
    for lens in ("wide", "fisheye"):
        rig = simulated_rig(lens, (45, 27))
        raw, rectifier = recorded(hr, rig, corner=(300, 200)), Rig.of(rig)
        with load_runner("rt-x2", size="45x27", rig=rectifier) as runner:
            assert runner.backend == "tensorrt-fp16" and len(gpu.builds) == 2
            assert pair_psnr(runner(raw), load_runner("rt-x2", rig=rectifier, backend="pytorch")(raw)) > 55
    assert cached_graphs() == ["fp16.onnx", "int8.onnx"]


def test_the_fallback_is_made_when_the_fused_engine_is_wrong(gpu, caplog):
    gpu.wrong = {"fp16", "int8"}
    with pytest.raises(CheckError, match="failed its check"):
        load_runner("rt-x2", size="32x16", variant="fp16")
    assert cached_graphs() == ["fp16.onnx"]
    load_runner("rt-x2", size="32x16").close()
    assert [name for name, _ in gpu.builds] == ["fp16", "int8", "unfused"] and "Not using fp16" in caplog.text


def test_one_reference_checks_both_precisions(gpu, caplog):
    caplog.set_level("INFO", "diffssr")
    load_runner("cam-x2", size="32x16").close()
    assert [name for name, _ in gpu.builds] == ["int8", "fp16"] and "Not using" not in caplog.text
    assert caplog.text.count("Computing what an engine must give") == 1


def test_a_720p_camera_is_not_tiled():
    assert np.prod(largest := resolve("cam-x2").open("onnxruntime").largest) >= 1280 * 720 and largest.width >= 1280


def test_a_cached_export_is_not_used_for_other_code_or_by_another_exporter(monkeypatch, tmp_path):
    weights = checkpoint.load(making.save_active_network(tmp_path / "w.safetensors", CompactConfig(2, 8, 8, (1,))))
    toy = read_graph(toy_graph(tmp_path / "toy.onnx"))

    def folder():
        return cached.exported_bundle(weights, Form(Size(16, 8)), "fp16", lambda: toy).folder

    folders = [folder(), folder()]
    monkeypatch.setattr(Residual, "forward", lambda self, x: x + self.out(self.conv(x).tanh()))
    folders.append(folder())
    monkeypatch.setattr("diffssr.export.run.EXPORTER_VERSION", -1)
    assert folders[0] == folders[1] and len({*folders, folder()}) == 3


def test_any_network_is_exported_once_and_rectified_inside_its_engine_with_no_size(gpu, hr):
    module, rig = torch.nn.Upsample(scale_factor=2, mode="bilinear"), simulated_rig("wide", (40, 24))
    raw = recorded(hr, rig, corner=(300, 200)).greyed()
    with load_runner(module, rig=Rig.of(rig)) as runner:
        result = runner(raw)
        assert runner.backend == "tensorrt-fp16" and runner.spec.grids and runner.spec.grey
    assert pair_psnr(result, load_runner(module, rig=Rig.of(rig), backend="pytorch")(raw)) > 48
    assert cached_graphs() == ["fp16.onnx"] and len(gpu.builds) == 1


def test_a_bundle_with_no_grids_is_rectified_inside_its_engine_too(gpu, tmp_path):
    bundle, rig = toy_bundle(tmp_path / "b", ["fp16"]), Rig.of(simulated_rig("mild", (16, 8)))
    pair, nearest = making.drawn_pair(0, 16, 8), torch.nn.Upsample(scale_factor=2)
    with load_runner(bundle, rig=rig) as runner:
        assert pair_psnr(runner(pair), load_runner(nearest, rig=rig, backend="pytorch")(pair)) > 45
        assert runner.spec.grids and len(gpu.builds) == 1


@pytest.mark.parametrize("stored", [False, True])
def test_opencv_rectifies_when_every_engine_with_grids_is_wrong(gpu, hr, tmp_path, monkeypatch, caplog, stored):
    def compile_graph(graph, engine, *others):
        renamed = tmp_path / ("grids.onnx" if read_graph_spec(graph).grids else graph.name)
        renamed.write_bytes(graph.read_bytes())
        return gpu.compile(renamed, engine, *others)

    monkeypatch.setattr(builder, "compile_graph", compile_graph)
    gpu.wrong, model, rig = {"grids"}, "rt-x2", simulated_rig("mild", (32, 16))
    if stored:
        write_graph(model := tmp_path / "rt.onnx", *resolve("rt-x2").graph(Form(Size(32, 16), grids=True)))
    raw = recorded(hr, rig, corner=(300, 200))
    with load_runner(model, rig=Rig.of(rig)) as runner:
        assert pair_psnr(runner(raw), load_runner("rt-x2", rig=Rig.of(rig), backend="pytorch")(raw)) > 40
        assert runner.backend == "tensorrt-fp16" and not runner.spec.grids and "with OpenCV" in caplog.text


def test_a_lack_of_memory_is_not_blamed_on_the_grids(gpu, monkeypatch, caplog):
    tried = []

    def compile_graph(graph, *_):
        tried.append(read_graph_spec(graph).grids)
        raise builder.BuildMemoryError("it ran out of memory")

    monkeypatch.setattr(builder, "compile_graph", compile_graph)
    with pytest.raises(DiffssrError, match="out of memory"):
        load_runner("lite-x2", size="32x16", rig=Rig.of(simulated_rig("mild", (32, 16))))
    assert set(tried) == {True} and "with OpenCV" not in caplog.text


def test_a_network_that_cannot_be_exported_still_runs_and_says_so(gpu, caplog):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.interpolate(x if x.sum() > 0 else -x, scale_factor=2)

    with load_runner(Branching(), size="16x8") as runner:
        assert runner.backend == "pytorch-cpu" and "as it has no engine" in caplog.text


@pytest.mark.parametrize("wrong", [False, True])
def test_a_bare_graphs_engine_is_checked_without_its_weights(gpu, tmp_path, caplog, wrong):
    graph, gpu.wrong = toy_graph(tmp_path / "toy.onnx"), {"toy"} if wrong else set()
    if wrong:
        with pytest.raises(CheckError, match="failed its check"):
            load_runner(graph)
    else:
        load_runner(graph).close()
        assert "never been checked" not in caplog.text


def test_a_named_precision_is_never_replaced(graph):
    for model, options in ((graph, {}), ("rt-x2", {"backend": "pytorch"}), ("rt-x4", {"backend": "onnxruntime"})):
        with pytest.raises(DiffssrError, match="int8"):
            load_runner(model, variant="int8", **options)


@pytest.fixture
def poisoned(graph, tmp_path):
    model, spec = read_graph(graph)
    weight = max(model.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    weight.CopyFrom(onnx.numpy_helper.from_array(np.full(weight.dims, np.nan, np.float16), weight.name))
    write_graph(tmp_path / "nan.onnx", model, replace(spec, origin=replace(spec.origin, model="gone")))
    return tmp_path / "nan.onnx"


def test_no_picture_is_written_from_nan_or_an_overflow(cli, poisoned, tmp_path):
    network = making.active_network(CompactConfig(2, 8, 8, (1,)))
    for parameter in network.parameters():
        parameter *= 1e15
    checkpoint.save(overflowing := tmp_path / "overflow.safetensors", network)
    views = making.save_pair(tmp_path, making.drawn_pair(0, 32, 16))
    for model in (poisoned, overflowing):
        result = cli("upscale", *views, "-m", model, "-o", tmp_path / "out")
        assert result.code == 1 and "not finite" in result.err and not making.files_in(tmp_path / "out")
    assert cli("verify", poisoned, "--against", "rt-x2").code == 1


def test_no_engine_runs_a_graph_that_gives_nan(gpu, poisoned):
    with pytest.raises(CheckError, match="not finite"):
        load_runner(poisoned)
