"""This device's engines: built on first use, checked, kept, and chosen between."""

from __future__ import annotations

import hashlib
import logging
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import atomic_write, cache_folder, sha256
from diffssr.engines import builder, failures, library
from diffssr.engines.check import proven
from diffssr.engines.runner import REBUILD, check_fit, read_engine
from diffssr.evaluation.reference import make_reference
from diffssr.formats.bundle import Bundle
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import read_graph_spec
from diffssr.formats.reference import Reference
from diffssr.graphs.structure import read_graph

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachedEngine:
    variant: str
    path: Path
    info: EngineInfo

    @property
    def latency_ms(self) -> float:
        assert self.info.latency_ms is not None
        return self.info.latency_ms


@contextmanager
def built(graph: Path) -> Iterator[Path]:
    """A graph's engine for this machine, built if need be but not checked, and locked for the length of the block."""
    with _entry(sha256(graph), partial(_build, graph)) as path:
        yield path


def graph_engine(graph: Path) -> Path:
    """The engine of a bare ONNX file, once it has passed against that file in ONNX Runtime."""
    read_graph_spec(graph).refuse_untrained()
    with built(graph) as path:
        _proven(path, lambda: make_reference(*read_graph(graph)))
    return path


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
    """The bundle's own engine if it passes here, or else one built here. CheckError is raised if that fails."""
    if carried := carried_engine(bundle, variant):
        try:
            # It is checked as a copy: the result is this machine's, and the bundle may be read-only.
            with _entry(read_engine(carried).sha256, partial(_adopt, carried)) as path:
                return CachedEngine(variant, path, _proven(path, bundle.reference))
        except DiffssrError as error:
            log.warning("Not using %s. %s", carried, error)
    with built(bundle.graph_path(variant)) as path:
        return CachedEngine(variant, path, _proven(path, bundle.reference))


def forget_failed_builds() -> None:
    for note in _folder().glob(f"*{failures.SUFFIX}"):
        note.unlink(missing_ok=True)


def best_engine(bundle: Bundle, variant: str | None = None) -> CachedEngine:
    """The best of a bundle's engines. A named variant fails rather than falls back."""
    return choose_engine(lambda _: bundle, [variant] if variant else bundle.graphs)


def choose_engine(bundle_of: Callable[[str], Bundle], variants: Collection[str]) -> CachedEngine:
    """The faster of INT8 and FP16 that passes. `bundle_of` gives the bundle that holds a variant.

    The fallback is built only if neither passes, or if TensorRT failed to fuse a large attention.
    """
    failed: dict[str, DiffssrError] = {}

    def passing(*names: str) -> list[CachedEngine]:
        engines = []
        for name in (name for name in names if name in variants):
            try:
                engines.append(checked_engine(bundle_of(name), name))
            except DiffssrError as error:
                if len(variants) == 1:
                    raise
                failed[name] = error
                log.warning("Not using %s: %s", name, error)
        return engines

    best = _faster(passing("int8", "fp16"))
    if best is None or best.info.stores_scores:
        for fallback in passing("unfused"):
            best = fallback if best is None or _faster_or_smaller(fallback, best) else best
    if best is None:
        raise _none_passes(failed)
    log.info(
        "Using the %s engine: %.1f dB from its reference, %.1f ms a pair.",
        best.variant,
        best.info.psnr,
        best.latency_ms,
    )
    if best.info.skipped_tactics:
        log.info("It was built with too little free memory. Delete %s to try for a faster one.", best.path)
    return best


def _none_passes(failed: dict[str, DiffssrError]) -> CheckError:
    """A lack of memory keeps its type, since no other form of the graph would mend it."""
    is_starved = all(isinstance(error, builder.BuildMemoryError) for error in failed.values())
    causes = " ".join(f"{name}: {error}" for name, error in failed.items())
    return (builder.BuildMemoryError if is_starved else CheckError)(f"No engine passes here. {causes}")


def _faster(engines: list[CachedEngine]) -> CachedEngine | None:
    """An engine whose attention fused wins at any speed: the other would take gigabytes."""
    best = min(engines, key=lambda engine: (engine.info.stores_scores, engine.latency_ms), default=None)
    if best and best.latency_ms < engines[0].latency_ms:
        log.info("INT8 does not pay here: %.1f ms against FP16's %.1f.", engines[0].latency_ms, best.latency_ms)
    return best


def _faster_or_smaller(engine: CachedEngine, other: CachedEngine) -> bool:
    smaller = (engine.info.activation_bytes or 0) < (other.info.activation_bytes or 0)
    return smaller or engine.latency_ms < other.latency_ms


def _proven(path: Path, reference: Callable[[], Reference]) -> EngineInfo:
    return proven(path, reference, "Use another graph or TensorRT version. To build it again, delete that file.")


def _folder() -> Path:
    """A JetPack upgrade lands in a new one."""
    machine = hashlib.sha256(str(library.local_target()).encode()).hexdigest()
    return cache_folder(f"engines/{machine[:16]}")


@contextmanager
def _entry(key: str, make: Callable[[Path], None]) -> Iterator[Path]:
    path = _folder() / f"{key[:32]}.engine"
    with FileLock(path.with_name("lock")):  # one build at a time: two would upset each other's timings and memory
        try:
            read_engine(path)
        except DiffssrError:  # not built yet, or the build was killed
            make(path)
        yield path


def _build(graph: Path, path: Path) -> None:
    kept = path.with_name("timing.cache")
    earlier = kept.read_bytes() if kept.exists() else b""
    # Polygraphy rewrites the timing cache in place, which a kill would leave broken.
    with failures.remembered(path), atomic_write(kept) as draft:
        draft.write_bytes(earlier)
        try:
            info = builder.build(graph, path, library.local_target(), draft)
        finally:
            Path(f"{draft}.lock").unlink(missing_ok=True)
        if info.skipped_tactics:  # or the next build would reuse the slower kernels that this one settled for
            draft.write_bytes(earlier)


def _adopt(carried: Path, path: Path) -> None:
    """Copy an engine into the cache, without another machine's check and timings."""
    with atomic_write(path) as draft:
        shutil.copyfile(carried, draft)
    replace(read_engine(carried), status="compiled, not run", psnr=None, latency_ms=None, memory=None).save(path)
