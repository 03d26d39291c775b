"""`check_engine`: the one place that decides whether an engine may give a user pictures."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import sha256
from diffssr.engines import cuda
from diffssr.engines.runner import TensorRtRunner, check_fit, read_engine
from diffssr.evaluation.parity import Case, Parity, against_reference, compare
from diffssr.evaluation.reference import computed_by, make_reference
from diffssr.evaluation.timing import timed, warm_clocks
from diffssr.formats import shipped
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import GraphSpec, read_graph_spec
from diffssr.formats.inputs import noise_input
from diffssr.formats.reference import Reference
from diffssr.graphs.pinning import pinned
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph


def check_engine(
    engine: Path, reference: Reference | None, cases: list[list[Case]] | None = None, *, record: bool = True
) -> Parity:
    """Run an engine against a stored output, then against PyTorch's `cases`. It needs at least one of the two.

    With `record`, the manifest keeps the result. Only `cases` can clear an earlier failure.
    """
    try:
        with TensorRtRunner(engine) as runner:
            parity = against_reference(engine.name, runner, reference) if reference else None
            if cases and (parity is None or parity.status == "passed"):
                parity = compare(engine.name, runner, cases)
    except cuda.CudaError as error:
        if not cuda.caused_by_kernel(error):
            raise
        _note(engine, replace(read_engine(engine), status="failed", psnr=0, reason="it faulted"))
        raise CheckError(f"The engine faulted, and the next start passes it over. {error}") from error
    assert parity is not None
    info = read_engine(engine)
    if record and (cases or info.status != "failed"):
        _note(engine, _with_result(info, parity))
    return parity


def proven(engine: Path, reference: Callable[[], Reference], remedy: str) -> EngineInfo:
    """The manifest of an engine that passes, with its latency here. It is checked once, and timed once a power mode.

    `remedy` ends the message with which a wrong engine is refused.
    """
    info = read_engine(engine)
    if info.status == "compiled, not run":
        parity = check_engine(engine, reference())
        info = _with_result(read_engine(engine), parity)  # a read-only manifest does not keep it
    if info.status == "failed":
        reason = f", as {info.reason}" if info.reason else ""
        raise CheckError(f"{engine} failed its check{reason}: {info.target} computes it wrongly. {remedy}")
    if info.latency_ms is None:
        with TensorRtRunner(engine) as runner:
            info = replace(info, latency_ms=_latency(runner), memory=runner.memory)
        _note(engine, info)
    return info


def open_engine(engine: Path, original: Callable[[GraphSpec], Reference | None] = lambda _: None) -> TensorRtRunner:
    """A bare engine file, once it has passed. `original` is asked last for a reference, and may use PyTorch."""
    info = read_engine(engine)
    info.graph.refuse_untrained()
    if info.status != "failed":
        check_fit(engine, info)

    def reference() -> Reference:
        if found := reference_of(engine) or original(info.graph):
            return found
        raise DiffssrError(
            f"{engine} carries nothing to check it against, and TensorRT can build engines that compute wrong "
            "pictures. Put the .onnx that it was built from beside it, or run `diffssr build` again."
        )

    info = proven(engine, reference, "Use a bundle, which has a fallback.")
    runner = TensorRtRunner(engine, info.memory)
    runner.latency_ms = info.latency_ms  # a read-only manifest does not hold it
    return runner


def reference_of(engine: Path) -> Reference | None:
    """The one in its manifest. An engine from before format 3 has none, so it is computed from the engine's graph."""
    info = read_engine(engine)
    if info.reference:
        return Reference.from_text(info.reference, engine)
    for graph in sorted(engine.parent.glob("*.onnx")):
        if _built_from(info, graph):
            return make_reference(*read_graph(graph))
    return _from_shipped_graph(info)


def _with_result(info: EngineInfo, parity: Parity) -> EngineInfo:
    return replace(info, status=parity.status, psnr=parity.psnr, reason="; ".join(parity.reasons) or None)


def _built_from(info: EngineInfo, graph: Path) -> bool:
    try:
        return read_graph_spec(graph) == info.graph and info.graph_sha256 in (None, sha256(graph))
    except DiffssrError:  # another tool's graph
        return False


def _from_shipped_graph(info: EngineInfo) -> Reference | None:
    spec = info.graph
    graph = shipped.graph(spec.origin.model)
    # A manifest with no hash is from before wide rows were cut into blocks, which changed the output.
    if not graph or not info.graph_sha256 or spec.precision == "int8" or read_graph_spec(graph).origin != spec.origin:
        return None
    runner = OnnxRunner(*pinned(graph, spec.size, grids=spec.grids))
    if spec.denoise is not None:
        runner.bind(noise_input(spec.denoise))
    return computed_by("onnxruntime", runner, spec)


def _latency(runner: TensorRtRunner) -> float:
    pair = runner.noise_pair()
    warm_clocks(runner.rerun)
    return statistics.median(timed(lambda: runner(pair), runs=20, seconds=3))


def _note(engine: Path, info: EngineInfo) -> None:
    with suppress(DiffssrError):  # in a read-only folder, the engine is checked at each start
        info.save(engine)
