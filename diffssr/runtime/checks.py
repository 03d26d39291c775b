"""Checking a bundle's graphs and engines, each on what this machine can run."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.engines import cache, library
from diffssr.engines.check import check_engine
from diffssr.engines.runner import read_engine
from diffssr.evaluation.parity import Case, Parity, against_reference, compare
from diffssr.formats.bundle import Bundle
from diffssr.graphs.contract import GraphRunner
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph


def verify_bundle(bundle: Bundle, cases: list[list[Case]] | None, *, own: bool = True) -> list[Parity]:
    """Each graph on the CPU if there are cases or no GPU, and each engine where a GPU is.

    The cache keeps an engine's result, provided that the cases come from the bundle's `own` weights.
    """
    checks, cause, reference = [], library.why_no_engine(), bundle.reference()
    for variant in bundle.graphs:
        graph = bundle.graph_path(variant)
        if cases is not None or cause:
            with open_graph(graph) as runner:
                parity = compare(graph.name, runner, cases) if cases else None
                # An engine of a graph that misses its own reference could never pass.
                if parity is None or (own and variant == "fp16" and parity.status == "passed"):
                    stored = against_reference(graph.name, runner, reference)
                    parity = parity if parity and stored.status == "passed" else stored
                checks.append(parity)
        if cause is None:
            checks.append(_engine(bundle, variant, cases, own=own))
    unrun = cause or "this machine builds its own; give this file to `diffssr verify` to run it"
    ran = [] if cause else [cache.carried_engine(bundle, variant) for variant in bundle.graphs]
    return checks + [not_run(engine, unrun) for engine in sorted(bundle.folder.glob("*.engine")) if engine not in ran]


def _engine(bundle: Bundle, variant: str, cases: list[list[Case]] | None, *, own: bool) -> Parity:
    name = f"{variant} engine"
    try:
        engine = cache.checked_engine(bundle, variant)
    except DiffssrError as error:
        target = str(library.local_target())
        return Parity(name, bundle.graphs[variant].precision, target, "failed", reasons=[str(error)])
    return replace(check_engine(engine.path, bundle.reference(), cases, record=own), name=name)


def open_graph(path: Path) -> GraphRunner:
    return OnnxRunner(*read_graph(path), round_fp16=True)


def not_run(engine: Path, cause: str) -> Parity:
    info = read_engine(engine)
    return Parity(engine.name, info.graph.precision, str(info.target), "compiled, not run", reasons=[cause])
