"""`benchmark`: measured latency of every backend that is present, side by side."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import PathLike, sha256
from diffssr.core.pair import Size, StereoPair, fill
from diffssr.data.samples import sample_pair
from diffssr.diagnostics.doctor import describe
from diffssr.engines import cache, library
from diffssr.engines.runner import TensorRtRunner, read_engine
from diffssr.evaluation.timing import timed
from diffssr.formats import shipped
from diffssr.formats.artifacts import Kind, kind_of, spec_of
from diffssr.formats.bundle import read_bundle
from diffssr.model.weights import has_host, open_weights, original_weights

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

# Opens a backend, and gives its name, a call from host pair to host pair, and a call with no copies.
Opener = Callable[[ExitStack, StereoPair], tuple[str, Callable[[], object], Callable[[], object]]]


@dataclass(frozen=True)
class Latency:
    """Milliseconds a pair. `bare` leaves out the copies and conversions. `skipped` says why nothing was measured."""

    name: str
    backend: str | None = None
    runs: int = 0
    p50: float | None = None
    p99: float | None = None
    bare_p50: float | None = None
    bare_p99: float | None = None
    skipped: str | None = None


@dataclass(frozen=True)
class Benchmark:
    size: str
    machine: dict[str, Any]
    rows: list[Latency]


def benchmark(
    model: PathLike = shipped.DEFAULT_MODEL,
    *,
    size: str | tuple[int, int] | None = None,
    runs: int = 200,
    seconds: float = 15,
    compile: bool = True,
    strip: int | None = None,
    unfused: bool | None = None,
) -> Benchmark:
    """Time eager PyTorch, torch.compile, the unfused graph and ours, each for `runs` or for `seconds`.

    The `paper` network's unfused graph takes minutes to export, so it is timed only with `unfused=True`.
    """
    kind = kind_of(model)
    if kind is Kind.BICUBIC or runs < 1:
        raise DiffssrError("Give a network, a graph, an engine or a bundle to time, and --runs of 1 or more.")
    wanted = Size.of(size) if size else Size(640, 360) if kind is Kind.WEIGHTS else spec_of(model).size
    if kind is Kind.WEIGHTS and not has_host() and wanted in shipped.bundles(str(model)):
        model, kind = shipped.bundles(str(model))[wanted], Kind.BUNDLE
    if kind is not Kind.WEIGHTS and wanted != spec_of(model).size:
        raise DiffssrError(f"{model} takes {spec_of(model).size}. Leave out --size.")
    weights = open_weights(model, "bench", strip) if kind is Kind.WEIGHTS else None
    if kind is Kind.BUNDLE:
        weights = original_weights(spec_of(model).origin)
    openers: dict[str, Opener] = {}
    if weights:
        openers["PyTorch, eager"] = partial(_pytorch, weights, False)
        if compile:
            openers["torch.compile"] = partial(_pytorch, weights, True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, graph in _graphs(model, weights if kind is Kind.WEIGHTS else None, wanted, Path(scratch), unfused):
            if kind is not Kind.ENGINE:
                openers[f"{name}, ONNX Runtime"] = partial(_onnxruntime, graph)
            openers[f"{name}, TensorRT"] = partial(_tensorrt, graph)
        pair = fill(sample_pair(), wanted)
        rows = [_measure(name, opener, pair, runs, seconds) for name, opener in openers.items()]
    return Benchmark(str(wanted), describe(), rows)


def _graphs(
    model: PathLike, weights: Checkpoint | None, size: Size, scratch: Path, unfused: bool | None
) -> Iterator[tuple[str, Path]]:
    if weights:
        from diffssr.deploy.run import write_graphs

        yield from ((name, scratch / f"{name}.onnx") for name in write_graphs(scratch, weights, size, unfused))
    elif kind_of(model) is Kind.BUNDLE:
        bundle = read_bundle(model)
        yield from ((name, bundle.graph_path(name)) for name in bundle.graphs)
    else:
        yield Path(model).name, Path(model)


def _measure(name: str, opener: Opener, pair: StereoPair, runs: int, seconds: float) -> Latency:
    log.info("Timing %s.", name)
    try:
        with ExitStack() as opened:
            backend, whole, bare = opener(opened, pair)
            times, bare_times = timed(whole, runs, seconds), timed(bare, runs, seconds, warm_up=1)
    except (DiffssrError, RuntimeError) as error:  # torch.compile needs a C++ compiler, and a GPU can run out
        return Latency(name, skipped=str(error).splitlines()[0])
    return Latency(
        name,
        backend,
        len(times),
        *np.percentile(times, (50, 99)).tolist(),
        *np.percentile(bare_times, (50, 99)).tolist(),
    )


def _pytorch(weights: Checkpoint, compiled: bool, _: ExitStack, pair: StereoPair) -> Any:
    from diffssr.model.runner import timing_calls

    return timing_calls(weights.network, pair, compiled=compiled)


def _onnxruntime(graph: Path, opened: ExitStack, pair: StereoPair) -> Any:
    with needs_host("Running a graph on the CPU"):
        from diffssr.graphs.runner import OnnxRunner
        from diffssr.graphs.structure import read_graph
    runner = opened.enter_context(OnnxRunner(*read_graph(graph)))
    return runner.backend, partial(runner, pair), partial(runner.infer, runner.encode(pair))


def _tensorrt(path: Path, opened: ExitStack, pair: StereoPair) -> Any:
    if cause := library.why_no_engine():
        raise DiffssrError(cause)
    if kind_of(path) is Kind.GRAPH:
        path, _ = opened.enter_context(cache.built(path, sha256(path)))
    if read_engine(path).status == "failed":
        raise DiffssrError("the engine failed its check")
    runner = opened.enter_context(TensorRtRunner(path))
    return runner.backend, partial(runner, pair), runner.rerun
