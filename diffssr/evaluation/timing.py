"""Measuring latency."""

from __future__ import annotations

import time
from collections.abc import Callable


def timed(action: Callable[[], object], runs: int, seconds: float = float("inf"), warm_up: int = 3) -> list[float]:
    """Milliseconds of each of `runs` calls after the warm-up. Past `seconds` it stops early, with at least three."""
    for _ in range(warm_up):
        action()
    times: list[float] = []
    while len(times) < runs and (len(times) < 3 or sum(times) < 1e3 * seconds):
        start = time.perf_counter()
        action()
        times.append(1e3 * (time.perf_counter() - start))
    return times
