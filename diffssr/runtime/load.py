"""`load_runner`: a name or a path to a Runner, on the best backend that this machine has."""

from __future__ import annotations

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from filelock import FileLock

from diffssr.core.errors import CheckError, DiffssrError, needs_host
from diffssr.core.files import PathLike, cache_folder, sha256
from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.deploy.verify import verify_artifact
from diffssr.engines import cache, library
from diffssr.engines.runner import TensorRtRunner, check_fit, read_engine
from diffssr.formats import shipped
from diffssr.formats.artifacts import Kind, kind_of, spec_of
from diffssr.formats.bundle import read_bundle
from diffssr.formats.graph import read_graph_spec
from diffssr.model.weights import has_host, open_weights, original_weights
from diffssr.runtime.bicubic import BicubicRunner
from diffssr.runtime.tiling import MAX_DISPARITY, TiledRunner, tile_size

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Backend = Literal["auto", "pytorch", "onnxruntime", "tensorrt"]


def load_runner(
    model: PathLike = shipped.DEFAULT_MODEL,
    *,
    backend: Backend = "auto",
    size: str | tuple[int, int] | None = None,
    strip: int | None = None,
    variant: str | None = None,
    max_disparity: int = MAX_DISPARITY,
) -> Runner:
    """Open a shipped name, a checkpoint, an .onnx, an .engine or a bundle. The result takes pairs of any size.

    Weights run in PyTorch; with `size`, the size that most pairs will have, they are exported and run as a graph.
    `variant` names one of a bundle's graphs, which then fails rather than falls back.
    """
    if backend not in get_args(Backend):
        raise DiffssrError(f"{backend} is not a backend. Give one of {', '.join(get_args(Backend))}.")
    kind, path = kind_of(model), Path(model)
    if variant and (backend == "pytorch" or kind is Kind.BICUBIC):
        raise DiffssrError(f"Only a graph can be {variant}, and this would not run one. Leave out --precision.")
    if kind is Kind.BICUBIC:
        return BicubicRunner(shipped.BICUBIC[str(model)])
    if kind is Kind.WEIGHTS:
        return _from_weights(model, backend, None if size is None else Size.of(size), strip, variant, max_disparity)
    if strip is not None or backend == "pytorch" or (kind is Kind.ENGINE and backend == "onnxruntime"):
        raise DiffssrError(f"{model} is already exported, so its --strip and --backend are set. Give its checkpoint.")
    if kind is Kind.BUNDLE:
        return TiledRunner(_bundle(path, backend, variant), max_disparity)
    spec = spec_of(path)
    if variant not in (None, actual := spec.precision if spec.fused else "unfused"):
        raise DiffssrError(f"{model} is {actual}, not {variant}. Give a bundle that has that graph.")
    return TiledRunner(_engine(path) if kind is Kind.ENGINE else _graph(path, backend), max_disparity)


def fixed_sizes(model: PathLike) -> list[Size]:
    """The sizes that a model takes here without padding or tiling; empty if it takes any."""
    kind = kind_of(model)
    if kind in (Kind.WEIGHTS, Kind.BICUBIC):
        return [] if has_host() else list(shipped.bundles(str(model)))
    return [spec_of(model).size]


def _on_gpu(backend: Backend) -> bool:
    if backend == "tensorrt":
        library.local_target()
    elif backend == "auto" and (cause := library.why_no_engine()):
        with needs_host(f"As {cause}, this must run on the CPU. That"):
            import onnxruntime  # noqa: F401
        log.warning("Running the graph on the CPU with ONNX Runtime, as %s. This is far slower than an engine.", cause)
        return False
    return backend != "onnxruntime"


def _engine(path: Path) -> Runner:
    info = read_engine(path)
    info.graph.refuse_untrained()
    if info.status == "failed":
        raise CheckError(f"{path} failed its check against PyTorch. Build it from an --unfused export.")
    check_fit(path, info)
    if info.status != "passed":
        log.warning("This engine has never been checked. Run `diffssr verify` on it, or use a bundle.")
    return TensorRtRunner(path)


def _graph(path: Path, backend: Backend) -> Runner:
    read_graph_spec(path).refuse_untrained()
    if _on_gpu(backend):
        return _engine(_built_and_checked(path))
    with needs_host("Running a graph on the CPU"):
        from diffssr.graphs.runner import OnnxRunner
        from diffssr.graphs.structure import read_graph
    return OnnxRunner(*read_graph(path))


def _built_and_checked(graph: Path) -> Path:
    """A bare graph has no stored outputs, so its engine is checked only where its weights are at hand."""
    with cache.built(graph, sha256(graph)) as (path, info):
        if info.status == "compiled, not run" and original_weights(info.graph.origin):
            verify_artifact(path)
    return path


def _bundle(folder: Path, backend: Backend, variant: str | None) -> Runner:
    bundle = read_bundle(folder)
    if _on_gpu(backend):
        return TensorRtRunner(cache.best_engine(bundle, variant).path)
    return _graph(bundle.graph_path(variant or "fp16"), "onnxruntime")


def _from_weights(
    model: PathLike, backend: Backend, size: Size | None, strip: int | None, variant: str | None, max_disparity: int
) -> Runner:
    ready = shipped.bundles(str(model)) if strip is None and backend != "pytorch" else {}
    if size in ready:
        return TiledRunner(_bundle(ready[size], backend, variant), max_disparity)
    if ready and not has_host():
        return TiledRunner(_bundle(ready[max(ready, key=math.prod)], backend, variant), max_disparity)
    weights = open_weights(model, f"Running {model}", strip)
    from diffssr.model.runner import TorchRunner, sees_gpu

    largest = weights.network.largest_tile
    better_gpu = sees_gpu() and library.why_no_engine() is not None
    if backend == "pytorch" or (backend == "auto" and variant is None and (size is None or better_gpu)):
        if not sees_gpu():
            log.warning("Running PyTorch on the CPU, as it sees no GPU.")
        return TiledRunner(TorchRunner(weights.network), max_disparity, largest)
    tile = tile_size(size, largest, max_disparity) if size else Size(640, largest.height)
    return TiledRunner(_exported(weights, tile, backend, variant), max_disparity)


def _exported(weights: Checkpoint, size: Size, backend: Backend, variant: str | None) -> Runner:
    with needs_host("Exporting"):
        from diffssr.deploy.run import deploy_bundle
        from diffssr.export.run import exported
        from diffssr.graphs.runner import OnnxRunner
    origin = weights.origin
    if not _on_gpu(backend):
        if variant not in (None, "fp16"):
            raise DiffssrError(f"Only a bundle has a {variant} graph. Make one with `diffssr deploy`.")
        return OnnxRunner(*exported(weights, size))
    folder = cache_folder("bundles") / f"{origin.fingerprint[:20]}-{origin.strip}-{size}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            deploy_bundle(origin.model, size=size, output=folder, strip=origin.strip)
    return _bundle(folder, backend, variant)
