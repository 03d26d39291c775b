"""Graphs that are made here for one size. Each is cached as a bundle, so that its engine is checked like any other."""

from __future__ import annotations

import functools
import hashlib
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import onnx
from filelock import FileLock

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import atomic_folder, cache_folder
from diffssr.core.pair import Size
from diffssr.data.samples import drawn_pair
from diffssr.engines import cache
from diffssr.engines.runner import TensorRtRunner
from diffssr.evaluation.reference import make_reference
from diffssr.formats import shipped
from diffssr.formats.bundle import REFERENCE, Bundle, read_bundle, write_manifest
from diffssr.formats.graph import GraphSpec
from diffssr.graphs.pinning import pinned
from diffssr.graphs.structure import write_graph
from diffssr.model.weights import in_pytorch

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Exported = tuple[onnx.ModelProto, GraphSpec]
WIDEST = 1600  # stereo attention costs each pixel the width
ACTIVATION_BYTES = 9 * 10**8  # of one pass. ONNX Runtime then stays under 3 GB


def pinned_graph(name: str, size: Size, variant: str = "fp16", *, grids: bool = False) -> Exported:
    path = shipped.graph(name)
    assert path is not None
    return pinned(path, size, grids=grids, fused=variant != "unfused")


@functools.cache
def largest_pinned(name: str) -> Size:
    """The widest, and the most pixels, that a shipped graph takes in one pass."""
    _, spec = pinned_graph(name, Size(256, 256), grids=True)
    return Size(WIDEST, ACTIVATION_BYTES * math.prod(spec.size) // spec.activation_bytes // WIDEST)


def exported_graph(weights: Checkpoint, size: Size, variant: str = "fp16", *, grids: bool = False) -> Exported:
    with needs_host("Exporting"):
        from diffssr.export.run import exported

    log.info("Exporting %s at %s.", weights.origin.model, size)
    return exported(weights, size, fused=variant != "unfused", grids=grids, noise_input=weights.network.takes_noise)


def shipped_bundle(name: str, size: Size, variant: str = "fp16", *, grids: bool = False) -> Bundle:
    """It needs no torch: the reference is the same graph in ONNX Runtime."""
    graph = pinned_graph(name, size, variant, grids=grids)
    return _cached((graph[0].SerializeToString(deterministic=True), graph[1]), variant, lambda: graph, None)


def exported_bundle(weights: Checkpoint, size: Size, variant: str = "fp16", *, grids: bool = False) -> Bundle:
    from diffssr.export.run import EXPORTER_VERSION
    from diffssr.model.runner import TorchRunner
    from diffssr.model.settings import settings_digest

    settings = settings_digest(weights.network)  # before a call can leave anything in a module
    # An edited architecture has the same weights, but not the same output.
    behaviour = TorchRunner(weights.network, "cpu")(drawn_pair().crop(0, 0, 32, 16)).stacked().tobytes()
    key = EXPORTER_VERSION, weights.origin.fingerprint, weights.origin.strip, settings, behaviour, size, grids
    return _cached(key, variant, lambda: exported_graph(weights, size, variant, grids=grids), weights)


def checked_runner(bundle_of: Callable[[str], Bundle], variant: str | None) -> TensorRtRunner:
    """Each variant's bundle is made only when its engine is wanted. A named variant has no fallback."""
    return TensorRtRunner(cache.choose_engine(bundle_of, [variant] if variant else ["fp16", "unfused"]).path)


def _cached(key: object, variant: str, make: Callable[[], Exported], weights: Checkpoint | None) -> Bundle:
    folder = cache_folder("bundles") / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}-{variant}"
    with FileLock(f"{folder}.lock"):
        with suppress(DiffssrError):  # not made yet, or damaged
            return read_bundle(folder)
        model, spec = make()
        log.info("Computing what an engine must give at %s. This is done once.", spec.size)
        with atomic_folder(folder) as draft:
            write_graph(draft / f"{variant}.onnx", model, spec)
            make_reference(model, spec, weights and in_pytorch(weights, spec)).save(draft / REFERENCE)
            write_manifest(draft, {variant: spec}, {})
        return read_bundle(folder)
