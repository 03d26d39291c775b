"""What every runner of an exported graph shares."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.pair import StereoPair, to_float, to_pixels
from diffssr.core.runner import Runner
from diffssr.formats.graph import GraphSpec
from diffssr.formats.inputs import Inputs


class GraphRunner(Runner):
    """A runner of one exported graph."""

    def __init__(self, spec: GraphSpec, backend: str) -> None:
        self.spec, self.scale, self.size, self.backend = spec, spec.scale, spec.size, backend

    @abstractmethod
    def infer(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """The graph's own input to its own output."""

    @abstractmethod
    def bind(self, inputs: Inputs) -> None:
        """Set some of the inputs beside the pair, for every later call. They begin as `spec.default_inputs()`."""

    def launch(self, tensor: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        """`infer` in two halves, for a backend that can work meanwhile."""
        result = self.infer(tensor)
        return lambda: result

    def encode(self, pair: StereoPair) -> NDArray[Any]:
        if pair.size != self.size:
            raise DiffssrError(f"This graph takes {self.size}, not {pair.size}. Open it with load_runner, which tiles.")
        if self.spec.grey:
            return np.stack(pair.greyed().views)[..., None]
        return pair.stacked() if self.spec.io == "uint8" else to_float(pair.stacked())

    def decode(self, tensor: NDArray[Any]) -> StereoPair:
        if self.spec.io == "uint8":
            return StereoPair(*tensor)
        if not np.isfinite(tensor).all():
            raise CheckError(f"{self.backend} gave values that are not finite. Try `diffssr export --precision fp32`.")
        return StereoPair(*to_pixels(tensor))

    def __call__(self, pair: StereoPair) -> StereoPair:
        return self.decode(self.infer(self.encode(pair)))

    def start(self, pair: StereoPair) -> Callable[[], StereoPair]:
        wait = self.launch(self.encode(pair))
        return lambda: self.decode(wait())
