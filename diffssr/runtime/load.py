"""`load_runner`: a name or a path to a Runner, on the best backend that this machine has."""

from __future__ import annotations

import logging
import math
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from filelock import FileLock

from diffssr.core.errors import CheckError, DiffssrError, needs_host
from diffssr.core.files import cache_folder, sha256
from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.deploy.denoise import check_denoise
from diffssr.deploy.verify import verify_engine
from diffssr.engines import cache, library
from diffssr.engines.runner import TensorRtRunner, check_fit, read_engine
from diffssr.formats import shipped
from diffssr.formats.artifacts import Kind, Model, kind_of, name_of, spec_of
from diffssr.formats.bundle import read_bundle
from diffssr.formats.graph import read_graph_spec
from diffssr.graphs.contract import GraphRunner
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph
from diffssr.model.weights import has_host, open_weights
from diffssr.rig.rectifier import Rectifier, RigFiles, RoiLike, SizeLike
from diffssr.runtime.bicubic import BicubicRunner
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.framed import Order as Order
from diffssr.runtime.opened import OpenModel
from diffssr.runtime.tiling import MAX_DISPARITY

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Backend = Literal["auto", "pytorch", "onnxruntime", "tensorrt"]


def load_runner(
    model: Model = shipped.DEFAULT_MODEL,
    *,
    backend: Backend = "auto",
    size: SizeLike | None = None,
    strip: int | None = None,
    variant: str | None = None,
    max_disparity: int = MAX_DISPARITY,
    rig: RigFiles = (),
    rectify: Order = "after",
    roi: RoiLike | None = None,
    denoise: float | None = None,
) -> FramedRunner:
    """Open a model as a Runner that takes pairs of any size. A grey pair stays grey.

    Args:
        model: A shipped name, a checkpoint, `FILE.py:NAME`, an `nn.Module`, an .onnx, an .engine or a bundle.
        backend: What runs it. `auto` takes TensorRT for a graph where it can, and says so where it cannot.
        size: The size that most pairs will have, before any rig. Weights then run as a graph and not in PyTorch,
            and its engine is built and checked before this returns.
        strip: SSCAM's strip height, which the authors' files do not record.
        variant: `int8`, `fp16` or `unfused`: the graph to use, which then fails rather than falls back.
        max_disparity: The largest disparity, in input pixels. Tiles overlap by it.
        rig: Rig files or a Rectifier. The runner then takes raw pairs and gives rectified ones.
        rectify: `after` the network, which then sees the sensor's own pixels, or `before` it.
        roi: The part of the rectified views to upscale, as `"X,Y,W,H"` or a tuple.
        denoise: The noise that a camera model removes, as a sigma in levels. By default it is estimated: from
            each pair in a call, and steadily over the frames that are given to `start`.
    """
    for value, choices, what in ((backend, Backend, "a backend"), (rectify, Order, "a time to rectify")):
        if value not in get_args(choices):
            raise DiffssrError(f"{value} is not {what}. Give one of {', '.join(get_args(choices))}.")
    if max_disparity < 0:
        raise DiffssrError("--max-disparity cannot be negative. Give the largest disparity in input pixels.")
    rectifier, raw = Rectifier.of(rig).framed(roi), None if size is None else Size.of(size)
    if rectify == "before" and not rectifier.has_rig:
        raise DiffssrError("--rectify says when a rig is applied, and there is none. Give --rig, or leave it out.")
    if raw:
        rectifier.size_for(raw)  # a rig or a region that does not fit is refused before anything is built
    opened = _open(model, backend, strip, variant, as_graph=raw is not None)
    with ExitStack() as unless_ready:
        runner = unless_ready.enter_context(FramedRunner(opened, rectifier, rectify, denoise, max_disparity))
        check_denoise(denoise, takes_noise=opened.takes_noise, baked=opened.denoise)
        if raw and (passes := runner.passes(raw)) > 1:
            log.info("A pair of %s goes through in %d tiles.", raw, passes)
        unless_ready.pop_all()
    return runner


def _open(model: Model, backend: Backend, strip: int | None, variant: str | None, *, as_graph: bool) -> OpenModel:
    kind, path = kind_of(model), Path(name_of(model))
    if variant and (backend == "pytorch" or kind is Kind.BICUBIC):
        raise DiffssrError(f"Only a graph can be {variant}, and this would not run one. Leave out --precision.")
    if kind is Kind.BICUBIC:
        return OpenModel.of(BicubicRunner(shipped.BICUBIC[str(model)]))
    if kind is Kind.WEIGHTS:
        return _from_weights(model, backend, strip, variant, as_graph=as_graph)
    if strip is not None or backend == "pytorch" or (kind is Kind.ENGINE and backend == "onnxruntime"):
        raise DiffssrError(f"{model} is already exported, so its --strip and --backend are set. Give its checkpoint.")
    if kind is Kind.BUNDLE:
        return OpenModel.of(_bundle(path, backend, variant))
    spec = spec_of(path)
    if variant not in (None, actual := spec.precision if spec.fused else "unfused"):
        raise DiffssrError(f"{model} is {actual}, not {variant}. Give a bundle that has that graph.")
    return OpenModel.of(_engine(path) if kind is Kind.ENGINE else _graph(path, backend))


def fixed_sizes(model: Model) -> list[Size]:
    """The sizes that a model takes here without padding or tiling; empty if it takes any."""
    kind = kind_of(model)
    if kind in (Kind.WEIGHTS, Kind.BICUBIC):
        return [] if has_host() else list(shipped.bundles(str(model)))
    return [spec_of(name_of(model)).size]


def _on_gpu(backend: Backend) -> bool:
    if backend == "tensorrt":
        library.local_target()
    elif backend == "auto" and (cause := library.why_no_engine()):
        log.warning("Running the graph on the CPU with ONNX Runtime, as %s. This is far slower than an engine.", cause)
        return False
    return backend != "onnxruntime"


def _engine(path: Path) -> GraphRunner:
    info = read_engine(path)
    info.graph.refuse_untrained()
    if info.status == "failed":
        raise CheckError(f"{path} failed its check: TensorRT computes it wrongly. Use a bundle, which has a fallback.")
    check_fit(path, info)
    if info.status != "passed":
        log.warning(
            "%s has never been checked, and TensorRT can build engines that compute wrong pictures. "
            "Run `diffssr verify` on it, or give its .onnx or bundle, which are checked before the first frame.",
            path,
        )
    return TensorRtRunner(path)


def _graph(path: Path, backend: Backend) -> GraphRunner:
    read_graph_spec(path).refuse_untrained()
    if _on_gpu(backend):
        return _engine(_built_and_checked(path))
    return OnnxRunner(*read_graph(path))


def _built_and_checked(graph: Path) -> Path:
    with cache.built(graph, sha256(graph)) as (path, info):
        if info.status == "compiled, not run":
            verify_engine(path, graph)
    return path


def _bundle(folder: Path, backend: Backend, variant: str | None) -> GraphRunner:
    bundle = read_bundle(folder)
    if _on_gpu(backend):
        return TensorRtRunner(cache.best_engine(bundle, variant).path)
    return _graph(bundle.graph_path(variant or "fp16"), "onnxruntime")


def _from_weights(
    model: Model, backend: Backend, strip: int | None, variant: str | None, *, as_graph: bool
) -> OpenModel:
    ready = shipped.bundles(name_of(model)) if strip is None and backend != "pytorch" else {}
    if ready and not has_host():
        return OpenModel.of(_bundle(ready[max(ready, key=math.prod)], backend, variant))
    weights = open_weights(model, f"Running {name_of(model)}", strip)
    from diffssr.model.runner import TorchRunner, sees_gpu

    network = weights.network
    facts = network.config.scale, backend, network.largest_tile
    better_gpu = sees_gpu() and library.why_no_engine() is not None
    if backend == "pytorch" or (backend == "auto" and variant is None and (not as_graph or better_gpu)):
        if not sees_gpu():
            log.warning("Running PyTorch on the CPU, as it sees no GPU.")
        facts = network.config.scale, TorchRunner(network).backend, network.largest_tile
        return OpenModel(lambda *_: TorchRunner(network), *facts, network.takes_grids, network.takes_noise)

    def make(size: Size, _: bool) -> Runner:
        return _bundle(ready[size], backend, variant) if size in ready else _exported(weights, size, backend, variant)

    opened = OpenModel(make, *facts, sizes=1)
    if not as_graph:
        opened.at(Size(640, network.largest_tile.height), grids=False)
    return opened


def _exported(weights: Checkpoint, size: Size, backend: Backend, variant: str | None) -> Runner:
    with needs_host("Exporting"):
        from diffssr.deploy.run import deploy_bundle
        from diffssr.export.run import exported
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
