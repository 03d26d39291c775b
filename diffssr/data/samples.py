"""Real crops with their truth, cut to a graph's size, for the checks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size, StereoPair, fill
from diffssr.data.footage import Footage
from diffssr.data.resize import shrink

# Checks take every fifth pair of a set, from the first. INT8 calibration never sees those.
CHECK_EVERY, MAX_CHECKED = 5, 5
MIN_PIXELS, MAX_CROPS = 60_000, 200


def sample_pair() -> StereoPair:
    """The Middlebury pair that scikit-image ships. It is a benchmark scene: never train or calibrate on it."""
    from skimage.data import stereo_motorcycle

    left, right, _ = stereo_motorcycle()
    return trimmed(StereoPair(left, right))


def trimmed(hr: StereoPair, name: str = "A pair") -> StereoPair:
    """Cut to a multiple of 4, as the protocol asks."""
    if min(hr.size) < 4:
        raise DiffssrError(f"{name} is {hr.size}, too small to shrink. Remove it.")
    return hr.crop(0, 0, hr.size.width // 4 * 4, hr.size.height // 4 * 4)


def checked_scenes(footage: Footage | None) -> list[StereoPair]:
    """The scenes that a check uses: some of the footage, or else the sample pair."""
    if footage is None:
        return [sample_pair()]
    return [trimmed(pair, name) for name, pair in islice(footage.select(lambda i: i % CHECK_EVERY == 0), MAX_CHECKED)]


def crops(pair: StereoPair, size: Size, pixels: int = MIN_PIXELS) -> Iterator[StereoPair]:
    """Seeded crops of `size`, the first from the centre, enough to hold about `pixels`."""
    spare_x, spare_y = (max(have - want, 0) for have, want in zip(pair.size, size, strict=True))
    count = min(math.ceil(pixels / math.prod(size)), MAX_CROPS, (spare_x + 1) * (spare_y + 1))
    rng = np.random.default_rng(0)
    for i in range(count):
        x, y = (int(rng.integers(spare + 1)) if i else spare // 2 for spare in (spare_x, spare_y))
        yield fill(pair.crop(x, y, *size), size)


def scored_crops(
    hr: StereoPair, size: Size, scale: int, pixels: int = MIN_PIXELS
) -> Iterator[tuple[StereoPair, StereoPair]]:
    """(lr, hr), where the low-resolution pair has `size` and is shrunk by the protocol."""
    for crop in crops(hr, Size(size.width * scale, size.height * scale), pixels * scale**2):
        yield shrink(crop, scale), crop
