"""The benchmarks' bicubic baseline as a Runner."""

from __future__ import annotations

from diffssr.core.pair import Size, StereoPair
from diffssr.core.runner import Runner
from diffssr.data.resize import resize_pair


class BicubicRunner(Runner):
    def __init__(self, scale: int) -> None:
        self.scale, self.size, self.backend = scale, None, "bicubic"

    def __call__(self, pair: StereoPair) -> StereoPair:
        return resize_pair(pair, Size(pair.size.width * self.scale, pair.size.height * self.scale))
