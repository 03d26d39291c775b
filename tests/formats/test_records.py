"""A stored record, however it is damaged, either loads as what it claims to be or is refused with our own error."""

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import msgspec
import pytest
import safetensors.torch
from hypothesis import given, settings
from hypothesis import strategies as st

import diffssr
from diffssr import DiffssrError
from diffssr.formats import records
from diffssr.formats.bundle import read_bundle
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import read_graph_spec
from diffssr.model import checkpoint
from tests.support import damage

RELEASED = Path(__file__).with_name("1")


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(RELEASED, tmp_path / "stored"))


def typed(record):
    assert msgspec.convert(asdict(record), type(record)) == record


def damaged_tensors(data, name, folder):
    tensors, record = checkpoint.read_tensors(RELEASED / name)
    record = data.draw(damage.edited_json(record)).decode(errors="replace")
    safetensors.torch.save_file(tensors, folder / name, {"diffssr": record})
    return folder / name


@settings(max_examples=200)
@given(st.data())
def test_a_graphs_record(tmp_path, data):
    record = records.dump("graph", read_graph_spec(RELEASED / "bundle/fp16.onnx").fields())
    (tmp_path / "graph.onnx").write_bytes(b"\x08\x09" + data.draw(damage.edited_json(record)))
    with suppress(DiffssrError):
        typed(read_graph_spec(tmp_path / "graph.onnx"))


@settings(max_examples=200)
@given(damage.edited_json((RELEASED / "tiny.engine.json").read_text()))
def test_an_engines_manifest(stored, text):
    (stored / "tiny.engine.json").write_bytes(text)
    with suppress(DiffssrError):
        typed(EngineInfo.load(stored / "tiny.engine"))


@settings(max_examples=200)
@given(damage.edited_json((RELEASED / "bundle/manifest.json").read_text()))
def test_a_bundles_manifest(stored, text):
    (stored / "bundle/manifest.json").write_bytes(text)
    with suppress(DiffssrError):
        typed(read_bundle(stored / "bundle").spec)


@settings(max_examples=100)
@given(st.data())
def test_a_checkpoints_record(stored, data):
    with suppress(DiffssrError):
        loaded = checkpoint.load(damaged_tensors(data, "run/model.safetensors", stored))
        typed(loaded.network.config)
        assert all(isinstance(run, dict) for run in loaded.history)


@settings(max_examples=30)
@given(st.data())
def test_a_training_states_record(stored, data):
    shutil.copytree(RELEASED / "run", stored / "run", dirs_exist_ok=True)
    run = damaged_tensors(data, "run/state.safetensors", stored).parent
    with suppress(DiffssrError):
        diffssr.train_model(
            stored / "start.safetensors", data=stored / "pairs", output=run, steps=4, patch="16x8", batch=1
        )
        assert checkpoint.load(run / "model.safetensors").history[-1]["steps_done"] == 4


@dataclass
class Part:
    count: int = 1
    share: float | None = 1
    kind: Literal["a", "b"] = "a"
    names: tuple[str, ...] = ("x",)


@pytest.mark.parametrize(
    "wrong", [{"count": True}, {"count": 1.0}, {"cuont": 1}, {"share": "1"}, {"kind": "c"}, {"names": ("x", 1)}]
)
def test_a_field_of_the_wrong_type_is_named(wrong):
    with pytest.raises(DiffssrError, match=f"damaged graph record.*{next(iter(wrong))}"):  # noqa: SIM117
        with records.parse("graph", records.dump("graph", wrong), Path("x")) as fields:
            records.convert(fields, Part)
