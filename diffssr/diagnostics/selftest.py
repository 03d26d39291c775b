"""`check_hardware`: every GPU path on this machine, in one file that a user can send us."""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from diffssr.calibration.run import calibrate_onnx
from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import PathLike, atomic_write, refuse_overwrite
from diffssr.core.pair import Size, fill
from diffssr.data.capture import Capture
from diffssr.data.samples import drawn_pair
from diffssr.deploy.build import build_engine
from diffssr.deploy.verify import footage_of, verify_artifact
from diffssr.diagnostics.bench import benchmark
from diffssr.diagnostics.doctor import describe
from diffssr.engines import cuda, library, polygraphy_job
from diffssr.engines.check import check_engine, reference_of
from diffssr.engines.runner import TensorRtRunner
from diffssr.formats import shipped
from diffssr.formats.artifacts import Model, is_foreign, path_of
from diffssr.formats.engine import Memory
from diffssr.formats.graph import INPUT
from diffssr.graphs.structure import write_graph
from diffssr.model.weights import has_host, original_weights
from diffssr.runtime.models import resolve
from diffssr.runtime.opened import Form
from diffssr.runtime.resolved import DEFAULT_SIZE, ResolvedModel

log = logging.getLogger(__name__)

GRAPHS = ("fp32", "fp16", "int8", "rig")  # the last is FP16 with a rig's grids


@dataclass(frozen=True)
class Step:
    name: str
    status: Literal["done", "failed", "skipped"]
    result: Any  # the figures, or the reason


def check_hardware(
    model: Model = shipped.DEFAULT_MODEL,
    *,
    output: PathLike,
    size: str | tuple[int, int] = "640x360",
    data: PathLike | None = None,
    seconds: float = 10,
    topics: tuple[str, str] | None = None,
    capture: Capture | None = None,
) -> list[Step]:
    """Build each kind of engine, check it, compare our runner with Polygraphy's, and time it all.

    A step that cannot run says why, and the rest go on.

    Args:
        model: A shipped name, a checkpoint, a network of your own, or a bundle.
        output: The JSON file to write.
        size: One view's size. A bundle has its own.
        data: A folder of pairs, a video or a bag, to calibrate INT8 and to check on.
        seconds: The most time that one measurement takes.
        topics: A bag's left and right image topics, if it has several.
        capture: How `data` is read: the layout of its views, and how its eyes pair.
    """
    found = resolve(model)
    if found.is_bare or not found.has_graphs:
        raise DiffssrError(f"{model} is not a network or a bundle. `diffssr verify` and `diffssr bench` take it.")
    refuse_overwrite(output, path_of(model), data)
    footage_of(data, (), capture, topics)  # a mistake shows now, and not as a skipped step after minutes of builds
    reading: dict[str, Any] = {} if data is None else {"data": data, "topics": topics, "capture": capture}
    if reading and found.spec and original_weights(found.spec.origin) is None:
        log.warning("--data needs PyTorch and the weights, so the bundle's stored outputs serve instead.")
        reading = {}
    size = found.form(None if Size.of(size) == DEFAULT_SIZE else size).size
    runner = StepRunner(found, size, reading, seconds)
    with atomic_write(output) as draft, tempfile.TemporaryDirectory() as scratch:
        if found.spec:
            runner.bundle(Path(found.name), Path(scratch))
        else:
            runner.network(model if is_foreign(model) else None, Path(scratch))
        side_by_side = partial(benchmark, model, size=size, seconds=seconds, compile=runner.has_gpu)
        runner.attempt("side by side", lambda: asdict(side_by_side()))
        report = {"machine": describe(), "steps": [asdict(step) for step in runner.steps]}
        draft.write_text(json.dumps(report, indent=2) + "\n")
    return runner.steps


class StepRunner:
    """Runs the steps and gathers their results. `reading` holds the arguments that name footage, if there is any."""

    def __init__(self, model: ResolvedModel, size: Size, reading: dict[str, Any], seconds: float) -> None:
        self._model = model
        self._size = size
        self._reading = reading
        self._seconds = seconds
        self.has_gpu = library.why_no_engine() is None
        self.steps: list[Step] = []

    def bundle(self, folder: Path, scratch: Path) -> None:
        for name in GRAPHS[:-1]:
            self._time(self._make(scratch / f"{name}.onnx", self._copy))
        self.attempt("parity", partial(_parity, folder, None, self._reading), folder)

    def network(self, against: Model | None, scratch: Path) -> None:
        for name in GRAPHS:
            engine = self._make(scratch / f"{name}.onnx", self._export)
            with_pytorch = partial(_parity, engine, against, self._reading)
            self.attempt(f"{name} parity", with_pytorch if has_host() else partial(_stored_parity, engine), engine)
            self._time(engine)

    def attempt(self, name: str, action: Callable[[], Any], needs: Path | None = None) -> None:
        if needs and not needs.exists():
            self.steps.append(Step(name, "skipped", f"There is no {needs.name}: see the steps before."))
            return
        log.info("%s.", name)
        try:
            self.steps.append(Step(name, "done", action()))
        except Exception as error:  # finding what breaks on this hardware is the purpose
            is_lack = isinstance(error, DiffssrError) and not isinstance(error, CheckError)
            # A step that has its file and a GPU can lack only Polygraphy's CUDA runtime.
            may_lack = not (needs and self.has_gpu) or isinstance(error, polygraphy_job.NoRuntimeError)
            self.steps.append(Step(name, "skipped" if is_lack and may_lack else "failed", str(error) or repr(error)))

    def _make(self, graph: Path, write: Callable[[Path], str]) -> Path:
        engine = graph.with_suffix(".engine")
        self.attempt(f"{graph.stem} graph", partial(write, graph))
        self.attempt(f"{graph.stem} build", partial(_build, graph, engine), graph)
        return engine

    def _time(self, engine: Path) -> None:
        self.attempt(f"{engine.stem} runners", partial(_compare_runners, engine), engine)
        self.attempt(f"{engine.stem} latency", partial(_latency, engine, self._seconds), engine)

    def _copy(self, graph: Path) -> str:
        graph.write_bytes(self._model.graph_file(graph.stem).read_bytes())
        return "from the bundle"

    def _export(self, graph: Path) -> str:
        if graph.stem == "int8":
            return self._calibrate(graph)
        if graph.stem == "fp32":
            weights = self._model.weights()
            from diffssr.export.run import exported

            write_graph(graph, *exported(weights, self._size, "fp32"))
        else:
            write_graph(graph, *self._model.graph(Form(self._size, grids=graph.stem == "rig")))
        return f"made at {self._size}"

    def _calibrate(self, graph: Path) -> str:
        if self._reading:
            selection = calibrate_onnx(graph.with_stem("fp16"), output=graph, **self._reading)
            return f"{selection.weight_share:.0%} of the weights in INT8"
        if "int8" not in self._model.variants:
            raise DiffssrError("INT8 needs pictures to calibrate on. Give --data.")
        write_graph(graph, *self._model.graph(Form(self._size), "int8"))
        return f"made at {self._size}, with the shipped ranges"


def _build(graph: Path, engine: Path) -> str:
    info = build_engine(graph, engine)[1]
    return f"{info.target}; fused attentions: {'unknown' if info.fused_attention is None else info.fused_attention}"


def _parity(artifact: Path, against: Model | None, reading: dict[str, Any]) -> Any:
    library.local_target()
    verdict = verify_artifact(artifact, against, **reading)
    checks = [asdict(check) for check in verdict.checks]
    if not verdict.passed:
        raise CheckError(json.dumps(checks))
    return checks


def _stored_parity(engine: Path) -> str:
    parity = check_engine(engine, reference_of(engine))
    found = f"{parity.psnr:.1f} dB from its graph in ONNX Runtime"
    if parity.status != "passed":
        raise CheckError(f"It is {found}, and fails.")
    return found


def _latency(engine: Path, seconds: float) -> Any:
    """In series with copies, and under `ways` each other way."""
    first, *others = benchmark(engine, seconds=seconds).rows
    if first.skipped:
        raise DiffssrError(first.skipped)
    return asdict(first) | {"ways": [asdict(row) for row in others]}


def _compare_runners(engine: Path) -> str:
    """One engine and one input must give the same bytes through Polygraphy's runner, and through ours in every way."""
    ways: list[Memory] = ["copies", "mapped"] if cuda.first_gpu().integrated else ["copies"]
    ours = {}
    for memory in ways:
        with TensorRtRunner(engine, memory) as runner:
            tensor, inputs = runner.encode(fill(drawn_pair(), runner.spec.size)), runner.spec.probe_inputs()
            runner.bind(inputs)
            # Through both sets of buffers and between other pairs, so that a stale or shared buffer would show.
            waits = [runner.launch(tensor if turn % 3 == 2 else 255 - tensor) for turn in range(7)]
            ours[memory] = np.stack([waits[2](), waits[5]()])
    theirs, _ = polygraphy_job.run_engine(engine, {INPUT: tensor, **inputs})
    for memory, output in ours.items():
        if differing := np.mean(output != theirs):
            raise CheckError(f"Our runner ({memory}) and Polygraphy's differ in {differing:.2%} of the output.")
    return "identical"
