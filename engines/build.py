"""`build_engine`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.engines import builder, cache, library
from diffssr.evaluation.reference import make_reference
from diffssr.formats.artifacts import Kind, kind_of
from diffssr.formats.bundle import read_bundle
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import read_graph_spec
from diffssr.formats.reference import Reference
from diffssr.graphs.structure import read_graph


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
    kind = kind_of(source)
    if kind not in (Kind.GRAPH, Kind.BUNDLE):
        raise DiffssrError(
            f"{source} is neither a bundle nor a graph that diffssr wrote. A network's engine is built when it first "
            "runs, at the pictures' size. For an engine file, give the result of `diffssr export` or `diffssr deploy`."
        )
    if kind is Kind.BUNDLE and output is None and sm is None:
        cache.forget_failed_builds(bundle := read_bundle(source))
        engine = cache.best_engine(bundle, variant)
        return engine.path, engine.info
    graph = Path(source)
    reference = partial(_reference, graph)
    if kind is Kind.BUNDLE:
        bundle = read_bundle(source)
        graph, reference = bundle.graph_path(variant or "fp16"), partial(bundle.reference)
        refuse_overwrite(output or graph.with_suffix(".engine"), *(bundle.folder / name for name in bundle.hashes))
    return _build_file(graph, graph.with_suffix(".engine") if output is None else Path(output), sm, variant, reference)


def _build_file(
    graph: Path, engine: Path, sm: int | None, variant: str | None, reference: Callable[[], Reference]
) -> tuple[Path, EngineInfo]:
    spec = read_graph_spec(graph)  # a bad file is the nearer cause than a missing GPU
    if variant not in (None, actual := spec.precision if spec.fused else "unfused"):
        raise DiffssrError(f"{graph} is {actual}, not {variant}. Leave out --precision, or give a bundle.")
    refuse_overwrite(engine, graph)
    if engine.suffix.lower() not in (".engine", ".plan", ".trt"):
        raise DiffssrError(f"{engine} would not be known as an engine later. End its name in .engine.")
    target = library.local_target() if sm is None else library.absent_target(sm)
    # Random weights never give a user a picture, and a large preset would keep a CPU busy for minutes.
    return engine, builder.build(graph, engine, target, reference=None if spec.origin.untrained else reference)


def _reference(graph: Path) -> Reference:
    return make_reference(*read_graph(graph))
