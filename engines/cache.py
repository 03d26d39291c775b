"""A bundle's engines on this device: built on first use, proved against the bundle's reference, then kept."""

from __future__ import annotations

import hashlib
import logging
import shutil
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import atomic_write, cache_folder
from diffssr.engines import builder, cuda, failures, library
from diffssr.engines.runner import REBUILD, TensorRtRunner, check_fit, read_engine
from diffssr.evaluation.parity import against_reference
from diffssr.evaluation.timing import timed
from diffssr.formats.bundle import Bundle
from diffssr.formats.engine import EngineInfo, Status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachedEngine:
    variant: str
    path: Path
    info: EngineInfo


@contextmanager
def built(graph: Path, graph_hash: str) -> Iterator[tuple[Path, EngineInfo]]:
    """A graph's engine for this machine, built if need be, and locked for the length of the block."""
    with _entry(graph_hash, partial(_build, graph)) as entry:
        yield entry


def carried_engine(bundle: Bundle, variant: str) -> Path | None:
    """The engine that came in the bundle, if it is whole, is of this graph, and fits this machine."""
    graph = bundle.graph_path(variant)
    if not (path := graph.with_suffix(".engine")).exists():
        return None
    try:
        check_fit(path, info := read_engine(path))
    except DiffssrError as error:
        log.info("Passing over the bundle's engine. %s", str(error).removesuffix(f" {REBUILD}"))
        return None
    same = info.graph == bundle.graphs[variant] and info.graph_sha256 in (None, bundle.hashes[graph.name])
    return path if same else None


def checked_engine(bundle: Bundle, variant: str) -> CachedEngine:
    """The bundle's own engine if it passes here, or else one built here. Each is checked once."""
    graph = bundle.graph_path(variant)
    if carried := carried_engine(bundle, variant):
        try:
            # It is checked as a copy: the result is this machine's, and the bundle may be read-only.
            with _entry(read_engine(carried).sha256, partial(_adopt, carried)) as entry:
                return _passing(_checked(bundle, variant, *entry))
        except DiffssrError as error:
            log.warning("Not using %s. %s", carried, error)
    with built(graph, bundle.hashes[graph.name]) as entry:
        return _checked(bundle, variant, *entry)


def forget_failed_builds(bundle: Bundle) -> None:
    for variant in bundle.graphs:
        failures.note_path(_place(bundle.hashes[bundle.graph_path(variant).name])).unlink(missing_ok=True)


def best_engine(bundle: Bundle, variant: str | None = None) -> CachedEngine:
    """The fastest engine that passes. A named variant fails rather than falls back."""
    passed: list[CachedEngine] = []
    reasons = []
    for name in [variant] if variant else bundle.graphs:
        if passed and name not in ("int8", "fp16"):  # the fallback is never faster
            break
        try:
            passed.append(_passing(checked_engine(bundle, name)))
        except DiffssrError as error:
            if variant or len(bundle.graphs) == 1:
                raise
            reasons.append(f"{name}: {error}")
            log.warning("Not using %s: %s", name, error)
    if not passed:
        raise CheckError(f"No engine of {bundle.folder} passes here. " + " ".join(reasons))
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


def _passing(engine: CachedEngine) -> CachedEngine:
    if (info := engine.info).status != "passed":
        reason = info.reason or f"it is {info.psnr:.1f} dB from its reference"
        raise CheckError(
            f"The {engine.variant} engine failed its check, as {reason}: {info.target} computes it wrongly. "
            f"Use another graph or TensorRT version. To build it again, delete {engine.path}."
        )
    return engine


def _place(key: str) -> Path:
    # A JetPack upgrade lands in a new folder.
    machine = hashlib.sha256(str(library.local_target()).encode()).hexdigest()
    return cache_folder(f"engines/{machine[:16]}") / f"{key[:32]}.engine"


@contextmanager
def _entry(key: str, make: Callable[[Path], EngineInfo]) -> Iterator[tuple[Path, EngineInfo]]:
    path = _place(key)
    with FileLock(path.with_name("lock")):  # one build at a time: two would upset each other's timings and memory
        try:
            info = read_engine(path)
        except DiffssrError:  # not built yet, or the build was killed
            info = make(path)
        yield path, info


def _build(graph: Path, path: Path) -> EngineInfo:
    kept = path.with_name("timing.cache")
    # Polygraphy rewrites the timing cache in place, which a kill would leave broken.
    with failures.remembered(path), atomic_write(kept) as draft:
        draft.write_bytes(kept.read_bytes() if kept.exists() else b"")
        try:
            return builder.build(graph, path, library.local_target(), draft)
        finally:
            Path(f"{draft}.lock").unlink(missing_ok=True)


def _adopt(carried: Path, path: Path) -> EngineInfo:
    """Whatever another machine found of it is dropped."""
    with atomic_write(path) as draft:
        shutil.copyfile(carried, draft)
    info = replace(read_engine(carried), status="compiled, not run", psnr=None, latency_ms=None, memory=None)
    info.save(path)
    return info


def _checked(bundle: Bundle, variant: str, path: Path, info: EngineInfo) -> CachedEngine:
    if info.latency_ms is None and info.status != "failed":
        try:
            info = _check(bundle, path)
        except cuda.CudaError as error:
            if not cuda.caused_by_kernel(error):
                raise
            replace(info, status="failed", psnr=0, reason="it faulted").save(path)
            raise CheckError(f"The {variant} engine faulted, and the next start passes it over. {error}") from error
        info.save(path)
    return CachedEngine(variant, path, info)


def _check(bundle: Bundle, path: Path) -> EngineInfo:
    reference = bundle.reference()
    with TensorRtRunner(path) as runner:
        psnr, reasons = against_reference(runner, reference)
        pair = reference.input(runner.spec.size)
        latency = statistics.median(timed(lambda: runner(pair), runs=20, seconds=3))
    status: Status = "failed" if reasons else "passed"
    # Read again, since the runner may have noted the faster memory.
    return replace(read_engine(path), status=status, psnr=psnr, latency_ms=latency, reason="; ".join(reasons) or None)
