"""`build_engine`."""

from __future__ import annotations

from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.engines import builder, library
from diffssr.engines.runner import read_engine
from diffssr.formats.artifacts import ENGINE_SUFFIXES
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import read_graph_spec
from diffssr.runtime.models import resolve


def build_engine(
    source: PathLike, output: PathLike | None = None, *, sm: int | None = None, variant: str | None = None
) -> tuple[Path, EngineInfo]:
    """Build an engine from an ONNX file, or a bundle's engine ahead of first use. Returns its path and manifest.

    A bundle's engine that is built for this machine's GPU, without `output`, is checked at once. Any other carries its
    reference in its manifest, and is checked before its first frame. A build that failed earlier is tried again.

    Args:
        source: An .onnx that diffssr exported, or a bundle.
        output: The engine file. By default it goes beside the graph, and a bundle's goes to the cache.
        sm: Compile for a desktop GPU that need not be here, such as 86. It needs the `rtx` extra.
        variant: Which of a bundle's graphs: "int8", "fp16" or "unfused". By default the fastest that passes its
            check, and with `output` or `sm`, "fp16".
    """
    found = resolve(source)
    graph = found.graph_file(variant)
    if output is None and sm is None and (prepared := found.prepare(variant)):
        return prepared, read_engine(prepared)
    engine = graph.with_suffix(".engine") if output is None else Path(output)
    refuse_overwrite(engine, *found.files)
    if engine.suffix.lower() not in ENGINE_SUFFIXES:
        raise DiffssrError(f"{engine} would not be known as an engine later. End its name in .engine.")
    target = library.local_target() if sm is None else library.absent_target(sm)
    # Random weights never give a user a picture, and a large preset would keep a CPU busy for minutes.
    reference = None if read_graph_spec(graph).origin.untrained else found.reference
    return engine, builder.build(graph, engine, target, reference=reference)
