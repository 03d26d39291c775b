"""The runner that users get: rig, region, noise level and tiling, around a model."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import cv2

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import PairLike, Size, StereoPair
from diffssr.core.runner import Runner
from diffssr.data import noise
from diffssr.formats.graph import GraphSpec
from diffssr.formats.inputs import check_denoise, noise_input
from diffssr.graphs.contract import GraphRunner
from diffssr.rig.plan import Plan, Warp, resized
from diffssr.rig.rectifier import Rectifier, RigFiles
from diffssr.rig.rig import Rig
from diffssr.rig.tiles import MAX_DISPARITY, tile_size, tiles
from diffssr.runtime.opened import Form, OpenModel
from diffssr.runtime.rectifying import RectifyingRunner
from diffssr.runtime.tiling import TiledRunner

Order = Literal["after", "before"]
LARGEST_REMAP = Size(4096, 512)  # for a model with no limit of its own


class Route(NamedTuple):
    """How raw pairs go through by one plan."""

    plan: Plan
    order: Order
    grey: bool
    prepare: Callable[[StereoPair], StereoPair]
    runner: Runner
    network: Any  # the runner inside, to which the noise level is bound
    work: Size  # what that runner is given
    passes: int


class FramedRunner(Runner):
    """A call depends on its pair alone. `start` is for one camera's frames, and holds their noise level steady.

    `rig`, `order` and `denoise` may be set between pairs. A region that only moves keeps its network.
    """

    def __init__(
        self, model: OpenModel, rig: RigFiles, order: Order, denoise: float | None, max_disparity: int
    ) -> None:
        self._model = model
        self._max_disparity = max_disparity
        self.model = model.name
        self.scale = model.scale
        self.size = None
        self.backend = model.backend
        self.rig = Rig.of(rig)
        self.order = order
        self.denoise = denoise
        self.spec: GraphSpec | None = None  # of the graph that runs, once a pair's size is known
        self._steady = noise.NoiseEstimator()
        self._level: float | None = None
        self._route: Route | None = None
        self._lock = threading.Lock()
        self._closed = False

    @property
    def denoise(self) -> float | None:
        """The noise to remove, as a sigma in levels. With None it is estimated."""
        return self._denoise

    @denoise.setter
    def denoise(self, level: float | None) -> None:
        check_denoise(level, takes_noise=self._model.takes_noise, baked=self._model.denoise)
        self._denoise = level

    @property
    def latency_ms(self) -> float | None:
        """What a pair like the last one takes, as its engine was timed at first use. None without an engine."""
        route = self._route
        each = getattr(route.network, "latency_ms", None) if route else None
        return each * route.passes if route and each is not None else None

    @property
    def rectifier(self) -> Rectifier:
        """Gives the geometry of the last pair."""
        return Rectifier(self.rig)

    def passes(self, size: Size, *, grey: bool = False) -> int:
        """How often the network runs for a raw pair of `size`. Whatever that needs is built and checked now."""
        with self._lock:
            return self._route_for(self.rig.plan(size), grey).passes

    def __call__(self, pair: PairLike, plan: Plan | None = None) -> StereoPair:
        return self._begin(StereoPair.of(pair), plan, noise.estimate)()

    def start(self, pair: PairLike, plan: Plan | None = None) -> Callable[[], StereoPair]:
        """A `plan` for this pair's size takes the place of the rig's, so the caller knows the result's geometry."""
        return self._begin(StereoPair.of(pair), plan, self._steady)

    def close(self) -> None:
        with self._lock:
            self._closed, self._route = True, None
            self._model.close()

    def _begin(
        self, pair: StereoPair, plan: Plan | None, estimate: Callable[[StereoPair], float]
    ) -> Callable[[], StereoPair]:
        with self._lock:
            route = self._route_for(plan or self.rig.plan_for(pair), pair.channels == 1)
            pair = route.prepare(pair)
            if self._model.takes_noise:
                asked = self.denoise  # another thread may set it
                level = estimate(pair) if asked is None else asked
                if level != self._level:
                    route.network.bind(noise_input(level))
                    self._level = level
            wait = route.runner.start(pair)
        return (lambda: _greyed(wait(), pair.channels)) if pair.is_grey() else wait

    def _route_for(self, plan: Plan, grey: bool) -> Route:
        if self._closed:
            raise DiffssrError("This runner is closed. Open the model again.")
        if self._route is None or self._route[:3] != (plan, self.order, grey):
            last = self._route
            self._route = self._level = None
            warp = plan.warp if self.order == "after" else None
            self._route = self._network_first(plan, warp, grey, last) if warp else self._network_last(plan, grey)
            self.backend = self._route.network.backend
            self.spec = getattr(self._route.network, "spec", None)
        return self._route

    def _network_first(self, plan: Plan, warp: Warp, grey: bool, last: Route | None) -> Route:
        grids, overlap = self._model.takes_grids, self._max_disparity
        if last and (last.order, last.grey) == (self.order, grey) and plan.is_moved(last.plan):
            network, tiling = last.network, plan.tiling(last.work, overlap, fixed=True)
        else:
            tiling = plan.tiling(self._model.largest or LARGEST_REMAP, overlap, fixed=False)
            network = self._model.at(Form(tiling.work, grids, grey))
            if network.size and network.size != tiling.work:
                tiling = plan.tiling(network.size, overlap, fixed=True)
        if isinstance(network, GraphRunner):
            grids = network.spec.grids  # an engine with grids may have failed its check
        runner = RectifyingRunner(network, warp, tiling, grids=grids)
        prepare = partial(resized, size=warp.seen)
        return Route(plan, self.order, grey, prepare, runner, network, tiling.work, len(tiling.tiles))

    def _network_last(self, plan: Plan, grey: bool) -> Route:
        size, largest, overlap = plan.size, self._model.largest, self._max_disparity
        network = self._model.at(Form(tile_size(size, largest, overlap) if largest else size, grey=grey))
        if isinstance(network, GraphRunner) and network.spec.grids:
            network.bind(network.spec.default_inputs())
        runner = TiledRunner(network, overlap, largest)
        prepare = partial(plan.apply, interpolation=cv2.INTER_CUBIC)
        work = runner.tile_for(size)
        return Route(plan, self.order, grey, prepare, runner, network, work, len(tiles(size, work, overlap)))


def _greyed(result: StereoPair, channels: int) -> StereoPair:
    """A network tints a grey picture slightly. The result has the input's channels, so that a sink's stay the same."""
    grey = result.greyed()
    return grey if channels == 1 else StereoPair(grey.left, grey.right)


def wrap(runner: Runner, rig: RigFiles, order: Order = "after") -> FramedRunner:
    """Any runner, for raw pairs. One of ours gives up its own rig for this one. Closing the result closes it."""
    if not isinstance(runner, FramedRunner):
        return FramedRunner(OpenModel.of(runner, type(runner).__name__), rig, order, None, MAX_DISPARITY)
    runner.rig = Rig.of(rig)
    if order == "before":
        runner.order = order
    return runner
