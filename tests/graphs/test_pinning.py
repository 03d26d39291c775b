"""The graphs that the wheel carries. If one no longer matches its weights or the exporter, run `make prebuilt`."""

import math
import re

import onnx
import pytest

from diffssr import DiffssrError
from diffssr.core.pair import Size
from diffssr.engines import library
from diffssr.engines.plan import compile_plan
from diffssr.evaluation.metrics import pair_psnr
from diffssr.export.run import exported, free_graph
from diffssr.formats import shipped
from diffssr.formats.graph import Origin, read_graph_spec
from diffssr.graphs import limits
from diffssr.graphs.pinning import pinned
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Structure, write_graph
from diffssr.model import checkpoint
from diffssr.model.compact import CompactConfig
from diffssr.model.runner import TorchRunner
from tests.support.making import active_network, drawn_pair

needs_rtx = pytest.mark.skipif(not library.installed(library.RTX), reason="needs the rtx extra")


def closeness(name, size, **options):
    model, spec = pinned(shipped.graph(name), Size.of(size), **options)
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == list(spec.input_shapes())
    assert not {node.op_type for node in model.graph.node} & {"Shape", "If", "ScatterND"}
    runners = OnnxRunner(model, spec, round_fp16=True), TorchRunner(checkpoint.load(name).network, "cpu")
    for runner in runners:
        runner.bind(spec.probe_inputs())
    return pair_psnr(*(runner(drawn_pair(0, 1001, 40).crop(0, 0, *spec.size)) for runner in runners))


@pytest.mark.parametrize("name", shipped.checkpoints())
def test_each_shipped_graph_computes_its_model(name):
    assert read_graph_spec(shipped.graph(name)).origin == checkpoint.load(name).origin
    assert closeness(name, "75x34", grids=True) > 58


@pytest.mark.parametrize("size", ["64x32", "1001x9", "8x8", "3x5", "1x1"])
def test_it_does_at_any_size_with_the_pair_as_its_only_input(size):
    assert closeness("rt-x2", size) > 55


def test_the_fallback_does_too():
    assert closeness("cam-x2", "75x34", fused=False) > 58


def test_a_free_graph_can_still_be_made(tmp_path):
    weights = checkpoint.Checkpoint(active_network(CompactConfig(2, channels=8, stages=(0,))), Origin("test", "", 2))
    write_graph(tmp_path / "free.onnx", *free_graph(weights))
    pair = drawn_pair(0, 30, 11)
    ours = OnnxRunner(*pinned(tmp_path / "free.onnx", pair.size))(pair)
    assert pair_psnr(ours, TorchRunner(weights.network, "cpu")(pair)) > 55


def plan(graph, path):
    write_graph(path, *graph)
    return compile_plan(path)


def traffic(compiled):
    return sum(kernel.traffic for kernel in compiled.kernels)


@needs_rtx
@pytest.mark.parametrize("name", ["cam-x2", "hq-x4"])
def test_pinning_compiles_to_the_plan_that_the_exporter_gives_today(name, tmp_path):
    size = Size(94, 30)
    graphs = pinned(shipped.graph(name), size), exported(checkpoint.load(name), size, noise_input=True)
    pin, static = (plan(graph, tmp_path / "graph.onnx") for graph in graphs)
    assert (len(pin.kernels), pin.count("mha")) == (len(static.kernels), len(Structure(graphs[0][0]).attentions()))
    assert traffic(pin) == pytest.approx(traffic(static), rel=0.01)


@needs_rtx
def test_a_rig_adds_under_a_millisecond_to_the_bound(tmp_path):
    graphs = (pinned(shipped.graph("cam-x2"), Size(640, 360), grids=grids) for grids in (False, True))
    plain, with_rig = (plan(graph, tmp_path / "graph.onnx") for graph in graphs)
    assert with_rig.count("mha") == 3 and traffic(with_rig) - traffic(plain) < 102e6 and traffic(plain) < 1.82e9


@needs_rtx
def test_the_fallback_fits_3_gb_at_1280x720(tmp_path):
    model, spec = graph = pinned(shipped.graph("cam-x2"), Size(1280, 720), grids=True, fused=False)
    compiled = plan(graph, tmp_path / "graph.onnx")
    assert compiled.count("mha") == 0 and max(compiled.activation_bytes, spec.activation_bytes) < 3e9
    assert model.ByteSize() < 1e6


@pytest.mark.parametrize("size", ["8000x6000", "99999999x99999999"])
def test_an_impossible_size_is_refused_with_one_that_fits(size):
    with pytest.raises(DiffssrError, match=r"2\^31") as refusal:
        pinned(shipped.graph("rt-x2"), Size.of(size))
    fits = Size.of(re.search(r"size of (\S+)", str(refusal.value))[1])
    structure = Structure(pinned(shipped.graph("rt-x2"), fits)[0])
    assert fits.width > 2000 and max(map(math.prod, structure.shapes.values())) <= limits.MAX_ELEMENTS
