"""The runner that users get: rig, region, noise level and tiling, around a model."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import cv2

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size, StereoPair
from diffssr.core.runner import Runner
from diffssr.data import noise
from diffssr.formats.graph import GraphSpec
from diffssr.formats.inputs import noise_input
from diffssr.graphs.contract import GraphRunner
from diffssr.rig.plan import Plan, Warp, resized
from diffssr.rig.rectifier import Rectifier, RigFiles
from diffssr.rig.rig import Rig
from diffssr.rig.tiles import MAX_DISPARITY, tile_size, tiles
from diffssr.runtime.opened import OpenModel
from diffssr.runtime.rectifying import RectifyingRunner
from diffssr.runtime.tiling import TiledRunner

Order = Literal["after", "before"]
LARGEST_REMAP = Size(4096, 512)  # for a model with no limit of its own


class Route(NamedTuple):
    """How raw pairs go through by one plan."""

    plan: Plan
    order: Order
    prepare: Callable[[StereoPair], StereoPair]
    runner: Runner
    network: Any  # the runner inside, to which the noise level is bound
    work: Size  # what that runner is given
    passes: int


class _UsersRunner(Runner):
    """A user's own need not derive from ours, and so may lack `start`."""

    def __init__(self, inner: Any) -> None:
        self._inner, self.scale, self.size, self.backend = inner, inner.scale, inner.size, inner.backend

    def __call__(self, pair: StereoPair) -> StereoPair:
        return self._inner(pair)

    def start(self, pair: StereoPair) -> Callable[[], StereoPair]:
        # Another class's `start` may mean something else, or be forwarded to a runner that it wraps.
        return self._inner.start(pair) if Runner in type(self._inner).__mro__ else super().start(pair)

    def close(self) -> None:
        self._inner.close()


class FramedRunner(Runner):
    """A call depends on its pair alone. `start` is for one camera's frames, and holds their noise level steady.

    `rig`, `order` and `denoise` may be set between pairs. A region that only moves keeps its network.
    """

    def __init__(
        self, model: OpenModel, rig: RigFiles, order: Order, denoise: float | None, max_disparity: int
    ) -> None:
        self.scale, self.size, self.backend = model.scale, None, model.backend
        self.rig, self.order, self.denoise = Rig.of(rig), order, denoise
        self._model, self._max_disparity = model, max_disparity
        self.spec: GraphSpec | None = None  # of the graph that runs, once a pair's size is known
        self._steady = noise.NoiseEstimator()
        self._level: float | None = None
        self._route: Route | None = None
        self._lock, self._closed = threading.Lock(), False

    @property
    def rectifier(self) -> Rectifier:
        """Gives the geometry of the last pair."""
        return Rectifier(self.rig)

    def passes(self, size: Size) -> int:
        """How often the network runs for a raw pair of `size`. Whatever that needs is built and checked now."""
        with self._lock:
            return self._route_for(self.rig.plan(size)).passes

    def fits(self, size: Size) -> bool:
        """Whether a raw pair of `size` goes through without tiling."""
        return self.passes(size) == 1

    def __call__(self, pair: StereoPair, plan: Plan | None = None) -> StereoPair:
        return self._begin(pair, plan, noise.estimate)()

    def start(self, pair: StereoPair, plan: Plan | None = None) -> Callable[[], StereoPair]:
        """A `plan` for this pair's size takes the place of the rig's, so the caller knows the result's geometry."""
        return self._begin(pair, plan, self._steady)

    def close(self) -> None:
        with self._lock:
            self._closed, self._route = True, None
            self._model.close()

    def _begin(
        self, pair: StereoPair, plan: Plan | None, estimate: Callable[[StereoPair], float]
    ) -> Callable[[], StereoPair]:
        with self._lock:
            route = self._route_for(plan or self.rig.plan(pair.size))
            pair = route.prepare(pair)
            if self._model.takes_noise:
                level = estimate(pair) if self.denoise is None else self.denoise
                if level != self._level:
                    route.network.bind(noise_input(level))
                    self._level = level
            wait = route.runner.start(pair)
        return (lambda: wait().greyed()) if pair.is_grey() else wait

    def _route_for(self, plan: Plan) -> Route:
        if self._closed:
            raise DiffssrError("This runner is closed. Open the model again.")
        if self._route is None or self._route[:2] != (plan, self.order):
            last, self._route, self._level = self._route, None, None
            warp = plan.warp if self.order == "after" else None
            self._route = self._network_first(plan, warp, last) if warp else self._network_last(plan)
            self.backend, self.spec = self._route.network.backend, getattr(self._route.network, "spec", None)
        return self._route

    def _network_first(self, plan: Plan, warp: Warp, last: Route | None) -> Route:
        grids, overlap = self._model.takes_grids, self._max_disparity
        if last and last.order == self.order and plan.is_moved(last.plan):
            network, tiling = last.network, plan.tiling(last.work, overlap, fixed=True)
        else:
            tiling = plan.tiling(self._model.largest or LARGEST_REMAP, overlap, fixed=False)
            network = self._model.at(tiling.work, grids=grids)
            if network.size and network.size != tiling.work:
                tiling = plan.tiling(network.size, overlap, fixed=True)
        runner = RectifyingRunner(network, warp, tiling, grids=grids)
        return Route(
            plan, self.order, partial(resized, size=warp.seen), runner, network, tiling.work, len(tiling.tiles)
        )

    def _network_last(self, plan: Plan) -> Route:
        size, largest, overlap = plan.size, self._model.largest, self._max_disparity
        network = self._model.at(tile_size(size, largest, overlap) if largest else size, grids=False)
        if isinstance(network, GraphRunner) and network.spec.grids:
            network.bind(network.spec.default_inputs())
        runner = TiledRunner(network, overlap, largest)
        prepare = partial(plan.apply, interpolation=cv2.INTER_CUBIC)
        work = runner.tile_for(size)
        return Route(plan, self.order, prepare, runner, network, work, len(tiles(size, work, overlap)))


def wrap(runner: Runner, rig: RigFiles, order: Order = "after") -> FramedRunner:
    """Any runner, for raw pairs. One of ours gives up its own rig for this one. Closing the result closes it."""
    if not isinstance(runner, FramedRunner):
        return FramedRunner(OpenModel.of(_UsersRunner(runner)), rig, order, None, MAX_DISPARITY)
    runner.rig = Rig.of(rig)
    if order == "before":
        runner.order = order
    return runner
