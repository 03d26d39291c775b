"""From an ONNX file to an engine file and its manifest."""

from __future__ import annotations

import logging
import math
import re
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import atomic_write, sha256
from diffssr.core.pair import Size
from diffssr.engines import cuda, library, polygraphy_job
from diffssr.formats.engine import EngineInfo, Target
from diffssr.formats.graph import GraphSpec, read_graph_spec

log = logging.getLogger(__name__)

# An estimate: the builder's libraries and scratch space, and twice the activations while it times kernels.
BUILDER_BYTES, ACTIVATION_COPIES = 10**9, 2


def build(graph: Path, engine: Path, target: Target, timing_cache: Path | None = None) -> EngineInfo:
    spec = read_graph_spec(graph)
    workspace = _workspace(spec) if target.gpu else None
    log.info("Building %s %s for %s. On a Jetson this takes minutes.", spec.size, spec.precision, target)
    with atomic_write(engine) as draft:
        compile_graph(graph, draft, target, timing_cache, workspace)
        info = EngineInfo(spec, target, sha256(draft))
    info.save(engine)
    return info


def compile_graph(
    graph: Path, engine: Path, target: Target, timing_cache: Path | None = None, workspace: int | None = None
) -> str:
    """Write TensorRT's bytes to `engine`, and return the builder's log."""
    return polygraphy_job.run(
        "build",
        f"{target} did not build {graph}",
        rtx=target.library == library.RTX,
        graph=str(graph),
        engine=str(engine),
        sm=None if target.gpu else target.sm,
        timing_cache=timing_cache and str(timing_cache),
        workspace=workspace,
    )


def available_memory() -> int:
    gpu = cuda.find_gpu()
    if gpu and gpu.integrated:  # CUDA counts the page cache as used, though it would be given up
        return 1024 * int(re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[0])
    context = cuda.PrimaryContext()
    try:
        with context.current():
            return int(cuda.call("cuMemGetInfo")[0])
    finally:
        context.release()


def _workspace(spec: GraphSpec) -> int:
    """What the builder may take; left alone it takes all. A size that cannot fit is refused."""
    free, needed = available_memory(), ACTIVATION_COPIES * spec.activation_bytes
    if BUILDER_BYTES + needed > free:
        shrink = math.sqrt(max(free - BUILDER_BYTES, 0) / max(needed, 1))
        fits = Size(*(int(side * shrink) for side in spec.size))
        raise DiffssrError(
            f"Building {spec.size} takes about {(BUILDER_BYTES + needed) / 1e9:.1f} GB, "
            f"and {free / 1e9:.1f} GB is free. "
            + (
                f"Close other programs, or export at --size {fits}, which fits."
                if min(fits)
                else "Close other programs."
            )
        )
    return free - BUILDER_BYTES
