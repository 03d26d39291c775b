"""A model on its backend, before the size of its work is known."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.graphs.contract import GraphRunner


@dataclass
class OpenModel:
    make: Callable[[Size, bool], Runner]  # a runner for a size, with or without grids
    scale: int
    backend: str
    largest: Size | None  # the widest, and the most pixels, of one pass
    takes_grids: bool = False
    takes_noise: bool = False
    denoise: float | None = None  # the noise level that is baked in
    sizes: int = 0  # how many sizes get a runner of their own. 0: runners are cheap, and each replaces the last
    made: dict[tuple[Size, bool], Runner] = field(default_factory=dict)

    @classmethod
    def of(cls, runner: Runner) -> OpenModel:
        """One runner, which serves whatever is asked for."""
        made = {(runner.size or Size(1, 1), grids): runner for grids in (False, True)}
        model = cls(lambda *_: runner, runner.scale, runner.backend, runner.size, sizes=1, made=made)
        if isinstance(runner, GraphRunner):
            spec = runner.spec
            model.takes_grids, model.takes_noise, model.denoise = spec.grids, spec.noise_input, spec.denoise
        return model

    def at(self, size: Size, *, grids: bool) -> Runner:
        """A runner for `size`. Once no more are worth making, the one that wastes least when it pads or tiles."""
        if (size, grids) not in self.made:
            known = [made for made, with_grids in self.made if with_grids == grids]
            if not self.sizes:
                self.close()
            elif len(known) >= self.sizes:
                return self.made[min(known, key=lambda made: _covering_area(size, made)), grids]
            self.made[size, grids] = self.make(size, grids)
        self.backend = self.made[size, grids].backend
        return self.made[size, grids]

    def close(self) -> None:
        runners, self.made = {id(runner): runner for runner in self.made.values()}, {}
        for runner in runners.values():
            runner.close()


def _covering_area(size: Size, tile: Size) -> int:
    return math.prod(math.ceil(side / step) * step for side, step in zip(size, tile, strict=True))
