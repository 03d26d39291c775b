"""The benchmarks' bicubic baseline as a Runner."""

from __future__ import annotations

from diffssr.core.pair import StereoPair
from diffssr.core.runner import Runner
from diffssr.data.resize import enlarge


class BicubicRunner(Runner):
    def __init__(self, scale: int) -> None:
        self.scale = scale
        self.size = None
        self.backend = "bicubic"

    def __call__(self, pair: StereoPair) -> StereoPair:
        return pair.map(lambda view: enlarge(view, self.scale))
