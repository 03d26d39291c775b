"""Reducing 16-bit pictures to 8 bits. Sensors put 10, 12 or 14 bits in them, and seldom say how many."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels

log = logging.getLogger(__name__)

Samples = NDArray[Any]  # uint8 or uint16; [H, W] for grey, or [H, W, 3] RGB
DEPTHS = (8, 10, 12, 14, 16)


class BitDepth:
    """The depth of one source, shared by both eyes: the one given, or else the smallest that has held every picture."""

    def __init__(self, name: str, given: int | None = None) -> None:
        self.bits = given  # or None until it has been found
        self._name, self._given = name, given
        self.is_used = False  # whether a 16-bit picture has come
        self._said: set[str] = set()

    def look(self, views: Sequence[Samples], *, stated: bool = False) -> None:
        """Widen the depth to hold these views, unless their file has `stated` its own."""
        for view in (view for view in views if view.itemsize == 2):
            self.is_used = True
            if not (self._given or stated or self.bits == 16):
                self.bits = max(self.bits or 0, _needed(view))

    def reduce(self, views: Sequence[Samples], white: int | None = None) -> list[Pixels]:
        """The views in 8 bits. `white` is their largest possible value, if their file states it."""
        deep = [view for view in views if view.itemsize == 2]
        if not deep:
            return list(views)
        self.is_used = True
        if self._given:
            white = 2**self._given - 1
            if max(view.max() for view in deep) > white:
                self._say(
                    f"has values that need more than {self._given} bits, and they are clipped. Raise --bit-depth."
                )
        elif white:
            self._say(f"has {white.bit_length()} bits a channel, which are reduced to 8.")
        else:
            self.look(deep)
            white = 2 ** (self.bits or 16) - 1
            self._say(f"is read as {self.bits} bits, the fewest that hold its values so far. --bit-depth sets another.")
        return [_scaled(view, white) if view.itemsize == 2 else view for view in views]

    def refuse_if_idle(self) -> None:
        """Call it once the first pictures have been seen."""
        if self._given and not self.is_used:
            raise DiffssrError(f"--bit-depth is for 16-bit pictures, and {self._name} has none. Leave it out.")

    def _say(self, news: str) -> None:
        if news not in self._said:
            self._said.add(news)
            log.warning("%s %s", self._name, news)


def _needed(view: Samples) -> int:
    peak = int(view.max())
    # Converters widen 8 bits by repeating the byte. Such a picture fills the range, however dark it is.
    if peak and peak % 257 == 0 and not (view % 257).any():
        return 16
    return next(bits for bits in DEPTHS if peak < 2**bits)


def _scaled(view: Samples, white: int) -> Pixels:
    return np.asarray(cv2.convertScaleAbs(view.astype(np.uint16, copy=False), alpha=255 / white), np.uint8)
