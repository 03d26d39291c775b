"""Models that are networks: a graph can be made of them at any size."""

from __future__ import annotations

import logging
import math
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from diffssr.calibration.shipped import int8_graph, shipped_ranges
from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import sha256
from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.engines import cuda, library
from diffssr.formats import shipped
from diffssr.formats.artifacts import Model, name_of
from diffssr.formats.bundle import Bundle
from diffssr.formats.graph import read_graph_spec
from diffssr.graphs.adapting import adapted
from diffssr.graphs.bands import finished
from diffssr.graphs.pinning import pinned
from diffssr.graphs.structure import Exported
from diffssr.model.weights import has_host, open_weights
from diffssr.rig.framing import SizeLike
from diffssr.runtime import cached
from diffssr.runtime.opened import Form, OpenModel
from diffssr.runtime.resolved import Backend, ResolvedModel, runs_engines

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

MOST_ENGINES = 4  # for one runner's pairs of differing sizes. Later sizes are padded or tiled
WIDEST = 1600  # stereo attention costs each pixel the width
ACTIVATION_BYTES = 9 * 10**8  # of one pass. ONNX Runtime then stays under 3 GB


class TracedNetwork(ResolvedModel):
    """It needs PyTorch, and each of its graphs is exported."""

    variants: tuple[str, ...] = ("fp16", "unfused")

    def __init__(self, model: Model, strip: int | None = None) -> None:
        self.name = name_of(model)
        self._model = model
        self._strip = strip
        self._exported = lru_cache(1)(self._export)  # the fallback and the grey form come from the same export

    def identity(self) -> str:
        return self.weights().origin.fingerprint

    def form(self, size: SizeLike | None) -> Form:
        """Another tool's graph may take only one size."""
        return super().form(size or self.weights().network.fixed_size)

    def weights(self) -> Checkpoint:
        return self._weights

    def graph(self, form: Form, variant: str | None = None) -> Exported:
        fused = self._offered(variant) != "unfused"
        graph = self._exported(form.size, form.grids)
        return adapted(*(graph if fused else finished(*graph, fused=False)), grids=form.grids, grey=form.grey)

    def engine(self, form: Form, variant: str | None = None) -> Path:
        def bundle_of(name: str) -> Bundle:
            return cached.exported_bundle(self.weights(), form, name, partial(self.graph, form, name))

        return self._best_engine(bundle_of, variant)

    def open(self, backend: Backend = "auto", variant: str | None = None) -> OpenModel:
        self._offered(variant)
        if backend == "pytorch" and variant:
            raise DiffssrError(f"Only a graph can be {variant}, and PyTorch does not run one. Leave out --precision.")
        if backend == "pytorch":
            return self._in_pytorch()
        is_free = backend == "auto" and not variant
        if is_free and (cause := library.why_no_engine()) and self._pytorch_is_next_best():
            opened = self._in_pytorch()
            log.warning("Running %s in %s, as %s. This is slower than an engine.", self.name, opened.backend, cause)
            return opened
        return self._as_graphs(runs_engines(backend), variant, may_fall_back=is_free)

    @cached_property
    def _weights(self) -> Checkpoint:
        return open_weights(self._model, f"Opening {self.name}", self._strip)

    def _export(self, size: Size, grids: bool) -> Exported:
        weights = self.weights()
        from diffssr.export.run import exported

        log.info("Exporting %s at %s.", self.name, size)
        return exported(weights, size, grids=grids, noise_input=True)

    def _offered(self, variant: str | None) -> str:
        if variant and variant not in self.variants:
            raise DiffssrError(f"{self.name} has no {variant} graph. `diffssr deploy --int8` makes a bundle with one.")
        return variant or "fp16"

    def _pytorch_is_next_best(self) -> bool:
        return True  # it is loaded already, and an export would take longer than most runs

    def _in_pytorch(self) -> OpenModel:
        network = self.weights().network
        from diffssr.model.runner import TorchRunner

        backend = TorchRunner(network).backend
        return OpenModel(
            lambda _: TorchRunner(network),
            self.name,
            network.config.scale,
            backend,
            network.largest_tile,
            takes_grids=network.takes_grids or backend == "pytorch-cuda",  # on a CPU, OpenCV rectifies faster
            takes_noise=network.takes_noise,
        )

    def _as_graphs(self, on_gpu: bool, variant: str | None, *, may_fall_back: bool) -> OpenModel:
        network = self.weights().network

        def make(form: Form) -> Runner:
            try:
                return self._runner(form, on_gpu, variant)
            except DiffssrError as error:
                if not may_fall_back:
                    raise
                log.warning("Running %s in PyTorch, which is slower, as it has no engine. %s", self.name, error)
                return self._in_pytorch().make(form)

        return OpenModel(
            make,
            self.name,
            network.config.scale,
            "tensorrt" if on_gpu else "onnxruntime-cpu",
            network.fixed_size or network.largest_tile,
            is_fixed=network.fixed_size is not None,
            takes_grids=True,
            takes_noise=network.takes_noise,
            sizes=1,  # an export takes too long to make one for each size
        )


class CheckpointFile(TracedNetwork):
    """One of the architectures that diffssr knows, so that no PyTorch is needed to size it or to name it."""

    def identity(self) -> str:
        return sha256(shipped.checkpoints().get(self.name, Path(self.name)))

    def form(self, size: SizeLike | None) -> Form:
        return ResolvedModel.form(self, size)


class ShippedNetwork(CheckpointFile):
    """Its graphs are pinned from a prebuilt one, with no PyTorch."""

    is_prebuilt = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._prebuilt = shipped.WEIGHTS / f"{name}.onnx"
        if shipped_ranges(name):
            self.variants = ("int8", *self.variants)

    def graph(self, form: Form, variant: str | None = None) -> Exported:
        graph = pinned(self._prebuilt, form.size, grids=form.grids, fused=self._offered(variant) != "unfused")
        if variant == "int8":
            graph = int8_graph(*graph)
        return adapted(*graph, grids=form.grids, grey=form.grey)

    def engine(self, form: Form, variant: str | None = None) -> Path:
        return self._engine_of_graphs(form, variant)

    def _pytorch_is_next_best(self) -> bool:
        if cuda.find_gpu() is None or not has_host():
            return False
        from diffssr.model.runner import sees_gpu

        return sees_gpu()

    def _as_graphs(self, on_gpu: bool, variant: str | None, *, may_fall_back: bool) -> OpenModel:
        spec = read_graph_spec(self._prebuilt)
        return OpenModel(
            partial(self._runner, on_gpu=on_gpu, variant=variant),
            self.name,
            spec.scale,
            "tensorrt" if on_gpu else "onnxruntime-cpu",
            _largest_pass(self._prebuilt),
            takes_grids=spec.grids,
            takes_noise=spec.noise_input,
            sizes=MOST_ENGINES if on_gpu else 0,
        )


class Preset(TracedNetwork):
    """An architecture that ships without weights. It gets random ones, which cost the same and give no picture."""

    def open(self, backend: Backend = "auto", variant: str | None = None) -> OpenModel:
        raise DiffssrError(f"{self.name} has no weights. Train it, or size it with `diffssr inspect {self.name}`.")

    @cached_property
    def _weights(self) -> Checkpoint:
        with needs_host(f"Tracing {self.name}"):
            from diffssr.model.checkpoint import untrained
        return untrained(self.name, self._strip)


@cache
def _largest_pass(prebuilt: Path) -> Size:
    """The widest, and the most pixels, that a prebuilt graph takes at once."""
    _, spec = pinned(prebuilt, Size(256, 256), grids=True)
    return Size(WIDEST, ACTIVATION_BYTES * math.prod(spec.size) // spec.activation_bytes // WIDEST)
