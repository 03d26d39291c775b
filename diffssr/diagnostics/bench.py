"""`benchmark`: measured latency and throughput of every backend that is present, side by side."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.pair import Size, StereoPair, fill
from diffssr.data.samples import sample_pair
from diffssr.deploy.sizing import GraphMaker, exported_size
from diffssr.diagnostics.doctor import describe
from diffssr.engines import cache as engines
from diffssr.engines import cuda, library, polygraphy_job
from diffssr.engines.runner import TensorRtRunner, read_engine
from diffssr.evaluation.timing import per_second, timed, timed_overlapped
from diffssr.formats import shipped
from diffssr.formats.artifacts import Kind, Model, kind_of, name_of
from diffssr.formats.bundle import Bundle, read_bundle
from diffssr.formats.engine import Memory
from diffssr.formats.graph import INPUT
from diffssr.graphs.bands import finished
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph, write_graph
from diffssr.model.weights import original_weights
from diffssr.runtime.cached import shipped_bundle

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)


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
    fps: float | None = None  # pairs a second


@dataclass(frozen=True)
class Benchmark:
    size: str
    machine: dict[str, Any]
    rows: list[Latency]


def benchmark(
    model: Model = shipped.DEFAULT_MODEL,
    *,
    size: str | tuple[int, int] | None = None,
    runs: int = 200,
    seconds: float = 15,
    compile: bool = True,
    strip: int | None = None,
    unfused: bool | None = None,
    plain: bool = True,
) -> Benchmark:
    """Time the baselines (PyTorch, and a plain trace of the network) and our graphs, in every way that runs here.

    Args:
        model: A shipped name, a preset, a checkpoint, a network of your own, an .onnx, an .engine or a bundle.
        size: One view's size, for a network. By default 640x360.
        runs: The most runs in one measurement.
        seconds: The most time that one measurement takes, past three runs.
        compile: Include `torch.compile`.
        strip: SSCAM's strip height, which the authors' files do not record.
        unfused: Include the fallback graph. By default that of a network, or of a bundle that has one.
        plain: Include the plain trace, which for a large network takes minutes to export.
    """
    kind = kind_of(model)
    if kind is Kind.BICUBIC or runs < 1:
        raise DiffssrError("Give a network, a graph, an engine or a bundle to time, and --runs of 1 or more.")
    if kind is Kind.ENGINE and unfused:
        raise DiffssrError("An engine has no fallback. Leave out --unfused, or give its .onnx.")
    path, maker = Path(name_of(model)), GraphMaker(model, strip)
    size = maker.size(size) if kind is Kind.WEIGHTS else exported_size(path, size, strip)
    bench = Bench(fill(sample_pair(), size), runs, seconds)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if kind is Kind.ENGINE:
            bench.engine(path.name, lambda _: path)
        elif kind is Kind.BUNDLE:
            bundle = read_bundle(path)
            bench.baselines(cache(partial(_weights_of, bundle)), scratch, compiled=compile, plain=plain)
            if unfused or (unfused is None and "unfused" in bundle.graphs):
                bench.graph("fallback", partial(bundle.graph_path, "unfused"), partial(_checked, bundle, "unfused"))
            for name in (name for name in ("fp16", "int8") if name in bundle.graphs):
                bench.graph(name, partial(bundle.graph_path, name), partial(_checked, bundle, name))
        else:
            # Ours is made first: a model that fails here is an error, and not a row that did not run.
            ours = path if kind is Kind.GRAPH else maker.write(scratch / "fp16.onnx", size)
            if kind is Kind.WEIGHTS:
                bench.baselines(lambda: maker.weights, scratch, compiled=compile, plain=plain)
            fallback = fused = None
            if maker.prebuilt:  # the very engines that a stream of this size would use, checked and kept for it
                fallback, fused = (partial(_shipped, str(model), size, variant) for variant in ("unfused", "fp16"))
            if unfused or (unfused is None and kind is Kind.WEIGHTS):
                bench.graph("fallback", partial(_fallback, ours, scratch / "unfused.onnx"), fallback)
            bench.graph(path.name if kind is Kind.GRAPH else "fp16", lambda: ours, fused)
    return Benchmark(str(size), describe(), bench.rows)


def _weights_of(bundle: Bundle) -> Checkpoint:
    with needs_host("The baseline"):
        import diffssr.model.checkpoint  # noqa: F401
    if (weights := original_weights(bundle.spec.origin)) is None:
        raise DiffssrError(f"The baseline needs {bundle.spec.origin.model}. Time that itself, with --size.")
    return weights


def _checked(bundle: Bundle, variant: str, _: ExitStack) -> Path:
    return engines.checked_engine(bundle, variant).path


def _shipped(name: str, size: Size, variant: str, held: ExitStack) -> Path:
    return _checked(shipped_bundle(name, size, variant), variant, held)


def _fallback(graph: Path, output: Path) -> Path:
    write_graph(output, *finished(*read_graph(graph), fused=False))
    return output


class Bench:
    """Gathers the rows. What cannot run gets a row that says why, and the rest go on."""

    def __init__(self, pair: StereoPair, runs: int, seconds: float) -> None:
        self._pair, self._limits = pair, (runs, seconds)
        self.rows: list[Latency] = []

    def baselines(self, weights: Callable[[], Checkpoint], scratch: Path, *, compiled: bool, plain: bool) -> None:
        def pytorch(name: str, compiled: bool) -> Iterator[Latency]:
            network = weights().network
            from diffssr.model.runner import timing_calls

            if not network.backend:
                yield self._in_series(name, *timing_calls(network, self._pair, compiled=compiled))
            elif not compiled:  # another tool's graph, which PyTorch only wraps
                _, *calls = timing_calls(network, self._pair, compiled=False)
                yield self._in_series("original graph, ONNX Runtime", network.backend, *calls)

        def trace() -> Path:
            opened = weights()
            from diffssr.export.run import plain_trace

            write_graph(path := scratch / "plain.onnx", *plain_trace(opened, self._pair.size))
            return path

        self._attempt("PyTorch, eager", partial(pytorch, compiled=False))
        if compiled:
            self._attempt("torch.compile", partial(pytorch, compiled=True))
        if plain:
            self.graph("plain trace", trace)

    def graph(self, name: str, make: Callable[[], Path], engine: Callable[[ExitStack], Path] | None = None) -> None:
        def onnxruntime(name: str) -> Iterator[Latency]:
            with OnnxRunner(*read_graph(graph)) as runner:
                bare = partial(runner.infer, runner.encode(self._pair))
                yield self._in_series(name, runner.backend, partial(runner, self._pair), bare)

        try:
            graph = make()
        except DiffssrError as error:
            self.rows.append(Latency(name, skipped=str(error)))
            return
        self._attempt(f"{name}, ONNX Runtime", onnxruntime)
        self.engine(name, engine or (lambda held: held.enter_context(engines.built(graph))))

    def engine(self, name: str, find: Callable[[ExitStack], Path]) -> None:
        def ways(name: str) -> Iterator[Latency]:
            if cause := library.why_no_engine():
                raise DiffssrError(cause)
            with ExitStack() as held:
                if read_engine(path := find(held)).status == "failed":
                    raise DiffssrError("the engine failed its check")
                yield from self._ours(name, path, "copies")
                if cuda.first_gpu().integrated:
                    self._attempt(f"{name}, mapped", partial(self._ours, engine=path, memory="mapped"))
                self._attempt(f"{name}, Polygraphy's runner", partial(self._polygraphy, engine=path))

        self._attempt(f"{name}, TensorRT", ways)

    def _ours(self, name: str, engine: Path, memory: Memory) -> Iterator[Latency]:
        with TensorRtRunner(engine, memory) as runner:
            yield self._in_series(name, runner.backend, partial(runner, self._pair), runner.rerun)
            times, fps = timed_overlapped(partial(runner.start, self._pair), *self._limits)
            yield replace(_row(f"{name}, overlapped", runner.backend, times), fps=fps)

    def _polygraphy(self, name: str, engine: Path) -> Iterator[Latency]:
        with TensorRtRunner(engine, "copies") as runner:
            inputs = {INPUT: runner.encode(self._pair), **runner.spec.default_inputs()}
        yield _row(name, runner.backend, polygraphy_job.run_engine(engine, inputs, *self._limits)[1])

    def _in_series(self, name: str, backend: str, whole: Callable[[], object], bare: Callable[[], object]) -> Latency:
        row = _row(name, backend, timed(whole, *self._limits))
        p50, p99 = np.percentile(timed(bare, *self._limits, warm_up=1), (50, 99)).tolist()
        return replace(row, bare_p50=p50, bare_p99=p99)

    def _attempt(self, name: str, measure: Callable[[str], Iterator[Latency]]) -> None:
        log.info("Timing %s.", name)
        try:
            for row in measure(name):
                self.rows.append(row)
        except (DiffssrError, RuntimeError) as error:  # torch.compile needs a C++ compiler, and a GPU can run out
            self.rows.append(Latency(name, skipped=str(error).partition("\n")[0] or repr(error)))


def _row(name: str, backend: str, times: list[float]) -> Latency:
    p50, p99 = np.percentile(times, (50, 99)).tolist()
    return Latency(name, backend, len(times), p50, p99, fps=per_second(times))
