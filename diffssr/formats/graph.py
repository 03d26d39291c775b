"""The contract of an exported graph, and the record of it that travels inside the ONNX file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.core.pair import Size
from diffssr.formats import records

INPUT, OUTPUT = "stereo", "upscaled"
# The one pair that TensorRT 10.3 to 11 and TensorRT-RTX all read, with FP16 Q/DQ.
OPSET, IR_VERSION = 19, 9
METADATA_KEY = "diffssr"

Precision = Literal["fp32", "fp16", "int8"]
Io = Literal["uint8", "float"]


@dataclass(frozen=True)
class Origin:
    """Which weights a graph was made from."""

    model: str  # a shipped name, or a checkpoint's path
    fingerprint: str
    strip: int
    strip_assumed: bool = False
    untrained: bool = False


@dataclass(frozen=True)
class GraphSpec:
    size: Size
    scale: int
    precision: Precision
    io: Io
    origin: Origin
    fused: bool = True
    activation_bytes: int = 0  # an estimate, so that a device can refuse a build that would not fit

    def shape(self, scale: int = 1) -> tuple[int, ...]:
        """Of the input, or with the graph's scale of the output."""
        w, h = self.size.width * scale, self.size.height * scale
        return (2, h, w, 3) if self.io == "uint8" else (2, 3, h, w)

    def fields(self) -> dict[str, Any]:
        return asdict(self) | {"size": str(self.size)}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> GraphSpec:
        parsed: dict[str, Any] = {"size": Size.of(fields["size"]), "origin": Origin(**fields["origin"])}
        spec = cls(**fields | parsed)
        if (
            spec.scale not in (2, 4)
            or spec.precision not in ("fp32", "fp16", "int8")
            or spec.io not in ("uint8", "float")
        ):
            raise ValueError("unknown scale, precision or io")
        return spec

    def refuse_untrained(self) -> None:
        if self.origin.untrained:
            raise DiffssrError(
                f"This is {self.origin.model} with random weights, exported for sizing: it gives no picture. "
                "Export a trained checkpoint."
            )


def read_graph_spec(path: PathLike) -> GraphSpec:
    """Read the record out of an ONNX file's metadata, without the onnx package, which a device lacks."""
    path = existing_file(path, "an ONNX file")
    with Path(path).open("rb") as file:
        # Protobuf stores the metadata after the graph, and strings verbatim.
        file.seek(max(path.stat().st_size - records.MAX_RECORD_BYTES, 0))
        tail = file.read()
    start = tail.rfind(b'{"format": "diffssr-graph"')
    try:
        text = tail[start:].decode("ascii", "replace") if start >= 0 else ""
        end = json.JSONDecoder().raw_decode(text)[1]
    except ValueError:
        raise DiffssrError(
            f"{path} is cut short, or was not made by `diffssr export`. Copy or export it again."
        ) from None
    with records.parse("graph", text[:end], path) as fields:
        return GraphSpec.from_fields(fields)
