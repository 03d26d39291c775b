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

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair, fill
from diffssr.data.samples import drawn_pair
from diffssr.diagnostics.doctor import describe
from diffssr.engines import cache as engines
from diffssr.engines import cuda, library, polygraphy_job
from diffssr.engines.runner import TensorRtRunner
from diffssr.evaluation.timing import per_second, timed, timed_overlapped
from diffssr.formats import shipped
from diffssr.formats.artifacts import Model
from diffssr.formats.engine import Memory
from diffssr.formats.graph import INPUT
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph, write_graph
from diffssr.runtime.models import resolve
from diffssr.runtime.opened import Form
from diffssr.runtime.resolved import ResolvedModel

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
    found = resolve(model, strip)
    if not found.variants or runs < 1:
        raise DiffssrError("Give a network, a graph, an engine or a bundle to time, and --runs of 1 or more.")
    if unfused and not found.has_graphs:
        raise DiffssrError("An engine has no fallback. Leave out --unfused, or give its .onnx.")
    form = found.form(size)
    bench = Bench(fill(drawn_pair(), form.size), runs, seconds)
    with tempfile.TemporaryDirectory() as scratch:
        # Ours is made first: a model that cannot be exported is an error, and not a row that did not run.
        is_untrained = found.has_graphs and found.graph(form)[1].origin.untrained
        if not found.is_bare:
            bench.baselines(cache(found.weights), Path(scratch), compiled=compile, plain=plain)
        for name, variant in _rows(found, unfused).items():
            # These are the very engines that a stream would use. One of random weights cannot be checked.
            checked = None if is_untrained else partial(_checked, found, form, variant)
            if found.has_graphs:
                bench.graph(name, partial(_written, found, form, variant, Path(scratch)), checked)
            elif checked:
                bench.engine(name, checked)
    return Benchmark(str(form.size), describe(), bench.rows)


def _rows(model: ResolvedModel, unfused: bool | None) -> dict[str, str]:
    """The variant that each name is for, slowest first."""
    if model.is_bare:
        rows = {Path(model.name).name: model.variants[0]}
    else:
        rows = {variant: variant for variant in ("fp16", "int8") if variant in model.variants}
        unfused = "unfused" in model.variants if unfused is None else unfused
    return {"fallback": "unfused"} | rows if unfused else rows


def _written(model: ResolvedModel, form: Form, variant: str, folder: Path) -> Path:
    write_graph(path := folder / f"{variant}.onnx", *model.graph(form, variant))
    return path


def _checked(model: ResolvedModel, form: Form, variant: str, _: ExitStack) -> Path:
    return model.engine(form, variant)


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
                path = find(held)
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
