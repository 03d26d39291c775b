"""From an ONNX file to an engine file and its manifest."""

from __future__ import annotations

import importlib
import logging
import math
import re
from pathlib import Path

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import atomic_write, sha256
from diffssr.core.pair import Size
from diffssr.engines import cuda, library, polygraphy_job
from diffssr.formats.engine import EngineInfo, Target
from diffssr.formats.graph import GraphSpec, read_graph_spec
from diffssr.graphs.structure import Structure, read_graph

log = logging.getLogger(__name__)

# An estimate: the builder's libraries and scratch space, and twice the activations while it times kernels.
BUILDER_BYTES, ACTIVATION_COPIES = 10**9, 2
SIGKILL, STOP_SIGNALS = 9, (1, 2, 15)
FUSED_ATTENTION = r"^_\w*mha"  # as in _gemm_mha_v2. A kernel that is named after a user's module has no leading _
REFUSED_NODE = r"with name: (.*?) and operator: (\S+) \(\w*\): \w+: (.*?)(?= In node | Could not parse|$)"


class BuildError(CheckError):
    """The builder ran, perhaps for minutes, and gave no engine."""


def build(graph: Path, engine: Path, target: Target, timing_cache: Path | None = None) -> EngineInfo:
    spec = read_graph_spec(graph)
    workspace = _workspace(spec) if target.gpu else None
    log.info("Building %s %s for %s. On a Jetson this takes minutes.", spec.size, spec.precision, target)
    with atomic_write(engine) as draft:
        listing = compile_graph(graph, draft, target, timing_cache, workspace)
        fused = _count_fused(graph, target, _inspect(draft, target) if target.gpu else listing)
        info = EngineInfo(spec, target, sha256(draft), graph_sha256=sha256(graph), fused_attention=fused)
    info.save(engine)
    return info


def compile_graph(
    graph: Path, engine: Path, target: Target, timing_cache: Path | None = None, workspace: int | None = None
) -> str:
    """Write TensorRT's bytes to `engine`, and return the builder's log."""
    try:
        return polygraphy_job.run(
            "build",
            rtx=target.library == library.RTX,
            graph=str(graph),
            engine=str(engine),
            sm=None if target.gpu else target.sm,
            timing_cache=timing_cache and str(timing_cache),
            workspace=workspace,
        )
    except polygraphy_job.JobError as error:
        if error.signal in STOP_SIGNALS:
            raise CheckError(f"The build of {graph} was stopped. Any earlier engine is untouched.") from error
        library.check_driver(target.library)  # the nearer cause
        raise BuildError(f"{target} did not build {graph.name}: {_explained(error, graph)}") from error


def _explained(error: polygraphy_job.JobError, graph: Path) -> str:
    reason = str(error)
    if refused := re.findall(REFUSED_NODE, reason):
        node, operator, why = refused[0]
        more = f" It refuses {len(refused) - 1} more, of {', '.join(sorted({op for _, op, _ in refused[1:]}))}."
        why = "it has no such operator" if "Plugin not found" in why else why.rpartition("&& ")[2].strip('". ')
        return (
            f"its parser refuses the operator {operator} at {node} ({why[:300]}).{more if refused[1:] else ''} "
            "Write that module with other operators, and export again."
        )
    if error.signal == SIGKILL or re.search(r"(?i)out ?of ?memory|insufficient (memory|workspace)", reason):
        cause = "it was killed, most likely for memory" if error.signal else "it ran out of memory"
        return f"{cause}. Any earlier engine is untouched. Close other programs, or use a smaller size."
    reason = re.sub(r"\.? In \w+ at \S+:\d+| Invalid Engine\..*", "", reason)[:600].rstrip(".")
    # Past the parser, TensorRT names a layer after its node, which the export named after its module.
    words = re.findall(r"[\w./]*\w", reason.replace("...", " "))
    nodes = {node.name: node.op_type for node in read_graph(graph)[0].graph.node if "/" in node.name}
    if node := next((word for word in words if word in nodes), None):
        return (
            f"it stops at the operator {nodes[node]} in `{node.rpartition('/')[0]}` ({reason}). Write that module "
            "with other operators or, if it is an attention, try the fallback graph (`diffssr export --unfused`)."
        )
    return f"{reason}. Try the fallback graph (`diffssr export --unfused`), or another TensorRT."


def _inspect(engine: Path, target: Target) -> str:
    """Its kernels, as TensorRT's inspector lists them. Plain TensorRT's log does not."""
    trt, context = importlib.import_module(target.library), cuda.PrimaryContext()

    def listing() -> str:
        runtime = trt.Runtime(logger := trt.Logger(trt.Logger.ERROR))
        loaded = runtime.deserialize_cuda_engine(engine.read_bytes())
        text = loaded and loaded.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.ONELINE)
        del loaded, runtime, logger  # in this order: each must outlive what it made
        return text or ""

    try:
        with context.current():
            return listing()
    finally:
        context.release()


def _count_fused(graph: Path, target: Target, listing: str) -> int | None:
    if not (kernels := re.findall(r"Name: (.+?), LayerType", listing)):
        return None
    model, spec = read_graph(graph)
    fused = sum(bool(re.search(FUSED_ATTENTION, name)) for name in kernels)
    if spec.fused and spec.precision != "fp32" and fused < (wanted := len(Structure(model).attentions())):
        log.warning(
            "%s fused only %d of the graph's %d attentions. The rest write out their scores, which takes far more "
            "time and memory. Time it with `diffssr bench`; a later TensorRT may fuse them.",
            *(target, fused, wanted),
        )
    return fused


def _workspace(spec: GraphSpec) -> int:
    """What the builder may take; left alone it takes all. A size that cannot fit is refused."""
    free, needed = cuda.available_memory(), ACTIVATION_COPIES * spec.activation_bytes
    if BUILDER_BYTES + needed > free:
        shrink = math.sqrt(max(free - BUILDER_BYTES, 0) / max(needed, 1))
        fits = Size(*(int(side * shrink) for side in spec.size))
        raise DiffssrError(
            f"Building {spec.size} takes about {(BUILDER_BYTES + needed) / 1e9:.1f} GB, and {free / 1e9:.1f} GB is "
            f"free. Close other programs{f', or use a size of {fits}, which fits' if min(fits) else ''}."
        )
    return free - BUILDER_BYTES
