"""A bare engine file never runs unchecked. All of it is on the stand-in GPU."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from diffssr import CheckError, DiffssrError, build_engine, load_runner
from diffssr.engines.runner import read_engine
from diffssr.formats.engine import EngineInfo
from tests.support.toys import toy_graph


def as_format_2(engine):
    replace(read_engine(engine), reference=None).save(engine)


def opens_only_if_right(engine, wrong):
    with pytest.raises(CheckError, match="failed its check") if wrong else nullcontext():
        load_runner(engine).close()
    assert read_engine(engine).status == ("failed" if wrong else "passed")


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize("source", ["graph", "bundle"])
def test_a_new_engine_carries_its_reference(gpu, toy, cli, tmp_path, source, wrong):
    gpu.wrong = {"fp16"} if wrong else set()
    built = cli("build", toy / "fp16.onnx" if source == "graph" else toy, "-o", tmp_path / "device/e.engine", "--json")
    assert built.json["status"] == "compiled, not run" and len(built.out) < 2000
    opens_only_if_right(tmp_path / "device/e.engine", wrong)


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize("at_hand", ["its graph", "its weights", "a shipped graph"])
def test_an_older_engine_is_checked_against_what_is_at_hand(graph, gpu, tmp_path, monkeypatch, at_hand, wrong):
    gpu.wrong = {"rt"} if wrong else set()
    engine, _ = build_engine(
        toy_graph(tmp_path / "rt.onnx") if at_hand == "its graph" else graph, tmp_path / "e.engine"
    )
    as_format_2(engine)
    if at_hand == "its weights":
        monkeypatch.setattr("diffssr.formats.shipped.graph", lambda _: None)
    else:
        monkeypatch.setattr("diffssr.model.weights.has_host", lambda: False)
    opens_only_if_right(engine, wrong)


def test_an_engine_that_cannot_be_checked_is_refused(gpu, cli, tmp_path):
    engine, _ = build_engine(toy_graph(tmp_path / "toy.onnx"), tmp_path / "device/e.engine")
    as_format_2(engine)
    toy_graph(tmp_path / "device/toy.onnx", activation_bytes=1)  # not the graph that it was built from
    with pytest.raises(DiffssrError, match=r"nothing to check it against.*Put the \.onnx"):
        load_runner(engine)
    (tmp_path / "toy.onnx").rename(tmp_path / "device/any-name.onnx")
    assert cli("verify", engine).code == 0 and read_engine(engine).status == "passed"


def test_a_damaged_reference_is_refused(engine):
    info = read_engine(engine)
    replace(info, reference=info.reference[:1000]).save(engine)
    with pytest.raises(DiffssrError, match=r"manifest of .* is damaged"):
        load_runner(engine)


def test_a_wrong_engine_is_refused_where_its_result_cannot_be_saved(gpu, engine, monkeypatch):
    def read_only(*_):
        raise DiffssrError("Read-only file system")

    monkeypatch.setattr(EngineInfo, "save", read_only)
    load_runner(engine).close()
    gpu.wrong = {"toy"}
    with pytest.raises(CheckError, match="failed its check"):
        load_runner(engine)
