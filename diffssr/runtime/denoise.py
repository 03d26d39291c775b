"""The noise level that a camera model is told to remove."""

from __future__ import annotations

import logging
from itertools import islice
from statistics import median

from diffssr.data import noise
from diffssr.data.footage import Footage
from diffssr.formats.inputs import DEFAULT_SIGMA

log = logging.getLogger(__name__)

MEASURED_PAIRS = 15


def served_level(footage: Footage | None) -> float:
    """For a graph that Triton serves, where nothing measures the noise."""
    if footage is None:
        log.info("Triton will remove noise of %g levels. --denoise sets it, and --data measures it.", DEFAULT_SIGMA)
        return DEFAULT_SIGMA
    level = round(median(noise.estimate(pair) for _, pair in islice(footage.recorded(), MEASURED_PAIRS)), 1)
    log.info("Triton will remove noise of %g levels, as measured on %s. --denoise sets another.", level, footage.path)
    return level
