import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from diffssr import CheckError, DiffssrError, Rectifier, load_runner
from diffssr.core.files import cache_folder
from diffssr.core.pair import Size
from diffssr.evaluation.metrics import pair_psnr
from diffssr.graphs.structure import read_graph, write_graph
from diffssr.model import checkpoint
from diffssr.model.compact import CompactConfig, Residual
from diffssr.runtime import cached
from tests.support import making
from tests.support.fake_gpu import FakeGpu
from tests.support.toys import toy_graph
from tests.support.warping import recorded, simulated_rig


@pytest.fixture
def gpu(monkeypatch):
    gpu = FakeGpu(monkeypatch)
    yield gpu
    assert not gpu.leaks()


def cached_graphs():
    return sorted(path.name for path in cache_folder("bundles").glob("*/*.onnx"))


def test_a_shipped_name_runs_at_each_size_with_no_torch():
    script = """if True:
        import sys
        sys.modules["torch"] = None
        import numpy as np, diffssr
        with diffssr.load_runner("rt-x2") as runner:
            pairs = (diffssr.StereoPair(*np.zeros((2, h, w), np.uint8)) for w, h in ((37, 21), (16, 40)))
            print(*(runner(pair).size for pair in pairs), runner.backend)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["74x42", "32x80", "onnxruntime-cpu"], result.stderr


def test_a_shipped_name_gets_one_checked_engine_for_any_rig(gpu, hr):
    for lens in ("wide", "fisheye"):
        rig = simulated_rig(lens, (45, 27))
        raw, rectifier = recorded(hr, rig, corner=(300, 200)), Rectifier.of(rig)
        with load_runner("rt-x2", size="45x27", rig=rectifier) as runner:
            assert runner.backend == "tensorrt-fp16" and len(gpu.builds) == 1
            assert pair_psnr(runner(raw), load_runner("rt-x2", rig=rectifier)(raw)) > 55
    assert cached_graphs() == ["fp16.onnx"]


def test_the_fallback_is_made_when_the_fused_engine_is_wrong(gpu, caplog):
    gpu.wrong = {"fp16"}
    with pytest.raises(CheckError, match="failed its check"):
        load_runner("rt-x2", size="32x16", variant="fp16")
    assert cached_graphs() == ["fp16.onnx"]
    load_runner("rt-x2", size="32x16").close()
    assert [name for name, _ in gpu.builds] == ["fp16", "unfused"] and "Not using fp16" in caplog.text


def test_a_720p_camera_is_not_tiled():
    assert np.prod(largest := cached.largest_pinned("cam-x2")) >= 1280 * 720 and largest.width >= 1280


def test_a_cached_export_is_not_used_for_other_code_or_by_another_exporter(monkeypatch, tmp_path):
    weights = checkpoint.load(making.save_active_network(tmp_path / "w.safetensors", CompactConfig(2, 8, 8, (1,))))
    toy = read_graph(toy_graph(tmp_path / "toy.onnx"))
    monkeypatch.setattr(cached, "exported_graph", lambda *_, **__: toy)

    def folder():
        return cached.exported_bundle(weights, Size(16, 8)).folder

    folders = [folder(), folder()]
    monkeypatch.setattr(Residual, "forward", lambda self, x: x + self.out(self.conv(x).tanh()))
    folders.append(folder())
    monkeypatch.setattr("diffssr.export.run.EXPORTER_VERSION", -1)
    assert folders[0] == folders[1] and len({*folders, folder()}) == 3


def test_a_module_gets_a_checked_engine(gpu):
    module, pair = torch.nn.Upsample(scale_factor=2, mode="bilinear"), making.drawn_pair(0, 24, 16)
    with load_runner(module, size="24x16") as runner:
        assert runner.backend == "tensorrt-fp16" and pair_psnr(runner(pair), load_runner(module)(pair)) > 50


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
    for model, options in ((graph, {}), ("rt-x2", {"backend": "pytorch"}), ("rt-x2", {"backend": "onnxruntime"})):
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
