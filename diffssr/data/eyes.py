"""A look at the first pairs of some files: rows apart, eyes swapped, or a picture split the wrong way."""

from __future__ import annotations

import logging
from contextlib import suppress

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels
from diffssr.data.layout import Layout
from diffssr.rig.alignment import judge
from diffssr.rig.rectifier import Rectifier

log = logging.getLogger(__name__)

TRIES = 4  # a recording's first pictures are often black
MISSTATED = "The views are not laid out as their file states. Remove a video's stereo tag, or save an image as a .png."


class EyeCheck:
    """Call it with each raw pair's views, as stored. It warns at most once, and is soon `done`."""

    def __init__(self, rectifier: Rectifier, flags: Layout) -> None:
        self._rectifier, self._flags, self._tries = rectifier, flags, TRIES

    @property
    def done(self) -> bool:
        return not self._tries

    def __call__(self, views: list[Pixels], layout: Layout, *, halves: bool) -> None:
        """`layout` includes what the file states, and `halves` says that the views came from one picture."""
        if self.done:
            return
        verdict = judge(layout.order(*views), self._rectifier, swap=layout.swap)
        warning = MISSTATED if verdict.state == "swapped" and layout.swap != self._flags.swap else verdict.warning
        if halves and verdict.state in ("rows apart", "too little texture") and self._splits_otherwise(views, layout):
            if not layout.top_bottom:
                warning = "The views are one above the other. Add --top-bottom."
            elif self._flags.top_bottom:
                warning = "The views are side by side. Take --top-bottom away."
            else:
                warning = MISSTATED
        if warning:
            log.warning("%s", warning)
        self._tries = 0 if warning or verdict.state == "ok" else self._tries - 1

    def _splits_otherwise(self, views: list[Pixels], layout: Layout) -> bool:
        with suppress(DiffssrError):  # an odd side, or a size that the rig does not fit
            pair = Layout(not layout.top_bottom, layout.swap).split(np.concatenate(views, layout.axis))
            return judge(pair, self._rectifier).state in ("ok", "swapped")
        return False
