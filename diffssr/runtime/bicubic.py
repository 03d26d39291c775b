"""The benchmarks' bicubic baseline, as a model and as a Runner."""

from __future__ import annotations

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import StereoPair
from diffssr.core.runner import Runner
from diffssr.data.resize import enlarge
from diffssr.formats import shipped
from diffssr.runtime.opened import OpenModel
from diffssr.runtime.resolved import Backend, ResolvedModel


class Bicubic(ResolvedModel):
    has_graphs = False

    def __init__(self, name: str, strip: int | None) -> None:
        if strip is not None:
            raise DiffssrError(f"{name} is no network, so it has no strips. Leave out --strip.")
        self.name = name

    def identity(self) -> str:
        return self.name

    def open(self, backend: Backend = "auto", variant: str | None = None) -> OpenModel:
        if variant or backend != "auto":
            flag = "--precision" if variant else "--backend"
            raise DiffssrError(f"{self.name} is no network, and always runs in OpenCV. Leave out {flag}.")
        return OpenModel.of(BicubicRunner(shipped.BICUBIC[self.name]), self.name)


class BicubicRunner(Runner):
    def __init__(self, scale: int) -> None:
        self.scale = scale
        self.size = None
        self.backend = "bicubic"

    def __call__(self, pair: StereoPair) -> StereoPair:
        return pair.map(lambda view: enlarge(view, self.scale))
