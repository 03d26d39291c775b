import shutil
from dataclasses import replace

import pytest

from diffssr import DiffssrError, load_runner
from diffssr.calibration.shipped import INT8_MODELS, ShippedRanges, int8_graph, shipped_ranges
from diffssr.core.pair import Size
from diffssr.evaluation.metrics import pair_psnr
from diffssr.evaluation.parity import INT8_PSNR, against_reference
from diffssr.evaluation.reference import make_reference
from diffssr.formats import shipped
from diffssr.graphs.pinning import pinned
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure
from tests.support.fake_gpu import FakeGpu


@pytest.mark.parametrize("name", INT8_MODELS)
def test_the_ranges_are_those_of_todays_weights(name):
    assert shipped_ranges(name), "run `make ranges`"


@pytest.mark.parametrize(("size", "grids"), [(Size(75, 41), False), (Size(160, 64), True)])
@pytest.mark.parametrize("name", INT8_MODELS)
def test_they_fit_any_size_and_a_right_engine_would_pass(name, size, grids, lr):
    fp16 = pinned(shipped.graph(name), size, grids=grids)
    int8 = int8_graph(*fp16)
    structure, pair = Structure(int8[0]), lr.crop(100, 100, *size)
    quantised = {node.name for node in structure.nodes if node.op_type == "Conv" and node.input[1].endswith("/dq")}
    assert quantised == set(shipped_ranges(name)) and int8[1] == replace(fp16[1], precision="int8")
    assert pair_psnr(OnnxRunner(*int8)(pair), OnnxRunner(*fp16)(pair)) > INT8_PSNR
    # The reference rounds to FP16 and this runner does not, so their last bits differ as an engine's do.
    assert not against_reference(name, OnnxRunner(*int8), make_reference(*int8)).reasons


def test_ranges_of_other_weights_are_never_used(tmp_path, monkeypatch):
    monkeypatch.setattr(shipped, "WEIGHTS", shutil.copytree(shipped.WEIGHTS, tmp_path / "weights"))
    ShippedRanges("0" * 64, shipped_ranges("rt-x2")).save("rt-x2")
    assert shipped_ranges("rt-x2") is None
    with pytest.raises(DiffssrError, match="no int8 graph"):
        load_runner("rt-x2", variant="int8")


@pytest.mark.parametrize(
    ("slow", "wrong", "kept"), [("fp16", "", "int8"), ("int8", "", "fp16"), ("fp16", "int8", "fp16")]
)
def test_a_device_checks_and_times_both_precisions_and_keeps_the_faster(monkeypatch, lr, slow, wrong, kept):
    gpu = FakeGpu(monkeypatch)
    gpu.slow, gpu.wrong = {slow}, {wrong}
    with load_runner("cam-x2") as runner:
        runner(lr.crop(100, 100, 48, 32).greyed())
        assert runner.backend == f"tensorrt-{kept}" and [name for name, _ in gpu.builds] == ["int8", "fp16"]
