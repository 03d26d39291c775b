"""A model on its backend, before the size of its work is known."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.graphs.contract import GraphRunner

LEAST_TILE = Size(640, 192)  # a smaller tile would show its seams, and could not hold a disparity range


class Form(NamedTuple):
    """What a runner or a graph is made for."""

    size: Size
    grids: bool = False  # it takes raw views and a rig's grids, and gives rectified views
    grey: bool = False  # it takes and gives one channel


@dataclass
class OpenModel:
    make: Callable[[Form], Runner]
    name: str
    scale: int
    backend: str
    largest: Size | None  # the widest, and the most pixels, of one pass
    _: KW_ONLY
    is_fixed: bool = False  # `largest` is the only size that it takes
    takes_grids: bool = False  # it is best given a rig's grids, and not followed by OpenCV
    takes_noise: bool = False
    denoise: float | None = None  # the noise level that is baked in
    sizes: int = 0  # how many sizes get a runner of their own. With 0, runners are cheap and each replaces the last
    made: dict[Form, Runner] = field(default_factory=dict)

    @classmethod
    def of(cls, runner: Runner, name: str) -> OpenModel:
        """One runner, which serves whatever is asked for."""
        model = cls(lambda _: runner, name, runner.scale, runner.backend, runner.size, sizes=1)
        model.made[Form(runner.size or LEAST_TILE)] = runner  # so that it is closed even if it is never used
        if isinstance(runner, GraphRunner):
            model.takes_grids = runner.spec.grids
            model.takes_noise = runner.spec.noise_input
            model.denoise = runner.spec.denoise
        return model

    def at(self, form: Form) -> Runner:
        """A runner for `form`, or for a form that serves in its place and is cheaper to come by."""
        if self.is_fixed and self.largest:
            form = form._replace(size=self.largest)
        if form not in self.made:
            form = self._substitute(form)
        if form not in self.made:
            if not self.sizes:
                self.close()
            self.made[form] = self.make(form)
        self.backend = self.made[form].backend
        return self.made[form]

    def close(self) -> None:
        runners = {id(runner): runner for runner in self.made.values()}
        self.made = {}
        for runner in runners.values():
            runner.close()

    def _substitute(self, form: Form) -> Form:
        """A colour runner takes grey views too. Once no more sizes are worth making, another size pads or tiles."""
        if (colour := form._replace(grey=False)) in self.made:
            return colour
        known = [made.size for made in self.made if made == form._replace(size=made.size)]
        if self.is_fixed or not self.sizes or len(known) < self.sizes:
            return form
        tile = Size(*map(min, LEAST_TILE, self.largest or LEAST_TILE))
        least = Size(*map(min, form.size, tile))
        usable = [size for size in known if size.width >= least.width and size.height >= least.height]
        return form._replace(size=min(usable, key=lambda size: _covering_area(form.size, size), default=tile))


def _covering_area(size: Size, tile: Size) -> int:
    return math.prod(math.ceil(side / step) * step for side, step in zip(size, tile, strict=True))
