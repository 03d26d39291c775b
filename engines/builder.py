"""From an ONNX file to an engine file and its manifest."""

from __future__ import annotations

import importlib
import logging
import math
import re
from collections.abc import Callable
from pathlib import Path

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import atomic_write, sha256
from diffssr.core.pair import Size
from diffssr.engines import cuda, library, polygraphy_job, system
from diffssr.formats.engine import EngineInfo, Target
from diffssr.formats.graph import GraphSpec, read_graph_spec
from diffssr.formats.reference import Reference
from diffssr.graphs.structure import Structure, read_graph

log = logging.getLogger(__name__)

# An estimate: the builder's libraries and scratch space, and twice the activations while it times kernels.
BUILDER_BYTES, ACTIVATION_COPIES = 10**9, 2
SIGKILL = 9
STOP_SIGNALS = (1, 2, 15)  # SIGHUP, SIGINT and SIGTERM
FUSED_ATTENTION = r"^_\w*mha"  # as in _gemm_mha_v2. A kernel that is named after a user's module has no leading _
REFUSED_NODE = r"with name: (.*?) and operator: (\S+) \(\w*\): \w+: (.*?)(?= In node | Could not parse|$)"
SKIPPED_TACTIC = r"(?im)^\[W\] (.*skipping tactic.*insufficient (?:memory|workspace).*)"
# A failed allocation is logged beside the name of an operator that is not the cause.
NO_MEMORY = r"(?i)out ?of ?memory|insufficient (memory|workspace)|CUDA error:? 2\b|NvMap|bad_alloc|MemoryError"
UNFUSED_MEMORY = 2  # times the planned activations. An unfused window attention stays well under it


class BuildError(CheckError):
    """The builder ran, perhaps for minutes, and gave no engine."""


class BuildMemoryError(CheckError):
    """The builder ran out of memory, which is no fault of the graph."""


def build(
    graph: Path,
    engine: Path,
    target: Target,
    timing_cache: Path | None = None,
    reference: Callable[[], Reference] | None = None,
) -> EngineInfo:
    """Write the engine and its manifest. An engine that is used outside the cache must carry its `reference`."""
    spec = read_graph_spec(graph)
    workspace = _workspace(spec) if target.gpu else None
    log.info("Building %s %s for %s. On a Jetson this takes minutes.", spec.size, spec.precision, target)
    with atomic_write(engine) as draft:
        build_log = compile_graph(graph, draft, target, timing_cache, workspace)
        listing, activations = _inspect(draft, target) if target.gpu else (build_log, logged_activations(build_log))
        fused = _count_fused(listing)
        info = EngineInfo(
            spec,
            target,
            sha256(draft),
            graph_sha256=sha256(graph),
            fused_attention=fused,
            activation_bytes=activations,
            stores_scores=_stores_scores(graph, target, fused, activations),
            skipped_tactics=_skipped_tactics(build_log, engine),
            reference=reference().to_text() if reference else None,
        )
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
        failed = f"{target} did not build {graph.name}"
        if cause := _lack_of_memory(error):
            remedy = f"{_memory_remedy()}, or use a smaller size or a lighter model"
            raise BuildMemoryError(f"{failed}: {cause}. Any earlier engine is untouched. {remedy}.") from error
        raise BuildError(f"{failed}: {_explained(error, graph)}") from error


def logged_activations(build_log: str) -> int:
    return max(map(int, re.findall(r"Total Activation Memory: (\d+)", build_log)), default=0)


def _lack_of_memory(error: polygraphy_job.JobError) -> str | None:
    if error.signal == SIGKILL:
        return "it was killed, most likely for memory"
    # The allocator prints its failures by itself, and skipped tactics can leave a layer with no kernel at all.
    starved = "Could not find any implementation" in str(error) and re.search(SKIPPED_TACTIC, error.output)
    allocator = re.search(r"NvMap\w+.*(error|fail)|bad_alloc", error.output)
    return "it ran out of memory" if starved or allocator or re.search(NO_MEMORY, str(error)) else None


def _memory_remedy() -> str:
    if not system.l4t_release():
        return "Close other programs that use the GPU"
    return (
        "Close the desktop and other programs, and empty the page cache, which TensorRT counts as used "
        "(`sync; sudo sysctl vm.drop_caches=3`)"
    )


def _skipped_tactics(build_log: str, engine: Path) -> int:
    if skipped := re.findall(SKIPPED_TACTIC, build_log):
        log.warning(
            "TensorRT skipped %d tactics for lack of memory, so this engine may be slower than it could be. "
            'It says first: "%s" %s, and delete %s to build it again.',
            *(len(skipped), skipped[0].strip()[:200], _memory_remedy(), engine),
        )
    return len(skipped)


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


def _inspect(engine: Path, target: Target) -> tuple[str, int]:
    """Its kernels as TensorRT's inspector lists them, which plain TensorRT's log does not, and its working memory."""
    trt = importlib.import_module(target.library)
    with cuda.context():
        runtime = trt.Runtime(logger := trt.Logger(trt.Logger.ERROR))
        loaded = runtime.deserialize_cuda_engine(engine.read_bytes())
        text = loaded and loaded.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.ONELINE)
        activations = loaded.device_memory_size_v2 if loaded else 0
        del loaded, runtime, logger  # in this order: each must outlive what it made
    return text or "", activations


def _count_fused(listing: str) -> int | None:
    kernels = re.findall(r"Name: (.+?), LayerType", listing)
    return sum(bool(re.search(FUSED_ATTENTION, name)) for name in kernels) if kernels else None


def _stores_scores(graph: Path, target: Target, fused: int | None, activations: int) -> bool:
    """Whether an attention failed to fuse at a real cost. Kernel names do not tell which one did, but memory does."""
    model, spec = read_graph(graph)
    if not spec.fused or spec.precision == "fp32" or not 0 < UNFUSED_MEMORY * spec.activation_bytes < activations:
        return False
    if (fused or 0) >= len(Structure(model).attentions()):
        return False
    log.warning(
        "%s did not fuse a large attention, so this engine takes %.0f MB where %.0f were planned.",
        *(target, activations / 1e6, spec.activation_bytes / 1e6),
    )
    return True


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
