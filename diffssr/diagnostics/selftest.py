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

from diffssr.core.errors import CheckError, DiffssrError, needs_host
from diffssr.core.files import PathLike, atomic_write, refuse_overwrite
from diffssr.core.pair import Size, fill
from diffssr.data.samples import sample_pair
from diffssr.deploy.verify import verify_artifact
from diffssr.diagnostics.bench import benchmark
from diffssr.diagnostics.doctor import describe
from diffssr.engines import library, polygraphy_job
from diffssr.engines.build import build_engine
from diffssr.engines.runner import TensorRtRunner
from diffssr.formats import shipped
from diffssr.formats.artifacts import Kind, kind_of, spec_of
from diffssr.formats.bundle import read_bundle
from diffssr.formats.graph import INPUT
from diffssr.model.weights import has_host, original_weights

log = logging.getLogger(__name__)

PRECISIONS = ("fp32", "fp16", "int8")


@dataclass(frozen=True)
class Step:
    name: str
    status: Literal["done", "failed", "skipped"]
    result: Any  # the figures, or the reason


def check_hardware(
    model: PathLike = shipped.DEFAULT_MODEL,
    *,
    output: PathLike,
    size: str | tuple[int, int] = "640x360",
    data: PathLike | None = None,
    seconds: float = 10,
) -> list[Step]:
    """Build FP32, FP16 and INT8, check parity, compare our runner with Polygraphy's, and time it all.

    A step that cannot run says why, and the rest go on. A device without the host extra gives a bundle as `model`.
    """
    size, steps = Size.of(size), list[Step]()
    refuse_overwrite(output, model, data)
    if kind_of(model) is Kind.WEIGHTS and not has_host():
        model = shipped.bundles(str(model)).get(size, model)
    is_bundle, has_gpu = kind_of(model) is Kind.BUNDLE, library.why_no_engine() is None
    if is_bundle and data is not None and original_weights(spec_of(model).origin) is None:
        log.warning("--data needs PyTorch and the weights, so the bundle's stored outputs serve instead.")
        data = None

    def attempt(name: str, action: Callable[[], Any], needs: Path | None = None) -> None:
        if needs and not needs.exists():
            steps.append(Step(name, "skipped", f"There is no {needs.name}: see the steps before."))
            return
        log.info("%s.", name)
        try:
            steps.append(Step(name, "done", action()))
        except Exception as error:  # finding what breaks on this hardware is the purpose
            lacking = isinstance(error, DiffssrError) and not isinstance(error, CheckError)
            skipped = lacking and not (needs and has_gpu)  # with its file and a GPU, a step lacks nothing
            steps.append(Step(name, "skipped" if skipped else "failed", str(error) or repr(error)))

    with atomic_write(output) as draft, tempfile.TemporaryDirectory() as scratch:
        for precision in PRECISIONS:
            graph, engine = Path(scratch, f"{precision}.onnx"), Path(scratch, f"{precision}.engine")
            attempt(f"{precision} graph", partial(_graph, model, size, data, graph))
            attempt(f"{precision} build", partial(_build, graph, engine), graph)
            if not is_bundle:
                attempt(f"{precision} parity", partial(_parity, engine, data), engine)
            attempt(f"{precision} runners", partial(_compare_runners, engine), engine)
            attempt(f"{precision} latency", partial(_latency, engine, seconds), engine)
        if is_bundle:
            attempt("parity", partial(_parity, Path(model), data), Path(model))
        timings = partial(benchmark, model, size=None if is_bundle else size, seconds=seconds, compile=has_gpu)
        attempt("side by side", lambda: asdict(timings()))
        draft.write_text(
            json.dumps({"machine": describe(), "steps": [asdict(step) for step in steps]}, indent=2) + "\n"
        )
    return steps


def _graph(model: PathLike, size: Size, data: PathLike | None, graph: Path) -> str:
    if kind_of(model) is Kind.BUNDLE:
        graph.write_bytes(read_bundle(model).graph_path(graph.stem).read_bytes())
        return "from the bundle"
    with needs_host("Exporting"):
        from diffssr.calibration.run import calibrate_onnx
        from diffssr.export.run import export_onnx
    if graph.stem != "int8":
        export_onnx(model, size, graph, precision="fp16" if graph.stem == "fp16" else "fp32")
        return "exported"
    if data is None:
        raise DiffssrError("INT8 needs pictures to calibrate on. Give --data.")
    return f"{calibrate_onnx(graph.with_stem('fp16'), data, graph).weight_share:.0%} of the weights in INT8"


def _build(graph: Path, engine: Path) -> str:
    return str(build_engine(graph, engine)[1].target)


def _parity(artifact: Path, data: PathLike | None) -> Any:
    library.local_target()
    verdict = verify_artifact(artifact, data=data)
    checks = [asdict(check) for check in verdict.checks]
    if not verdict.passed:
        raise CheckError(json.dumps(checks))
    return checks


def _latency(engine: Path, seconds: float) -> Any:
    if (row := benchmark(engine, seconds=seconds).rows[-1]).skipped:
        raise DiffssrError(row.skipped)
    return asdict(row)


def _compare_runners(engine: Path) -> str:
    """One engine and one input must give the same bytes through our runner and through Polygraphy's."""
    with TensorRtRunner(engine) as runner:
        tensor = runner.encode(fill(sample_pair(), runner.spec.size))
        runner.infer(255 - tensor)  # so that a stale buffer in the CUDA graph would show
        ours = runner.infer(tensor)
    theirs, _ = polygraphy_job.run_engine(engine, {INPUT: tensor, **runner.spec.default_inputs()})
    if not np.array_equal(ours, theirs):
        raise CheckError(f"The two runners differ in {np.mean(ours != theirs):.2%} of the output.")
    return "identical"
