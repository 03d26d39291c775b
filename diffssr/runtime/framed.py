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
from diffssr.rig.geometry import Rig
from diffssr.rig.grids import raw_geometry
from diffssr.rig.rectifier import Rectifier
from diffssr.runtime.opened import OpenModel
from diffssr.runtime.rectifying import RectifyingRunner, tiling
from diffssr.runtime.tiling import MAX_DISPARITY, TiledRunner, tile_size, tiles

Order = Literal["after", "before"]
LARGEST_REMAP = Size(4096, 512)  # for a model with no limit of its own


class Route(NamedTuple):
    """How raw pairs of one size go through."""

    raw: Size
    rectifier: Rectifier
    prepare: Callable[[StereoPair], StereoPair]
    runner: Runner
    network: Any  # the runner inside, to which the noise level is bound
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
    """A call depends on its pair alone. `start` is for one camera's frames, and holds their noise level steady."""

    def __init__(
        self, model: OpenModel, rectifier: Rectifier, order: Order, denoise: float | None, max_disparity: int
    ) -> None:
        self.scale, self.size, self.backend, self.rectifier = model.scale, None, model.backend, rectifier
        self._model, self.order, self._denoise, self._max_disparity = model, order, denoise, max_disparity
        self.spec: GraphSpec | None = None  # of the graph that runs, once a pair's size is known
        self._steady = noise.NoiseEstimator()
        self._level: float | None = None
        self._route: Route | None = None
        self._lock, self._closed = threading.Lock(), False

    def passes(self, size: Size) -> int:
        """How often the network runs for a raw pair of `size`. Whatever that needs is built and checked now."""
        with self._lock:
            return self._route_for(size).passes

    def fits(self, size: Size) -> bool:
        """Whether a raw pair of `size` goes through without tiling."""
        return self.passes(size) == 1

    def __call__(self, pair: StereoPair) -> StereoPair:
        return self._begin(pair, noise.estimate)()

    def start(self, pair: StereoPair) -> Callable[[], StereoPair]:
        return self._begin(pair, self._steady)

    def close(self) -> None:
        with self._lock:
            self._closed, self._route = True, None
            self._model.close()

    def _begin(self, pair: StereoPair, estimate: Callable[[StereoPair], float]) -> Callable[[], StereoPair]:
        with self._lock:
            route = self._route_for(pair.size)
            pair = route.prepare(pair)
            if self._model.takes_noise:
                level = estimate(pair) if self._denoise is None else self._denoise
                if level != self._level:
                    route.network.bind(noise_input(level))
                    self._level = level
            wait = route.runner.start(pair)
        return (lambda: wait().greyed()) if pair.is_grey() else wait

    def _route_for(self, raw: Size) -> Route:
        if self._closed:
            raise DiffssrError("This runner is closed. Open the model again.")
        if self._route is None or self._route[:2] != (raw, self.rectifier):
            self._route = self._level = None
            geometry = raw_geometry(self.rectifier, raw) if self.order == "after" else None
            self._route = self._network_first(raw, *geometry) if geometry else self._network_last(raw)
            self.backend, self.spec = self._route.network.backend, getattr(self._route.network, "spec", None)
        return self._route

    def _network_first(self, raw: Size, rig: Rig, seen: Size) -> Route:
        grids, overlap = self._model.takes_grids, self._max_disparity
        plan = tiling(rig, seen, self._model.largest or LARGEST_REMAP, overlap, fixed=False)
        network = self._model.at(plan.work, grids=grids)
        if network.size and network.size != plan.work:
            plan = tiling(rig, seen, network.size, overlap, fixed=True)
        runner = RectifyingRunner(network, rig, seen, plan, overlap, grids=grids)
        return Route(raw, self.rectifier, Rectifier(resize=seen), runner, network, len(runner.tiles))

    def _network_last(self, raw: Size) -> Route:
        size, largest, overlap = self.rectifier.size_for(raw), self._model.largest, self._max_disparity
        network = self._model.at(tile_size(size, largest, overlap) if largest else size, grids=False)
        if isinstance(network, GraphRunner) and network.spec.grids:
            network.bind(network.spec.default_inputs())
        runner = TiledRunner(network, overlap, largest)
        prepare = partial(self.rectifier, interpolation=cv2.INTER_CUBIC)
        return Route(raw, self.rectifier, prepare, runner, network, len(tiles(size, runner.tile_for(size), overlap)))


def wrap(runner: Runner, rectifier: Rectifier, order: Order = "after") -> FramedRunner:
    """Any runner, for raw pairs. One of ours gives up its own rig for this one. Closing the result closes it."""
    if not isinstance(runner, FramedRunner):
        return FramedRunner(OpenModel.of(_UsersRunner(runner)), rectifier, order, None, MAX_DISPARITY)
    order = order if order == "before" else runner.order
    runner._route = None  # its grids are about to be replaced
    return FramedRunner(runner._model, rectifier, order, runner._denoise, runner._max_disparity)
