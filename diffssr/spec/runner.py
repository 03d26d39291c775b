"""The one interface to every backend."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from diffssr.errors import CheckError, DiffssrError
from diffssr.images import Size, StereoPair, to_float, to_pixels
from diffssr.spec.graph import GraphSpec

Self = TypeVar("Self", bound="Runner")


class Runner(Protocol):
    """Upscales stereo pairs. Use it in a `with` block, or call `close`."""

    scale: int
    size: Size | None  # the only input size that it takes, or None when any size serves
    backend: str

    @abstractmethod
    def __call__(self, pair: StereoPair) -> StereoPair:
        """The pair at `scale` times its size. The caller owns the result."""

    def close(self) -> None:
        """Free the backend's memory."""
        return

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class GraphRunner(Runner):
    """A runner of one exported graph."""

    def __init__(self, spec: GraphSpec, backend: str) -> None:
        self.spec, self.scale, self.size, self.backend = spec, spec.scale, spec.size, backend

    @abstractmethod
    def infer(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """The graph's own input to its own output."""

    def encode(self, pair: StereoPair) -> NDArray[Any]:
        if pair.size != self.size:
            raise DiffssrError(f"This graph takes {self.size}, not {pair.size}. Open it with load_runner, which tiles.")
        return pair.stacked() if self.spec.io == "uint8" else to_float(pair.stacked())

    def decode(self, tensor: NDArray[Any]) -> StereoPair:
        if self.spec.io == "uint8":
            return StereoPair(*tensor)
        if not np.isfinite(tensor).all():
            raise CheckError(f"{self.backend} gave values that are not finite. Export with --precision fp32.")
        return StereoPair(*to_pixels(tensor))

    def __call__(self, pair: StereoPair) -> StereoPair:
        return self.decode(self.infer(self.encode(pair)))
