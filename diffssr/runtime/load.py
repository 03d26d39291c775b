"""`load_runner`: a name or a path to a Runner, on the best backend that this machine has."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.deploy.denoise import check_denoise
from diffssr.engines import cache, library
from diffssr.engines.check import open_engine
from diffssr.engines.runner import TensorRtRunner
from diffssr.evaluation.reference import computed_by
from diffssr.formats import shipped
from diffssr.formats.artifacts import Kind, Model, kind_of, name_of, spec_of
from diffssr.formats.bundle import read_bundle
from diffssr.formats.graph import GraphSpec, read_graph_spec
from diffssr.formats.reference import Reference
from diffssr.graphs.contract import GraphRunner
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import read_graph
from diffssr.model.weights import has_host, in_pytorch, open_weights, original_weights
from diffssr.rig.rectifier import Rectifier, RigFiles, RoiLike, SizeLike
from diffssr.runtime import cached
from diffssr.runtime.bicubic import BicubicRunner
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.framed import Order as Order
from diffssr.runtime.opened import OpenModel
from diffssr.runtime.tiling import MAX_DISPARITY

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint
    from diffssr.model.network import Network

log = logging.getLogger(__name__)

Backend = Literal["auto", "pytorch", "onnxruntime", "tensorrt"]
MOST_ENGINES = 4  # for one runner's pairs of differing sizes. Later sizes are padded or tiled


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
        for flag in ["--strip"] * (strip is not None) + ["--backend"] * (backend != "auto"):
            log.warning("%s changes nothing for %s, which is no network.", flag, model)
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
    return OpenModel.of(open_engine(path, _from_pytorch) if kind is Kind.ENGINE else _graph(path, backend))


def _on_gpu(backend: Backend) -> bool:
    if backend == "tensorrt":
        library.local_target()
    elif backend == "auto" and (cause := library.why_no_engine()):
        log.warning("Running the graph on the CPU with ONNX Runtime, as %s. This is far slower than an engine.", cause)
        return False
    return backend != "onnxruntime"


def _from_pytorch(spec: GraphSpec) -> Reference | None:
    """For an older engine that carries no reference, if the weights that it was made from are still here."""
    if spec.precision == "int8" or (weights := original_weights(spec.origin)) is None:
        return None
    return computed_by("pytorch", in_pytorch(weights, spec), spec)


def _graph(path: Path, backend: Backend) -> GraphRunner:
    read_graph_spec(path).refuse_untrained()
    if not _on_gpu(backend):
        return OnnxRunner(*read_graph(path))
    return TensorRtRunner(cache.graph_engine(path))


def _bundle(folder: Path, backend: Backend, variant: str | None) -> GraphRunner:
    bundle = read_bundle(folder)
    if _on_gpu(backend):
        return TensorRtRunner(cache.best_engine(bundle, variant).path)
    return _graph(bundle.graph_path(variant or "fp16"), "onnxruntime")


def _from_weights(
    model: Model, backend: Backend, strip: int | None, variant: str | None, *, as_graph: bool
) -> OpenModel:
    if variant not in (None, "fp16", "unfused"):
        raise DiffssrError(f"Only a bundle has an {variant} graph. Make one with `diffssr deploy`.")
    graph = shipped.graph(model) if isinstance(model, str) and strip is None else None
    if backend == "auto" and not variant and has_host() and (not as_graph or _only_pytorch_has_a_gpu()):
        backend = "pytorch"
    if graph and graph.exists() and backend != "pytorch":
        return _pinned(str(model), read_graph_spec(graph), _on_gpu(backend), variant)
    weights = open_weights(model, f"Running {name_of(model)}", strip)
    if backend == "pytorch":
        return _in_pytorch(weights.network)
    opened = _exported(weights, _on_gpu(backend), variant)
    if not as_graph:  # an export takes too long to make one for each size
        opened.at(Size(640, weights.network.largest_tile.height), grids=False)
    return opened


def _only_pytorch_has_a_gpu() -> bool:
    if library.why_no_engine() is None:
        return False
    from diffssr.model.runner import sees_gpu

    return sees_gpu()


def _in_pytorch(network: Network) -> OpenModel:
    from diffssr.model.runner import TorchRunner

    if (backend := TorchRunner(network).backend) == "pytorch-cpu":
        log.warning("Running PyTorch on the CPU, as it sees no GPU.")
    facts = network.config.scale, backend, network.largest_tile, network.takes_grids, network.takes_noise
    return OpenModel(lambda *_: TorchRunner(network), *facts)


def _pinned(name: str, spec: GraphSpec, on_gpu: bool, variant: str | None) -> OpenModel:
    def make(size: Size, grids: bool) -> Runner:
        if on_gpu:
            return cached.checked_runner(partial(cached.shipped_bundle, name, size, grids=grids), variant)
        return OnnxRunner(*cached.pinned_graph(name, size, variant or "fp16", grids=grids))

    facts = cached.largest_pinned(name), spec.grids, spec.noise_input
    return OpenModel(
        make, spec.scale, "tensorrt" if on_gpu else "onnxruntime-cpu", *facts, sizes=MOST_ENGINES if on_gpu else 0
    )


def _exported(weights: Checkpoint, on_gpu: bool, variant: str | None) -> OpenModel:
    network = weights.network

    def make(size: Size, grids: bool) -> Runner:
        size = network.fixed_size or size
        if on_gpu:
            return cached.checked_runner(partial(cached.exported_bundle, weights, size, grids=grids), variant)
        return OnnxRunner(*cached.exported_graph(weights, size, variant or "fp16", grids=grids))

    facts = network.largest_tile, network.takes_grids, network.takes_noise
    return OpenModel(make, network.config.scale, "tensorrt" if on_gpu else "onnxruntime-cpu", *facts, sizes=1)
