"""The contract of an exported graph, and the record of it that travels inside the ONNX file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, existing_file
from diffssr.core.pair import Size
from diffssr.formats import inputs, records

INPUT, OUTPUT = "stereo", "upscaled"
# The one pair that TensorRT 10.3 to 11 and TensorRT-RTX all read, with FP16 Q/DQ.
OPSET, IR_VERSION = 19, 9
METADATA_KEY = "diffssr"
MAX_SCALE, MAX_SIDE = 16, 8192

Precision = Literal["fp32", "fp16", "int8"]
Io = Literal["uint8", "float"]


@dataclass(frozen=True)
class Origin:
    """Which weights a graph was made from."""

    model: str  # a shipped name, a checkpoint's path, or what a foreign network was called. Never imported from here
    fingerprint: str
    strip: int  # 0 for a network that has no SSCAM
    strip_assumed: bool = False
    untrained: bool = False
    convention: dict[str, Any] | None = field(default=None, hash=False)  # how a foreign network is called


@dataclass(frozen=True)
class GraphSpec:
    size: Size
    scale: int
    precision: Precision
    io: Io
    origin: Origin
    fused: bool = True
    activation_bytes: int = 0  # an estimate, so that a device can refuse a build that would not fit
    grids: bool = False  # it takes raw views and a rig's grids, and gives rectified ones
    noise_input: bool = False  # it takes the noise level
    denoise: float | None = None  # the noise level that is baked in
    fp32: tuple[str, ...] = ()  # what an FP16 graph keeps in FP32, each with its reason
    grey: bool = False  # it takes and gives one channel

    @property
    def variant(self) -> str:
        """Its name in a bundle, and for `--precision`."""
        return self.precision if self.fused else "unfused"

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """By name, the pair's first."""
        grids = inputs.grid_shapes(self.size, self.scale) if self.grids else {}
        return {INPUT: self.shape()} | grids | ({inputs.NOISE: (1,)} if self.noise_input else {})

    def default_inputs(self) -> inputs.Inputs:
        """Its inputs beside the pair, set to change nothing."""
        grids = inputs.identity_grids(self.size, self.scale) if self.grids else {}
        return grids | (inputs.noise_input(0) if self.noise_input else {})

    def probe_inputs(self) -> inputs.Inputs:
        """The same, as checks set them."""
        grids = inputs.probe_grids(self.size, self.scale) if self.grids else {}
        return grids | (inputs.noise_input(inputs.PROBE_NOISE) if self.noise_input else {})

    def shape(self, scale: int = 1) -> tuple[int, ...]:
        """Of the input, or with the graph's scale of the output."""
        w, h = self.size.width * scale, self.size.height * scale
        return (2, h, w, 1 if self.grey else 3) if self.io == "uint8" else (2, 3, h, w)

    def fields(self) -> dict[str, Any]:
        return asdict(self) | {"size": str(self.size)}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> GraphSpec:
        parsed = {"size": Size.of(fields["size"]), "origin": records.convert(fields["origin"], Origin)}
        spec = records.convert(fields | parsed, cls)
        if not 1 <= spec.scale <= MAX_SCALE or max(spec.size) > MAX_SIDE:
            raise ValueError("an impossible scale or size")
        return spec

    def refuse_untrained(self) -> None:
        if self.origin.untrained:
            raise DiffssrError(
                f"This is {self.origin.model} with random weights, exported for sizing: it gives no picture. "
                "Export a trained checkpoint."
            )


def read_graph_spec(path: PathLike) -> GraphSpec:
    """Read the record out of an ONNX file's metadata, without parsing the graph."""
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
