"""`verify_artifact`: a graph, an engine or a bundle against PyTorch."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import PathLike
from diffssr.data.footage import Footage
from diffssr.data.samples import checked_scenes
from diffssr.engines import cache, library
from diffssr.engines.runner import TensorRtRunner, read_engine
from diffssr.evaluation.parity import Case, Parity, compare, make_cases, reference_psnr, required_psnr
from diffssr.formats.artifacts import Kind, kind_of, spec_of
from diffssr.formats.bundle import Bundle, read_bundle
from diffssr.formats.graph import GraphSpec
from diffssr.formats.reference import Reference
from diffssr.graphs.contract import GraphRunner
from diffssr.model.weights import open_weights, original_weights
from diffssr.rig.rectifier import RigFiles

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    """`passed` means that something ran and nothing failed. It says nothing of a check that did not run."""

    checks: list[Parity]

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks)

    @property
    def passed(self) -> bool:
        return not self.failed and any(check.status == "passed" for check in self.checks)


def verify_artifact(
    artifact: PathLike,
    against: PathLike | None = None,
    *,
    data: PathLike | None = None,
    strip: int | None = None,
    rig: RigFiles = (),
) -> Verdict:
    """Compare an ONNX file, an engine or a bundle with PyTorch, on crops of `data` or of a sample pair.

    `against` defaults to the weights that the artifact was made from. Where those are not at hand, a bundle is
    compared with its stored outputs.
    """
    kind, path = kind_of(artifact), Path(artifact)
    if kind not in (Kind.GRAPH, Kind.ENGINE, Kind.BUNDLE):
        raise DiffssrError(f"{artifact} is not an .onnx, an .engine or a bundle. Give the weights as --against.")
    bundle = read_bundle(path) if kind is Kind.BUNDLE else None
    spec = spec_of(path)
    footage = None if data is None else Footage(data, rig)
    if kind is Kind.ENGINE and (cause := library.why_no_engine()):
        return Verdict([not_run(path, cause)])
    weights = _weights(spec, against, strip)
    if bundle and weights is None and footage is None:
        log.info("Without the weights and PyTorch, the bundle is compared with its stored outputs.")
        return Verdict(verify_bundle(bundle, None))
    if weights is None:
        with needs_host("Comparing with PyTorch"):
            import diffssr.model.checkpoint  # noqa: F401
        raise DiffssrError(f"{spec.origin.model}, from which {artifact} was made, is gone or changed. Give --against.")
    cases = pytorch_cases(weights, spec, footage)
    own = weights.origin.fingerprint == spec.origin.fingerprint and strip is None
    if bundle:
        return Verdict(verify_bundle(bundle, cases, own=own))
    with TensorRtRunner(path) if kind is Kind.ENGINE else open_graph(path) as runner:
        parity = compare(path.name, runner, cases)
    if kind is Kind.ENGINE and own:
        replace(read_engine(path), status=parity.status, psnr=parity.psnr).save(path)
    return Verdict([parity])


def pytorch_cases(weights: Checkpoint, spec: GraphSpec, footage: Footage | None) -> list[list[Case]]:
    from diffssr.model.runner import TorchRunner

    if weights.network.config.scale != spec.scale:
        raise DiffssrError(f"The graph is x{spec.scale}, and {weights.origin.model} is not. Give its own weights.")
    return make_cases(checked_scenes(footage), spec.size, spec.scale, TorchRunner(weights.network, "cpu").infer)


def verify_bundle(bundle: Bundle, cases: list[list[Case]] | None, *, own: bool = True) -> list[Parity]:
    """Each graph on the CPU where the host extra is here, and each engine where a GPU is.

    The cache keeps an engine's result, provided that the cases come from the bundle's `own` weights.
    """
    checks, cause, reference = [], library.why_no_engine(), bundle.reference()
    for variant in bundle.graphs:
        graph = bundle.graph_path(variant)
        if cases is not None or cause:
            with open_graph(graph, cause) as runner:
                checks.append(
                    compare(graph.name, runner, cases) if cases else _against_stored(graph.name, runner, reference)
                )
        if cause is None:
            checks.append(_engine(bundle, variant, cases, own=own))
    unrun = cause or "this machine builds its own; give this file to `diffssr verify` to run it"
    return checks + [not_run(engine, unrun) for engine in sorted(bundle.folder.glob("*.engine"))]


def open_graph(path: Path, no_engine: str | None = None) -> GraphRunner:
    with needs_host(f"Running a graph on the CPU{f', as {no_engine},' if no_engine else ''}"):
        from diffssr.graphs.runner import OnnxRunner
        from diffssr.graphs.structure import read_graph
    return OnnxRunner(*read_graph(path), round_fp16=True)


def not_run(engine: Path, cause: str) -> Parity:
    info = read_engine(engine)
    return Parity(engine.name, info.graph.precision, str(info.target), "compiled, not run", reasons=[cause])


def _weights(spec: GraphSpec, against: PathLike | None, strip: int | None) -> Checkpoint | None:
    if against is None:
        return original_weights(spec.origin if strip is None else replace(spec.origin, strip=strip))
    return open_weights(against, "Comparing with PyTorch", spec.origin.strip if strip is None else strip)


def _engine(bundle: Bundle, variant: str, cases: list[list[Case]] | None, *, own: bool) -> Parity:
    name = f"{variant} engine"
    try:
        engine = cache.checked_engine(bundle, variant)
    except DiffssrError as error:
        return Parity(
            name, bundle.graphs[variant].precision, str(library.local_target()), "failed", reasons=[str(error)]
        )
    with TensorRtRunner(engine.path) as runner:
        parity = _against_stored(name, runner, bundle.reference())
        if cases and parity.status == "passed":
            parity = compare(name, runner, cases)
    if own and parity.status != engine.info.status and (cases or parity.status == "failed"):
        replace(engine.info, status=parity.status, psnr=parity.psnr or 0).save(engine.path)
    return parity


def _against_stored(name: str, runner: GraphRunner, reference: Reference) -> Parity:
    psnr, least = reference_psnr(runner, reference), required_psnr(runner.spec)
    reasons = [] if psnr >= least else [f"it is {psnr:.1f} dB from the stored output, under {least:g}"]
    return Parity(name, runner.spec.precision, runner.backend, "failed" if reasons else "passed", psnr, reasons=reasons)
