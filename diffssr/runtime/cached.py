"""Graphs that are made here for one size. Each is cached as a bundle, so that its engine is checked like any other."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from filelock import FileLock

from diffssr.core.errors import DiffssrError
from diffssr.core.files import atomic_folder, cache_folder
from diffssr.data.samples import drawn_pair
from diffssr.evaluation.reference import make_reference
from diffssr.formats.bundle import REFERENCE, Bundle, read_bundle, write_manifest
from diffssr.formats.reference import Reference
from diffssr.graphs.structure import Exported, write_graph
from diffssr.model.weights import in_pytorch
from diffssr.runtime.opened import Form

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)


def graph_bundle(graph: Exported, sibling: Bundle | None = None) -> Bundle:
    """It needs no torch: the reference is the same graph in ONNX Runtime, or that of a `sibling` variant."""
    model, spec = graph

    def make() -> tuple[Exported, Reference]:
        return graph, sibling.reference() if sibling else _reference(graph, None)

    return _cached((model.SerializeToString(deterministic=True), spec), spec.variant, make)


def exported_bundle(weights: Checkpoint, form: Form, variant: str, export: Callable[[], Exported]) -> Bundle:
    """`export` is called only if the cache lacks this network at this form."""
    from diffssr.export.run import EXPORTER_VERSION
    from diffssr.model.runner import TorchRunner
    from diffssr.model.settings import settings_digest

    settings = settings_digest(weights.network)  # before a call can leave anything in a module
    # An edited architecture has the same weights, but not the same output.
    behaviour = TorchRunner(weights.network, "cpu")(drawn_pair().crop(0, 0, 32, 16)).stacked().tobytes()
    key = EXPORTER_VERSION, weights.origin.fingerprint, weights.origin.strip, settings, behaviour, form

    def make() -> tuple[Exported, Reference]:
        graph = export()
        return graph, _reference(graph, weights)

    return _cached(key, variant, make)


def _reference(graph: Exported, weights: Checkpoint | None) -> Reference:
    model, spec = graph
    log.info("Computing what an engine must give at %s. This is done once.", spec.size)
    return make_reference(model, spec, in_pytorch(weights, spec) if weights else None)


def _cached(key: object, variant: str, make: Callable[[], tuple[Exported, Reference]]) -> Bundle:
    folder = cache_folder("bundles") / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}-{variant}"
    with FileLock(f"{folder}.lock"):
        with suppress(DiffssrError):  # not made yet, or damaged
            return read_bundle(folder)
        (model, spec), reference = make()
        with atomic_folder(folder) as draft:
            write_graph(draft / f"{variant}.onnx", model, spec)
            reference.save(draft / REFERENCE)
            write_manifest(draft, {variant: spec}, {})
        return read_bundle(folder)
