"""Choosing the best camera model that keeps up, and saying when a model does not."""

from __future__ import annotations

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.pair import Size, StereoPair
from diffssr.engines import library, system
from diffssr.evaluation.timing import timed
from diffssr.formats import shipped
from diffssr.graphs.estimate import estimate_ms
from diffssr.rig.rig import Rig
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.load import Running, open_runner
from diffssr.runtime.models import resolve
from diffssr.runtime.opened import Form

log = logging.getLogger(__name__)

LARGEST_ESTIMATED = Size(1600, 1200)  # larger views are tiled, so their estimate is scaled by area
SLOW_MS = 1000  # a pair that takes longer is timed only once
LEAST_SIDE = 32  # of a size that is worth advising
HEADROOM = 0.9  # of the limit, for a size that is advised: time does not fall quite as fast as the area


@dataclass(frozen=True)
class Limit:
    """The longest that a model may take over a pair."""

    ms: float
    cause: str

    @classmethod
    def of(cls, rate: float | None, budget_ms: float | None) -> Limit | None:
        """The tighter of a live source's interval and the user's budget."""
        limits = [cls(1000 / rate, f"{rate:.3g} pairs a second allow")] if rate else []
        if budget_ms is not None:
            limits.append(cls(budget_ms, "--budget allows"))
        return min(limits, key=lambda limit: limit.ms, default=None)

    def __str__(self) -> str:
        return f"{self.cause} {self.ms:.1f} ms"


def check_budget(budget_ms: float | None) -> None:
    if budget_ms is not None and not 0 < budget_ms < math.inf:
        raise DiffssrError(f"--budget {budget_ms:g} is not a time. Give the milliseconds that a pair may take.")


def open_best(rig: Rig, running: Running, first: StereoPair, limit: Limit) -> FramedRunner:
    """The best camera model within the limit, or else the fastest.

    On an Orin the estimate saves building an engine that would be too slow. A timing always has the last word.
    """
    *better, fastest = shipped.CAMERA_MODELS
    passed_over = ""
    for name in better:
        if (ms := _estimate(name, rig, running, first)) > limit.ms:
            passed_over += f" {name} is estimated at {ms:.1f} ms."
            continue
        try:
            runner, ms = _open_timed(name, rig, running, first, limit)
        except CheckError as error:
            log.warning("Not using %s: %s", name, error)
            continue
        if ms <= limit.ms:
            break
        runner.close()
        passed_over += f" {name} takes {ms:.1f} ms."
        if runner.backend == "onnxruntime-cpu":
            running = replace(running, backend="onnxruntime")  # so that the lack of a GPU is announced once
    else:
        runner, ms = _open_timed(fastest, rig, running, first, limit)
    found = f"it takes {ms:.1f} ms a pair, and {limit}.{passed_over}"
    if ms <= limit.ms:
        log.info("Chose %s, the best model that keeps up: %s", runner.model, found)
    else:
        log.warning("Chose %s, the fastest model, but %s %s", runner.model, found, _advice(runner, first, ms, limit))
    return runner


def warn_if_slow(runner: FramedRunner, first: StereoPair, limit: Limit) -> None:
    """For a model that the user named."""
    if (ms := _latency(runner, first, limit)) > limit.ms:
        advice = _advice(runner, first, ms, limit)
        log.warning("%s cannot keep up: it takes %.1f ms a pair, and %s. %s", runner.model, ms, limit, advice)


def _estimate(name: str, rig: Rig, running: Running, first: StereoPair) -> float:
    """In milliseconds. It is 0 where there is none: off an Orin, or off TensorRT."""
    board = system.board()
    if board is None or running.backend not in ("auto", "tensorrt") or library.why_no_engine():
        return 0
    plan = rig.plan(first.size)
    has_grids = running.rectify == "after" and plan.warp is not None
    work = plan.work if has_grids else plan.size
    size = Size(*map(min, work, LARGEST_ESTIMATED))
    graph, _ = resolve(name).graph(Form(size, has_grids))
    return estimate_ms(graph, board) * math.prod(work) / math.prod(size)


def _open_timed(name: str, rig: Rig, running: Running, first: StereoPair, limit: Limit) -> tuple[FramedRunner, float]:
    with ExitStack() as unless_timed:
        runner = open_runner(resolve(name), rig, running, first.size, grey=first.channels == 1)
        ms = _latency(unless_timed.enter_context(runner), first, limit)
        unless_timed.pop_all()
    return runner, ms


def _latency(runner: FramedRunner, first: StereoPair, limit: Limit) -> float:
    """An engine was timed at its first use. Anything else is timed now, and again if a cold run is just too slow."""
    if runner.latency_ms is not None:
        return runner.latency_ms
    run = partial(runner, first)
    (cold,) = timed(run, runs=1, warm_up=0)
    return min(timed(run, runs=3, warm_up=0)) if limit.ms < cold < SLOW_MS else cold


def _advice(runner: FramedRunner, first: StereoPair, ms: float, limit: Limit) -> str:
    shrink = math.sqrt(HEADROOM * limit.ms / ms)
    size = Size(*(int(side * shrink) // 8 * 8 for side in runner.rig.plan(first.size).size))
    if min(size) < LEAST_SIDE:
        return "No useful size would keep up on this machine."
    return f"About {size} would keep up, as the camera's size, a --roi or a --resize."
