"""What every model can be asked for, whatever it was given as. One that cannot give a thing says why."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.engines import cache, library
from diffssr.engines.builder import BuildMemoryError
from diffssr.engines.runner import TensorRtRunner
from diffssr.evaluation.parity import Case, Parity
from diffssr.evaluation.reference import make_reference
from diffssr.formats.bundle import Bundle
from diffssr.formats.camera import CameraRecord
from diffssr.formats.graph import GraphSpec
from diffssr.formats.reference import Reference
from diffssr.graphs.runner import OnnxRunner
from diffssr.graphs.structure import Exported, read_graph
from diffssr.rig.framing import SizeLike
from diffssr.rig.rig import Rig
from diffssr.runtime import cached
from diffssr.runtime.opened import Form, OpenModel

if TYPE_CHECKING:
    from diffssr.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Backend = Literal["auto", "pytorch", "onnxruntime", "tensorrt"]
DEFAULT_SIZE = Size(640, 360)


class ResolvedModel(ABC):
    name: str
    spec: GraphSpec | None = None  # of a stored graph, which has one size. None if any size can be made
    variants: tuple[str, ...] = ()  # its graphs, in the order that a device tries them
    camera: CameraRecord | None = None  # the one that it was deployed for
    files: tuple[Path, ...] = ()  # that a stored model consists of
    has_graphs = True
    is_prebuilt = False  # a graph of any size takes a moment, and not an export
    is_bare = False  # it is one exported file, with no fallback and no weights to compare

    @abstractmethod
    def identity(self) -> str:
        """Changes whenever the model does."""

    @abstractmethod
    def open(self, backend: Backend = "auto", variant: str | None = None) -> OpenModel:
        """The model on a backend. The choice of backend depends on the model and the machine alone."""

    def form(self, size: SizeLike | None) -> Form:
        """The form in which to cost, time or test it, at `size` if that is given."""
        return Form(DEFAULT_SIZE if size is None else Size.of(size))

    def completed(self, rig: Rig) -> Rig:
        """The cameras, the region and the size of `rig`, and the model's own wherever it has none."""
        return rig

    def weights(self) -> Checkpoint:
        """The network in PyTorch, which is the reference for its graphs."""
        raise DiffssrError(f"{self.name} has no weights. Give a shipped name, a checkpoint or FILE.py:NAME.")

    def graph(self, form: Form, variant: str | None = None) -> Exported:
        """A static graph. By default it is the fused FP16 one, or the only one."""
        raise DiffssrError(f"{self.name} has no graph. Give a network, an .onnx or a bundle.")

    def graph_file(self, variant: str | None = None) -> Path:
        """The file of a stored graph."""
        raise DiffssrError(
            f"{self.name} is neither a bundle nor a graph that diffssr wrote. "
            "A network's engine is built when it first runs. For a file, use `diffssr export` or `diffssr deploy`."
        )

    def reference(self) -> Reference:
        """What the engine of a stored graph must give, found without PyTorch."""
        return make_reference(*read_graph(self.graph_file()))

    def engine(self, form: Form, variant: str | None = None) -> Path:
        """An engine for this machine that has passed its check. By default it is the fastest that does."""
        raise DiffssrError(f"{self.name} has no graph to build an engine of. Give a network, an .onnx or a bundle.")

    def prepare(self, variant: str | None = None) -> Path | None:
        """Build and check now what its first use would, and give the engine. None if that depends on its input."""
        return None

    def checks(self, cases: list[list[Case]] | None, *, own: bool) -> list[Parity]:
        """A stored model against `cases`, and against its stored output if they are of its `own` weights.

        It is empty if there is neither.
        """
        return []

    def not_run(self) -> Parity | None:
        """What to report in place of `checks`, if none of them can run on this machine."""
        return None

    def _best_engine(self, bundle_of: Callable[[str], Bundle], variant: str | None) -> Path:
        return cache.choose_engine(bundle_of, [variant] if variant else self.variants).path

    def _engine_of_graphs(self, form: Form, variant: str | None) -> Path:
        """The first variant's reference serves the others, since a Jetson's CPU takes long over each."""
        first = variant or self.variants[0]
        shared = cached.graph_bundle(self.graph(form, first))
        return self._best_engine(
            lambda name: shared if name == first else cached.graph_bundle(self.graph(form, name), shared), variant
        )

    def _runner(self, form: Form, on_gpu: bool, variant: str | None) -> Runner:
        """If the ends of a graph fail on the GPU, the CPU takes over their work: first rectifying, and then grey."""
        if not on_gpu:
            return OnnxRunner(*self.graph(form, variant))
        try:
            return TensorRtRunner(self.engine(form, variant))
        except CheckError as error:
            if isinstance(error, BuildMemoryError) or not (form.grids or form.grey):
                raise
            remedy = "rectifies with OpenCV" if form.grids else "takes grey views as colour"
            log.warning("Trying an engine that %s, which costs more CPU time. %s", remedy, error)
        return self._runner(form._replace(grids=False) if form.grids else form._replace(grey=False), on_gpu, variant)


def runs_engines(backend: Backend) -> bool:
    """Whether graphs run in TensorRT, and not in ONNX Runtime."""
    if backend == "tensorrt":
        library.local_target()
    elif backend == "auto" and (cause := library.why_no_engine()):
        log.warning("Running the graph on the CPU with ONNX Runtime, as %s. This is far slower than an engine.", cause)
        return False
    return backend != "onnxruntime"
