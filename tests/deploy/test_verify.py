import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from diffssr import CheckError, DiffssrError, build_engine, export_onnx, load_runner, verify_artifact
from diffssr.core.pair import Size
from diffssr.deploy import verify
from diffssr.engines.runner import read_engine
from diffssr.export.run import exported
from diffssr.formats.bundle import VARIANTS, read_bundle, write_manifest
from diffssr.formats.graph import Origin
from diffssr.graphs.structure import read_graph, write_graph
from diffssr.model import checkpoint
from diffssr.rig.rig import Rig
from diffssr.runtime.camera import camera_record
from tests.support.fake_gpu import FakeGpu
from tests.support.making import SMALL_PAPER, save_active_network, save_pair, write_pairs
from tests.support.toys import toy_bundle, toy_graph
from tests.support.warping import simulated_rig

SIZE = Size(96, 48)


@pytest.fixture(params=["rt-x2", "small_x4"])
def model(request):
    if request.param == "rt-x2":
        return request.param
    return request.getfixturevalue("shared") / "reference" / f"{request.param}.safetensors"


def reversed_along(model, axis, ends):
    """Reverse an axis of the input, the output or both."""
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.arange(2 if axis == 0 else 3)[::-1].copy(), "order"))
    if "in" in ends:
        for node in graph.node:
            node.input[:] = ["reversed" if name == "stereo" else name for name in node.input]
        graph.node.insert(0, helper.make_node("Gather", ["stereo", "order"], ["reversed"], axis=axis))
    if "out" in ends:
        place, cast = next(found for found in enumerate(graph.node) if found[1].output[0] == "upscaled")
        straight, cast.input[0] = cast.input[0], "turned"
        graph.node.insert(place, helper.make_node("Gather", [straight, "order"], ["turned"], axis=axis))
    return model


def silenced(weights):
    """SSCAM adds nothing."""
    for name, tensor in weights.network.state_dict().items():
        if name.endswith((".beta", ".gamma")):
            tensor.zero_()
        elif name.endswith(".fc.weight"):
            tensor[:, tensor.shape[1] // 2 :] = 0
    return weights


def test_a_right_graph_passes_and_each_fault_fails(cli, model, hr, tmp_path):
    good, spec = exported(checkpoint.load(model), SIZE)
    scene = hr.crop(250, 170, SIZE.width * spec.scale, SIZE.height * spec.scale)  # one crop, for speed
    save_pair(tmp_path / "scene", scene)
    other = checkpoint.load(model)
    for tensor in other.network.state_dict().values():
        tensor *= 1.02

    def copy():
        return onnx.ModelProto.FromString(good.SerializeToString())

    graphs = {
        "good": good,
        "swapped eyes": reversed_along(copy(), 0, "in"),
        "red and blue": reversed_along(copy(), 3, "out"),
        "red and blue on entry and exit": reversed_along(copy(), 3, "in out"),
    }
    codes = {}
    for name, graph in graphs.items():
        write_graph(tmp_path / "graph.onnx", graph, spec)
        codes[name] = cli("verify", tmp_path / "graph.onnx", "--data", tmp_path / "scene").code
    write_graph(tmp_path / "graph.onnx", good, spec)
    for name, weights in {"other weights": other, "no SSCAM": silenced(checkpoint.load(model))}.items():
        checkpoint.save(against := tmp_path / "against.safetensors", weights.network)
        codes[name] = cli("verify", tmp_path / "graph.onnx", "--data", tmp_path / "scene", "--against", against).code
    assert codes == dict.fromkeys(codes, 1) | {"good": 0}


@pytest.mark.parametrize(("io", "most"), [("float", 1e-4), ("uint8", 1)])
def test_fp32_is_all_but_exact(cli, tmp_path, io, most):
    export_onnx("rt-x2", "75x41", tmp_path / "g.onnx", precision="fp32", io=io)
    report = cli("verify", tmp_path / "g.onnx", "--json").json
    assert report["passed"] and report["checks"][0]["max_error"] <= most


def test_fp16_meets_both_limits_on_a_benchmark(cli, graph, shared):
    (check,) = cli("verify", graph, "--data", shared / "data/test/Middlebury", "--json").json["checks"]
    assert (check["status"], check["backend"]) == ("passed", "onnxruntime-cpu")
    assert check["psnr"] >= 55 and abs(check["score"] - check["pytorch_score"]) <= 0.02


def test_against_names_the_weights(cli, tmp_path):
    first, second = (save_active_network(tmp_path / f"{seed}.safetensors", SMALL_PAPER, seed) for seed in (0, 1))
    export_onnx(first, "40x24", tmp_path / "g.onnx")
    assert cli("verify", tmp_path / "g.onnx", "--against", second).code == 1
    moved = first.rename(tmp_path / "moved.safetensors")
    cli("verify", tmp_path / "g.onnx").refused("--against")
    assert cli("verify", tmp_path / "g.onnx", "--against", moved).code == 0


def test_missing_cut_and_foreign_graphs_are_refused(cli, graph, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(graph.read_bytes()[:-300])
    (tmp_path / "headless.onnx").write_bytes(graph.read_bytes()[5000:])
    model, _ = read_graph(graph)
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "foreign.onnx")
    for name, cause in {
        "none": "neither a file",
        "cut": "cut short",
        "headless": "damaged",
        "foreign": "not made by",
    }.items():
        cli("verify", tmp_path / f"{name}.onnx").refused(cause)


def test_verify_marks_a_bare_engine(graph, cli, tmp_path, monkeypatch):
    gpu, data = FakeGpu(monkeypatch), write_pairs(tmp_path / "data", 1, width=192, height=128)
    engine, _ = build_engine(graph, tmp_path / "e.engine")
    assert cli("verify", engine, "--data", data).code == 0 and read_engine(engine).status == "passed"
    gpu.wrong = {"rt"}
    assert cli("verify", engine, "--data", data).code == 1
    with pytest.raises(CheckError, match=r"failed its check, as .* dB from"):
        load_runner(engine)


def test_verify_retires_an_engine_that_has_gone_wrong(cli, tmp_path, monkeypatch):
    gpu, bundle = FakeGpu(monkeypatch), toy_bundle(tmp_path / "b")
    checks = cli("verify", bundle, "--json").json["checks"]
    assert [(c["name"], c["status"]) for c in checks] == [(f"{name} engine", "passed") for name in VARIANTS]
    gpu.wrong = {"fp16"}
    assert cli("verify", bundle).code == 1
    with pytest.raises(CheckError, match="failed its check"):
        load_runner(bundle, variant="fp16")


def test_a_shipped_name_is_sent_to_export(cli, tmp_path):
    cli("verify", "rt-x2").refused("diffssr export")
    cli("calibrate", "rt-x2", "--data", tmp_path, "-o", tmp_path / "int8.onnx").refused("diffssr export")


def test_flags_about_data_need_data(cli, graph, tmp_path):
    cli("verify", graph, "--topics", "/a", "/b").refused("--data")
    with pytest.raises(DiffssrError, match="--data"):
        verify_artifact(graph, rig=Rig.of(simulated_rig("mild", SIZE)))


def test_data_is_checked_through_a_bundles_rig_if_it_has_that_cameras_size(tmp_path, monkeypatch):
    rig = simulated_rig("wide", (96, 64))
    bundle = toy_bundle(tmp_path / "b", ("fp16",))
    write_manifest(bundle, read_bundle(bundle).graphs, {}, camera_record(Rig.of(rig).plan(rig.size)))
    used = []
    monkeypatch.setattr(verify, "pytorch_cases", lambda _weights, _spec, footage: used.append(footage.rig))
    for width in (96, 128):
        verify_artifact(bundle, "rt-x2", data=write_pairs(tmp_path / str(width), 1, width=width, height=64))
    assert [found.has_cameras for found in used] == [True, False]


def test_a_graph_of_an_earlier_releases_shipped_weights_says_so(cli, tmp_path):
    graph = toy_graph(tmp_path / "old.onnx", origin=Origin("rt-x2", "0" * 64, 2))
    cli("verify", graph).refused("an earlier release", "--against")
