"""Measuring latency and throughput."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter


def timed(action: Callable[[], object], runs: int, seconds: float = float("inf"), warm_up: int = 3) -> list[float]:
    """Milliseconds of each of `runs` calls after the warm-up. Past `seconds` it stops early, with at least three."""
    for _ in range(warm_up):
        action()
    times: list[float] = []
    while len(times) < runs and (len(times) < 3 or sum(times) < 1e3 * seconds):
        start = perf_counter()
        action()
        times.append(1e3 * (perf_counter() - start))
    return times


def warm_clocks(action: Callable[[], object]) -> None:
    """A GPU's clocks rise with its load, so a short timing from idle is too slow."""
    timed(action, runs=100, seconds=2, warm_up=0)


def per_second(times: list[float]) -> float:
    return 1e3 * len(times) / sum(times)


def timed_overlapped(start: Callable[[], Callable[[], object]], runs: int, seconds: float) -> tuple[list[float], float]:
    """Each job starts before the last is waited for. Gives milliseconds from start to result, and results a second."""
    flying, latencies = [(perf_counter(), start())], []

    def step() -> None:
        flying.append((perf_counter(), start()))
        began, wait = flying.pop(0)
        wait()
        latencies.append(1e3 * (perf_counter() - began))

    periods = timed(step, runs, seconds)
    flying[0][1]()
    return latencies[-len(periods) :], per_second(periods)
