"""Models that were exported earlier, and so have one size: a bundle, an ONNX file or an engine."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.files import sha256
from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.engines import cache, check, library
from diffssr.evaluation.parity import Case, Parity, compare
from diffssr.evaluation.reference import computed_by
from diffssr.formats.bundle import read_bundle
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import GraphSpec, read_graph_spec
from diffssr.formats.reference import Reference
from diffssr.graphs.adapting import adapted
from diffssr.graphs.bands import finished
from diffssr.graphs.structure import Exported, read_graph
from diffssr.model.weights import in_pytorch, original_weights
from diffssr.rig.framing import SizeLike
from diffssr.rig.rig import Rig
from diffssr.runtime.camera import stored_rig
from diffssr.runtime.checks import not_run, open_graph, verify_bundle
from diffssr.runtime.opened import Form, OpenModel
from diffssr.runtime.resolved import Backend, ResolvedModel, runs_engines

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint


class StoredModel(ResolvedModel):
    spec: GraphSpec

    def __init__(self, path: Path, spec: GraphSpec, variants: tuple[str, ...], strip: int | None) -> None:
        if strip not in (None, spec.origin.strip):
            raise DiffssrError(f"{path} is already exported. Leave out --strip, or give its checkpoint.")
        self.name = str(path)
        self.path = path
        self.files = (path,)
        self.spec = spec
        self.variants = variants

    def identity(self) -> str:
        return sha256(self.path)

    def form(self, size: SizeLike | None) -> Form:
        if size is not None and Size.of(size) != self.spec.size:
            raise DiffssrError(f"{self.name} takes {self.spec.size}. Leave out --size, or give its checkpoint.")
        return Form(self.spec.size, self.spec.grids, self.spec.grey)

    def weights(self) -> Checkpoint:
        """Those that it was made from, if they are still here."""
        with needs_host("Comparing with PyTorch"):
            import diffssr.model.checkpoint  # noqa: F401
        if (weights := original_weights(self.spec.origin)) is None:
            raise DiffssrError(
                f"PyTorch needs {self.spec.origin.model}, the weights behind this graph. Copy them here."
            )
        return weights

    def _check_open(self, backend: Backend, variant: str | None) -> None:
        if backend == "pytorch":
            raise DiffssrError(f"{self.name} is already exported. Leave out --backend, or give its checkpoint.")
        self.spec.refuse_untrained()
        self._check_variant(variant)

    def _check_variant(self, variant: str | None) -> None:
        if variant and variant not in self.variants:
            only = ", ".join(self.variants)
            raise DiffssrError(f"{self.name} has no {variant} graph, only {only}. Give a bundle that has one.")


class StoredGraphs(StoredModel):
    """A grey camera, or a rig for which it has no grids, gets a changed copy of a graph and an engine of that."""

    has_grey_engine = True  # or else a grey camera's views go through the colour engine

    @abstractmethod
    def _own_engine(self, variant: str | None) -> Path: ...

    def graph(self, form: Form, variant: str | None = None) -> Exported:
        return adapted(*self._own_graph(variant), grids=form.grids, grey=form.grey)

    def engine(self, form: Form, variant: str | None = None) -> Path:
        if variant in (None, *self.variants) and (form == self.form(None) or self.spec.io != "uint8"):
            return self._own_engine(variant)
        return self._engine_of_graphs(form, variant)

    def _own_graph(self, variant: str | None) -> Exported:
        """A fused FP16 graph can become the fallback, if there is none."""
        if variant == "unfused" and variant not in self.variants:
            return finished(*read_graph(self.graph_file("fp16")), fused=False)
        return read_graph(self.graph_file(variant))

    def open(self, backend: Backend = "auto", variant: str | None = None) -> OpenModel:
        self._check_open(backend, variant)
        on_gpu = runs_engines(backend)

        def make(form: Form) -> Runner:
            grey = form.grey and (self.has_grey_engine or not on_gpu)
            return self._runner(Form(form.size, form.grids or self.spec.grids, grey), on_gpu, variant)

        return OpenModel(
            make,
            self.name,
            self.spec.scale,
            "tensorrt" if on_gpu else "onnxruntime-cpu",
            self.spec.size,
            is_fixed=True,
            takes_grids=True,
            takes_noise=self.spec.noise_input,
            denoise=self.spec.denoise,
        )


class StoredBundle(StoredGraphs):
    def __init__(self, path: Path, strip: int | None = None) -> None:
        self.bundle = read_bundle(path)
        super().__init__(path, self.bundle.spec, tuple(self.bundle.graphs), strip)
        self.camera = self.bundle.camera
        self.files = tuple(path / name for name in self.bundle.hashes)
        # A stream must find its engine built by `prepare`, which knows of the camera only what the bundle says.
        self.has_grey_engine = bool(self.camera and self.camera.grey)

    def identity(self) -> str:
        return repr(self.bundle.hashes)

    def completed(self, rig: Rig) -> Rig:
        return rig.completed(stored_rig(self.camera, self.path)) if self.camera else rig

    def checks(self, cases: list[list[Case]] | None, *, own: bool) -> list[Parity]:
        return verify_bundle(self.bundle, cases, own=own)

    def graph_file(self, variant: str | None = None) -> Path:
        return self.bundle.graph_path(variant or "fp16")

    def reference(self) -> Reference:
        return self.bundle.reference()

    def prepare(self, variant: str | None = None) -> Path:
        cache.forget_failed_builds()
        colour = self._own_engine(variant)
        return self.engine(self.form(None)._replace(grey=True), variant) if self.has_grey_engine else colour

    def _own_engine(self, variant: str | None) -> Path:
        return cache.best_engine(self.bundle, variant).path


class StoredGraph(StoredGraphs):
    is_bare = True

    def __init__(self, path: Path, strip: int | None = None) -> None:
        spec = read_graph_spec(path)
        super().__init__(path, spec, (spec.variant,), strip)

    def graph_file(self, variant: str | None = None) -> Path:
        self._check_variant(variant)
        return self.path

    def checks(self, cases: list[list[Case]] | None, *, own: bool) -> list[Parity]:
        if cases is None:
            return []
        with open_graph(self.path) as runner:
            return [compare(self.path.name, runner, cases)]

    def _own_engine(self, variant: str | None) -> Path:
        return cache.graph_engine(self.path)


class StoredEngine(StoredModel):
    has_graphs = False
    is_bare = True

    def __init__(self, path: Path, strip: int | None = None) -> None:
        spec = EngineInfo.load(path).graph
        super().__init__(path, spec, (spec.variant,), strip)

    def engine(self, form: Form, variant: str | None = None) -> Path:
        self.open(variant=variant).close()
        return self.path

    def checks(self, cases: list[list[Case]] | None, *, own: bool) -> list[Parity]:
        reference = check.reference_of(self.path) if own else None
        return [check.check_engine(self.path, reference, cases, record=own)] if reference or cases else []

    def not_run(self) -> Parity | None:
        cause = library.why_no_engine()
        return not_run(self.path, cause) if cause else None

    def open(self, backend: Backend = "auto", variant: str | None = None) -> OpenModel:
        self._check_open(backend, variant)
        if backend == "onnxruntime":
            raise DiffssrError(f"{self.name} runs only in TensorRT. Leave out --backend, or give its .onnx.")
        return OpenModel.of(check.open_engine(self.path, _from_pytorch), self.name)


def _from_pytorch(spec: GraphSpec) -> Reference | None:
    """For an older engine that carries no reference, if the weights that it was made from are still here."""
    if spec.precision == "int8" or (weights := original_weights(spec.origin)) is None:
        return None
    return computed_by("pytorch", in_pytorch(weights, spec), spec)
