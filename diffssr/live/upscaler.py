"""A stream's model, from the arguments that name it to a runner for its first pair."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import cast

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size, StereoPair
from diffssr.core.runner import Runner
from diffssr.data.capture import Capture
from diffssr.formats.artifacts import Model
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.live.sources import Source
from diffssr.rig.plan import Plan
from diffssr.rig.rig import Rig
from diffssr.runtime.choice import Limit, check_budget, open_best, warn_if_slow
from diffssr.runtime.framed import FramedRunner, Order, wrap
from diffssr.runtime.load import Running, open_runner
from diffssr.runtime.models import resolve

log = logging.getLogger(__name__)

RATE_WAIT = 1.0  # the most seconds spent on measuring a camera's rate before its model is chosen


def as_runner(model: Model | Runner | None) -> Runner | None:
    """The model, if it is a Runner that is open already."""
    return cast(Runner, model) if hasattr(model, "backend") and hasattr(model, "close") else None


@dataclass(frozen=True)
class ModelChoice:
    """Each field is an argument of `open_stream`, or a group of them."""

    model: Model | Runner | None
    running: Running
    strip: int | None
    tile: bool
    budget_ms: float | None

    def __post_init__(self) -> None:
        check_budget(self.budget_ms)

    def given_flags(self) -> list[str]:
        """The flags of the settings that are not at their defaults, but for the model itself."""
        usual = vars(Running())
        changed = [name for name, value in vars(self.running).items() if value != usual[name]]
        changed += ["strip"] * (self.strip is not None) + ["tile"] * self.tile
        changed += ["budget"] * (self.budget_ms is not None)
        return [{"variant": "--precision"}.get(name, f"--{name.replace('_', '-')}") for name in changed]


class GivenUpscaler:
    """A Runner of the caller's."""

    def __init__(self, runner: Runner, choice: ModelChoice) -> None:
        if idle := [flag for flag in choice.given_flags() if flag != "--rectify"]:
            raise DiffssrError(
                f"A Runner that is already open has its own settings. Give {' and '.join(idle)} when opening it."
            )
        self._runner = runner
        self._order = choice.running.rectify

    def name(self, source: Source) -> str:
        return self._runner.model if isinstance(self._runner, FramedRunner) else type(self._runner).__name__

    def rig(self, asked: Rig) -> Rig:
        return asked.completed(self._runner.rig) if isinstance(self._runner, FramedRunner) else asked

    def open(self, source: Source, rig: Rig, first: StereoPair) -> FramedRunner:
        return wrap(self._runner, rig, self._order)


class NamedUpscaler:
    """A model that the stream opens itself. With none named, a camera gets the best one that keeps up."""

    def __init__(self, choice: ModelChoice) -> None:
        self._choice = choice
        self._model = resolve(cast(Model, DEFAULT_MODEL if choice.model is None else choice.model), choice.strip)

    def name(self, source: Source) -> str | None:
        """None if the model is to be chosen by its speed, once the first pair has come."""
        is_free = self._choice.model is None and self._choice.strip is None
        return None if is_free and (source.live or self._choice.budget_ms) else self._model.name

    def rig(self, asked: Rig) -> Rig:
        return self._model.completed(asked)

    def capture(self, given: Capture, asked: Rig) -> Capture:
        """A CSI or USB camera's settings. By default its size is the one that a bundle was made for."""
        camera = self._model.camera
        if camera is None or given.size:
            return given
        if (asked.roi or asked.resize) and not (camera.roi or camera.resize):
            return given  # the bundle's size is then that of the framed views
        width, height = camera.size
        return replace(given, size=Size(height, width) if given.flip % 2 else Size(width, height))

    def open(self, source: Source, rig: Rig, first: StereoPair) -> FramedRunner:
        running, spec = self._choice.running, self._model.spec
        if self._choice.tile and not (spec and source.live):
            log.warning("--tile changes nothing here: it is for a live source with a stored bundle, graph or engine.")
        if spec and source.live and not self._choice.tile:
            _check_fit(self._model.name, spec.size, rig.plan(first.size), running.rectify)
        if self.name(source) is None:
            rate = (source.rate(RATE_WAIT) or float(source.timing.rate)) if source.live else None
            if limit := Limit.of(rate, self._choice.budget_ms):
                return open_best(rig, running, first, limit)
        with ExitStack() as failing:
            runner = open_runner(self._model, rig, running, first.size, grey=first.channels == 1)
            failing.enter_context(runner)
            if limit := Limit.of(source.rate() if source.live else None, self._choice.budget_ms):
                warn_if_slow(runner, first, limit)
            failing.pop_all()
        return runner


def _check_fit(model: str, fixed: Size, plan: Plan, order: Order) -> None:
    """Tiles would cost a camera its rate, so they need to be asked for."""
    size = plan.size
    work = plan.work if order == "after" else size  # a lens may spread the views over more raw pixels
    remedy = f"Give a shipped model, which takes any size, or a bundle from `diffssr deploy --size {work}`."
    if size.width > fixed.width or size.height > fixed.height:
        raise DiffssrError(
            f"The views are {size}, and {model} was made for {fixed}. {remedy} "
            "Or upscale only a part with --roi, or all of it more slowly with --tile."
        )
    if work.width > fixed.width or work.height > fixed.height:
        log.warning(
            "The %s views come from %s raw pixels, and %s was made for %s, so each pair takes several passes. %s "
            "Or take one, and lose detail, with --rectify before.",
            *(size, work, model, fixed, remedy),
        )
    elif work != fixed:
        log.warning("The views are %s, and cost as much as the %s that %s was made for. %s", size, fixed, model, remedy)
