"""Real builds by TensorRT-RTX, which compiles without a GPU. Nothing here runs an engine."""

import hashlib
import json
import subprocess
import sys

import pytest
from onnx import helper, parser

from diffssr import CheckError, DiffssrError, export_onnx, inspect_graph
from diffssr.core.pair import Size
from diffssr.engines import builder, cuda, library, polygraphy_job
from diffssr.formats import shipped
from diffssr.formats.engine import Target
from diffssr.graphs.estimate import LIVE_BOARD, estimate_ms
from diffssr.graphs.pinning import pinned
from diffssr.graphs.structure import Structure, read_graph, write_graph
from diffssr.model.paper import PaperConfig
from tests.support.making import files_in, save_active_network
from tests.support.toys import TOY, toy_graph

pytestmark = pytest.mark.skipif(not library.installed(library.RTX), reason="needs the rtx extra")
no_gpu = pytest.mark.skipif(cuda.find_gpu() is not None, reason="this is what a machine without a GPU is told")


@pytest.fixture(scope="module")
def engine(graph, store):
    builder.build(graph, store / "rt.engine", library.absent_target(86))
    return store / "rt.engine"


def test_the_engine_file_is_the_builders_bytes(engine):
    data, manifest = engine.read_bytes(), json.loads(engine.with_suffix(".engine.json").read_text())
    assert data[1:4] == b"trt" and b"diffssr-engine" not in data
    assert manifest["fused_attention"] == 3
    assert manifest["sha256"] == hashlib.sha256(data).hexdigest()
    assert (manifest["status"], manifest["target"]["sm"], manifest["graph"]["precision"]) == (
        "compiled, not run",
        86,
        "fp16",
    )


@no_gpu
def test_an_engine_that_did_not_run_never_passes(cli, engine, drawn, tmp_path):
    result = cli("verify", engine, "--json")
    assert result.code == 2 and not result.json["passed"] and result.json["checks"][0]["status"] == "compiled, not run"
    assert "passed" not in cli("verify", engine).out
    cli("upscale", drawn, "-o", tmp_path / "out", "--model", engine).refused("no GPU", ".onnx")


@no_gpu
def test_build_says_what_it_needs(cli, graph, tmp_path):
    cli("build", graph, "-o", tmp_path / "e.engine").refused("no NVIDIA GPU", "--sm 86")
    cli("build", graph, "-o", tmp_path / "e.engine", "--sm", 87).refused("Jetson", "build on that machine")
    assert not files_in(tmp_path)


# With a rig at 640x360: fused attentions, the estimate in ms, and activations in MB.
BUDGETS = {
    "lite-x2": (0, 8.3, 120),
    "cam-x2": (3, 28, 200),
    "rt-x2": (3, 28, 200),
    "rt-x4": (3, 55, 300),
    "hq-x2": (9, 260, 500),
    "hq-x4": (9, 280, 600),
}


@pytest.mark.parametrize("name", shipped.checkpoints())
def test_shipped_models_fuse_all_attention_and_meet_their_budget(name, tmp_path):
    write_graph(tmp_path / "g.onnx", *pinned(shipped.graph(name), Size(640, 360), grids=True))
    cost, (attentions, ms, activations) = inspect_graph(tmp_path / "g.onnx"), BUDGETS[name]
    assert (cost.fused_attention, cost.loose_softmax) == (attentions, 0)
    assert cost.estimate_ms[LIVE_BOARD] <= ms and cost.activation_mb <= activations


@pytest.mark.parametrize("attention", ["window", "stereo"])
def test_only_an_unfused_stereo_attention_calls_for_the_fallback(tmp_path, attention):
    model, spec = pinned(shipped.graph("cam-x2"), Size(640, 360))
    for found in Structure(model).attentions():
        if found.biased == (attention == "window"):  # a Relu after its softmax stops the fusion
            product = found.nodes[-1]
            relu = helper.make_node("Relu", [product.input[0]], [f"{product.name}/barred"])
            product.input[0] = relu.output[0]
            model.graph.node.insert(list(model.graph.node).index(product), relu)
    write_graph(tmp_path / "g.onnx", model, spec)
    info = builder.build(tmp_path / "g.onnx", tmp_path / "g.engine", library.absent_target(86))
    assert info.fused_attention < 3 and info.stores_scores == (attention == "stereo")


def test_the_camera_models_fallback_leaves_room_on_a_small_board():
    cost = inspect_graph("cam-x2", size="1280x720", variant="unfused")
    assert cost.fused_attention == 0 and 0 < cost.activation_mb < 3000


@pytest.mark.parametrize(
    ("name", "grids"), [(name, "x2" in name and "rt" not in name) for name in shipped.checkpoints() if name != "hq-x4"]
)
def test_inspect_agrees_with_the_yardstick_with_and_without_a_compiler(shared, tmp_path, name, grids):
    model, spec = pinned(shipped.graph(name), Size(848, 480) if grids else Size(640, 360), grids=grids)
    write_graph(graph := tmp_path / "g.onnx", model, spec)
    command = [sys.executable, shared / "tools/plan_cost.py", graph, "--json"]
    expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    cost = inspect_graph(graph)
    assert (cost.kernels, round(cost.traffic_mb, 1)) == (expected["kernels"], expected["traffic_mb"])
    assert (round(cost.gflop, 2), cost.floor_ms[LIVE_BOARD]) == (expected["gflop"], expected["orin_nano_floor_ms"])
    assert cost.estimate_ms[LIVE_BOARD] == pytest.approx(expected["orin_nano_estimate_ms"], rel=0.02)
    assert estimate_ms(model) == pytest.approx(expected["orin_nano_estimate_ms"], rel=0.1)


def test_a_full_width_paper_block_fuses_within_its_share_of_the_budget(tmp_path):
    export_onnx(
        save_active_network(tmp_path / "p.safetensors", PaperConfig(4, blocks=1)), "320x96", tmp_path / "g.onnx"
    )
    cost = inspect_graph(tmp_path / "g.onnx")
    assert (cost.fused_attention, cost.loose_softmax) == (9, 0)
    # Of these, 13 kernels and 800 MB are outside the block, and the whole model's 13 blocks may take 700 and 48.6 GB.
    assert cost.kernels <= 13 + (700 - 13) / 13 and cost.traffic_mb <= 800 + (48_600 - 800) / 13


def test_int8_keeps_attention_fused_and_the_unfused_graph_has_none(bundle):
    int8, unfused = (inspect_graph(bundle, variant=variant) for variant in ("int8", "unfused"))
    assert (int8.fused_attention, int8.loose_softmax, unfused.fused_attention) == (3, 0, 0)


@pytest.mark.parametrize("large", [False, True])
def test_an_fp32_graph_and_one_in_bands_build(tmp_path, large):
    if large:
        write_graph(tmp_path / "g.onnx", *pinned(shipped.graph("rt-x2"), Size(1280, 720)))
    else:
        export_onnx("rt-x2", "37x21", tmp_path / "g.onnx", precision="fp32", io="float")
    info = builder.build(tmp_path / "g.onnx", tmp_path / "g.engine", library.absent_target(86))
    assert info.status == "compiled, not run" and not info.stores_scores
    assert (tmp_path / "g.engine").stat().st_size > 10**5


@pytest.mark.parametrize("version", ["10.3.0", "11.0.0"])
def test_polygraphys_plain_tensorrt_path_builds(graph, tmp_path, monkeypatch, version):
    """Plain TensorRT cannot build without a GPU, so TensorRT-RTX answers to its name."""
    shim = f"import sys, tensorrt_rtx as trt\ntrt.__version__ = '{version}'\nsys.modules['tensorrt'] = trt\n"
    (tmp_path / "tensorrt.py").write_text(shim)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "timing").touch()
    target = Target("tensorrt", version, "linux", 86, "a GPU")
    log = builder.compile_graph(graph, tmp_path / "e.engine", target, tmp_path / "timing", 2**30)
    assert (tmp_path / "e.engine").read_bytes()[1:4] == b"trt" and "mha" in log


def test_a_refused_graph_names_the_node_and_the_operator(tmp_path):
    model, spec = read_graph(toy_graph(tmp_path / "g.onnx"))
    resize = model.graph.node[1]
    resize.name = "body.3.up/Resize"
    resize.attribute.append(helper.make_attribute("antialias", 1))
    write_graph(tmp_path / "g.onnx", model, spec)
    with pytest.raises(CheckError, match=r"operator Resize at body\.3\.up/Resize \(Antialiasing is not supported"):
        builder.build(tmp_path / "g.onnx", tmp_path / "e.engine", library.absent_target(86))
    resize.op_type = "DFT"
    write_graph(tmp_path / "g.onnx", model, spec)
    with pytest.raises(CheckError, match=r"operator DFT at body\.3\.up/Resize \(it has no such operator\)\. Write"):
        builder.build(tmp_path / "g.onnx", tmp_path / "e.engine", library.absent_target(86))
    assert files_in(tmp_path) == ["g.onnx"]


def test_a_layer_that_only_the_builder_refuses_names_the_module_and_the_operator(tmp_path):
    model = parser.parse_model("""<ir_version: 9, opset_import: ["": 19]> g (float[5000] x) => (float[4000] y)
        <int64[1] k = {4000}> { y, i = TopK(x, k) }""")
    model.graph.node[0].name = "body.odd/TopK_1"
    write_graph(tmp_path / "g.onnx", model, TOY)
    with pytest.raises(CheckError, match=r"operator TopK in `body\.odd` \(.*K exceeds") as caught:
        builder.build(tmp_path / "g.onnx", tmp_path / "e.engine", library.absent_target(86))
    assert ".cpp" not in str(caught.value)


@pytest.mark.parametrize(("signal", "words"), [(9, "killed, most likely for memory"), (15, "was stopped")])
def test_a_killed_build_leaves_the_old_engine(tmp_path, monkeypatch, signal, words):
    (tmp_path / "e.engine").write_bytes(b"old")
    dying = "import json, os, sys; open(json.loads(sys.argv[2])['engine'], 'w').write('half'); os.kill(os.getpid(), %d)"
    monkeypatch.setattr(polygraphy_job, "CHILD", dying % signal)
    with pytest.raises(DiffssrError, match=words) as caught:
        builder.build(toy_graph(tmp_path / "g.onnx"), tmp_path / "e.engine", library.absent_target(86))
    assert files_in(tmp_path) == ["e.engine", "g.onnx"] and (tmp_path / "e.engine").read_bytes() == b"old"
    assert not isinstance(caught.value, builder.BuildError)  # neither is held against the graph
