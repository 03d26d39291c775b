"""An engine's manifest: a file beside it, because the engine itself is exactly TensorRT's bytes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from diffssr.core.errors import DiffssrError
from diffssr.core.files import atomic_write, existing_file
from diffssr.formats import records
from diffssr.formats.graph import GraphSpec

Status = Literal["passed", "failed", "compiled, not run"]
# How pairs reach the GPU: copied into its own memory, or read where they are.
Memory = Literal["copies", "mapped"]


@dataclass(frozen=True)
class Target:
    """What an engine fits."""

    library: str  # the module: tensorrt or tensorrt_rtx
    version: str
    platform: str
    sm: int
    gpu: str | None  # None when compiled for a GPU that was not there

    def __str__(self) -> str:
        return f"{self.library} {self.version}{f' on {self.gpu}' if self.gpu else ''} (sm {self.sm}, {self.platform})"


@dataclass(frozen=True)
class EngineInfo:
    graph: GraphSpec
    target: Target
    sha256: str
    status: Status = "compiled, not run"
    psnr: float | None = None  # against the reference, once it has run
    latency_ms: float | None = None
    reason: str | None = None  # why it failed its check
    graph_sha256: str | None = None
    fused_attention: int | None = None  # how many such kernels it has
    memory: Memory | None = None  # the faster on a Jetson, once both were timed
    power_mode: str | None = None  # a Jetson's, in which `latency_ms` and `memory` were timed
    activation_bytes: int | None = None  # the working memory that TensorRT asks for
    stores_scores: bool = False  # a large attention did not fuse, so the engine takes far more memory than planned
    skipped_tactics: int = 0  # kernels that the builder could not try, for lack of memory
    reference: str | None = field(default=None, repr=False)  # from `Reference.to_text`, to check a bare engine with

    def save(self, engine: Path) -> None:
        with atomic_write(manifest_path(engine)) as draft:
            draft.write_text(records.dump("engine", asdict(self) | {"graph": self.graph.fields()}, indent=2) + "\n")

    @classmethod
    def load(cls, engine: Path) -> EngineInfo:
        path = manifest_path(existing_file(engine, "an engine"))
        if not path.exists():
            raise DiffssrError(f"{engine} has no manifest. Copy {path.name} with it, or run `diffssr build` again.")
        text = existing_file(path, "a manifest", records.MAX_RECORD_BYTES).read_bytes()
        with records.parse("engine", text, path) as fields:
            return records.convert(fields | {"graph": GraphSpec.from_fields(fields["graph"])}, cls)


def manifest_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")
