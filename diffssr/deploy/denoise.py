"""The noise level that a camera model is told to remove."""

from __future__ import annotations

from diffssr.core.errors import DiffssrError

MAX_SIGMA = 50


def check_denoise(level: float | None, *, takes_noise: bool, baked: float | None = None) -> None:
    if level is None or level == baked:
        return
    if baked is not None:
        raise DiffssrError(f"This graph was made to remove noise of {baked:g} levels. Leave out --denoise.")
    if not takes_noise:
        raise DiffssrError("This model is not told a noise level, as cam-x2 is. Leave out --denoise.")
    if not 0 <= level <= MAX_SIGMA:
        raise DiffssrError(f"--denoise {level:g} is not a noise level. Give a sigma from 0 to {MAX_SIGMA} levels.")
