"""`build_engine`."""

from __future__ import annotations

from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.engines import builder, cache, library
from diffssr.formats.artifacts import Kind, kind_of
from diffssr.formats.bundle import read_bundle
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import read_graph_spec


def build_engine(
    source: PathLike, output: PathLike | None = None, *, sm: int | None = None, variant: str | None = None
) -> tuple[Path, EngineInfo]:
    """Build an engine from an ONNX file, or a bundle's engine ahead of first use. Returns its path and manifest.

    `sm` compiles for a desktop GPU that need not be here. Only a bundle's engine, built for this machine's GPU and
    without `output`, is also checked; `verify_artifact` checks any other.
    """
    kind = kind_of(source)
    if kind not in (Kind.GRAPH, Kind.BUNDLE):
        raise DiffssrError(f"An engine is built from an .onnx or a bundle, not {source}. Run `diffssr export` first.")
    graph = Path(source)
    if kind is Kind.BUNDLE:
        bundle = read_bundle(source)
        if output is None and sm is None:
            engine = cache.best_engine(bundle, variant)
            return engine.path, engine.info
        graph = bundle.graph_path(variant or "fp16")
        refuse_overwrite(output or graph.with_suffix(".engine"), *(bundle.folder / name for name in bundle.hashes))
    read_graph_spec(graph)  # a bad file is the nearer cause than a missing GPU
    path = graph.with_suffix(".engine") if output is None else Path(output)
    refuse_overwrite(path, graph)
    if path.suffix.lower() not in (".engine", ".plan", ".trt"):
        raise DiffssrError(f"{path} would not be known as an engine later. End its name in .engine.")
    return path, builder.build(graph, path, library.local_target() if sm is None else library.absent_target(sm))
