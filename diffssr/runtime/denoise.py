"""The noise level that a camera model is told to remove."""

from __future__ import annotations

import logging
from itertools import islice
from statistics import median

from diffssr.core.errors import DiffssrError
from diffssr.data import noise
from diffssr.data.footage import Footage

log = logging.getLogger(__name__)

DEFAULT_SIGMA, MAX_SIGMA = 2.0, 64
MEASURED_PAIRS = 15


def check_denoise(level: float | None, *, takes_noise: bool, baked: float | None = None) -> None:
    if level is None or level == baked:
        return
    if baked is not None:
        raise DiffssrError(f"This graph was made to remove noise of {baked:g} levels. Leave out --denoise.")
    if not takes_noise:
        raise DiffssrError("This model is not told a noise level, as cam-x2 is. Leave out --denoise.")
    if not 0 <= level <= MAX_SIGMA:
        raise DiffssrError(f"--denoise {level:g} is not a noise level. Give a sigma from 0 to {MAX_SIGMA} levels.")


def served_level(footage: Footage | None) -> float:
    """For a graph that Triton serves, where nothing measures the noise."""
    if footage is None:
        log.info("Triton will remove noise of %g levels. --denoise sets it, and --data measures it.", DEFAULT_SIGMA)
        return DEFAULT_SIGMA
    level = round(median(noise.estimate(pair) for _, pair in islice(footage.recorded(), MEASURED_PAIRS)), 1)
    log.info("Triton will remove noise of %g levels, as measured on %s. --denoise sets another.", level, footage.path)
    return level
