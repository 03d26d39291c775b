"""The INT8 ranges that ship with some models, so that a device makes their INT8 graphs with no host and no pictures."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import onnx

from diffssr.calibration import qdq
from diffssr.core.errors import DiffssrError
from diffssr.core.files import atomic_write
from diffssr.formats import records, shipped
from diffssr.formats.graph import GraphSpec, read_graph_spec

INT8_MODELS = ("lite-x2", "cam-x2", "rt-x2")


@dataclass(frozen=True)
class ShippedRanges:
    fingerprint: str  # of the weights that they were measured on
    layers: qdq.LayerRanges

    def save(self, name: str) -> None:
        with atomic_write(ranges_path(name)) as draft:
            draft.write_text(records.dump("ranges", asdict(self), indent=1) + "\n")


def ranges_path(name: str) -> Path:
    return shipped.WEIGHTS / f"{name}.int8.json"


def shipped_ranges(name: str) -> qdq.LayerRanges | None:
    """None if the model ships with no ranges, or if they were measured on other weights than it has now."""
    path, graph = ranges_path(name), shipped.graph(name)
    if graph is None or not path.exists():
        return None
    with records.parse("ranges", path.read_bytes(), path) as fields:
        stored = records.convert(fields, ShippedRanges)
    return stored.layers if stored.fingerprint == read_graph_spec(graph).origin.fingerprint else None


def int8_graph(model: onnx.ModelProto, spec: GraphSpec) -> tuple[onnx.ModelProto, GraphSpec]:
    """The INT8 form of a shipped model's FP16 graph, which may be pinned to any size."""
    if (ranges := shipped_ranges(spec.origin.model)) is None:
        raise DiffssrError(f"{spec.origin.model} has no INT8 ranges. `diffssr deploy --int8` measures some.")
    return qdq.with_ranges(model, ranges), replace(spec, precision="int8")
