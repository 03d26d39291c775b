"""A bundle's engines on this device: built on first use, proved against the bundle's reference, then kept."""

from __future__ import annotations

import hashlib
import logging
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import atomic_write, cache_folder
from diffssr.engines import builder, cuda, library
from diffssr.engines.runner import TensorRtRunner, read_engine
from diffssr.evaluation.parity import reference_psnr, required_psnr
from diffssr.evaluation.timing import timed
from diffssr.formats.bundle import Bundle
from diffssr.formats.engine import EngineInfo, Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachedEngine:
    variant: str
    path: Path
    info: EngineInfo


@contextmanager
def built(graph: Path, graph_hash: str) -> Iterator[tuple[Path, EngineInfo]]:
    """A graph's engine for this machine, built if need be, and locked for the length of the block."""
    target = library.local_target()
    # The hash covers the precision, and a JetPack upgrade lands in a new folder.
    path = (
        cache_folder(f"engines/{hashlib.sha256(str(target).encode()).hexdigest()[:16]}") / f"{graph_hash[:32]}.engine"
    )
    with FileLock(path.with_name("lock")):  # one build at a time: two would upset each other's timings and memory
        try:
            info = read_engine(path)
        except DiffssrError:  # not built yet, or the build was killed
            info = _build(graph, path, target)
        yield path, info


def checked_engine(bundle: Bundle, variant: str) -> CachedEngine:
    """Build if need be, and check. A failure is remembered, so it is not built again at every start."""
    graph = bundle.graph_path(variant)
    with built(graph, bundle.hashes[graph.name]) as (path, info):
        if info.latency_ms is None and info.status != "failed":
            try:
                info = _check(bundle, path, info)
            except cuda.CudaError as error:
                if not cuda.caused_by_kernel(error):
                    raise
                replace(info, status="failed", psnr=0).save(path)
                raise CheckError(f"The {variant} engine faulted, and the next start passes it over. {error}") from error
            info.save(path)
    return CachedEngine(variant, path, info)


def best_engine(bundle: Bundle, variant: str | None = None) -> CachedEngine:
    """The fastest engine that passes. A named variant fails rather than falls back."""
    passed: list[CachedEngine] = []
    failures = []
    for name in [variant] if variant else bundle.graphs:
        if passed and name not in ("int8", "fp16"):  # the rest are ways out, never faster
            break
        try:
            passed.append(_passing(bundle, name))
        except DiffssrError as error:
            if variant or len(bundle.graphs) == 1:
                raise
            failures.append(f"{name}: {error}")
            log.warning("Not using %s: %s", name, error)
    if not passed:
        raise CheckError(f"No engine of {bundle.folder} passes here. " + " ".join(failures))
    best = min(passed, key=lambda engine: engine.info.latency_ms or 0)
    if best is not passed[0]:
        log.warning(
            "INT8 does not pay here: %.1f ms against FP16's %.1f.", passed[0].info.latency_ms, best.info.latency_ms
        )
    log.info(
        "Using the %s engine: %.1f dB from its reference, %.1f ms a pair.",
        best.variant,
        best.info.psnr,
        best.info.latency_ms,
    )
    return best


def _passing(bundle: Bundle, variant: str) -> CachedEngine:
    engine = checked_engine(bundle, variant)
    if engine.info.status != "passed":
        raise CheckError(
            f"The {variant} engine failed its check, at {engine.info.psnr:.1f} dB from its reference: "
            f"{engine.info.target} computes it wrongly. "
            f"Use another variant or TensorRT version. To build it again, delete {engine.path}."
        )
    return engine


def _build(graph: Path, path: Path, target: Target) -> EngineInfo:
    kept = path.with_name("timing.cache")
    with atomic_write(kept) as draft:  # Polygraphy rewrites it in place, which a kill would leave broken
        draft.write_bytes(kept.read_bytes() if kept.exists() else b"")
        try:
            return builder.build(graph, path, target, draft)
        finally:
            Path(f"{draft}.lock").unlink(missing_ok=True)


def _check(bundle: Bundle, path: Path, info: EngineInfo) -> EngineInfo:
    reference = bundle.reference()
    with TensorRtRunner(path) as runner:
        psnr = reference_psnr(runner, reference)
        pair = reference.input(info.graph.size)
        latency = statistics.median(timed(lambda: runner(pair), runs=20, seconds=3))
    status = "passed" if psnr >= required_psnr(info.graph) else "failed"
    return replace(info, status=status, psnr=psnr, latency_ms=latency)  # type: ignore[arg-type]
