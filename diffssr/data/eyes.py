"""The one check of the eyes: rows apart, eyes swapped, or a picture split the wrong way."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, StereoPair
from diffssr.data.layout import Layout
from diffssr.rig.alignment import Alignment, judge
from diffssr.rig.rig import Rig

MISSTATED = {
    "cause": "The views are not laid out as their file states.",
    "remedy": "Remove a video's stereo tag, or save an image as a .png.",
}
ALIGNED = ("ok", "swapped")


class Arrangement(NamedTuple):
    """How a pair was made from what its source holds."""

    layout: Layout  # the flags, joined with what the file states
    flags: Layout
    halves: bool  # whether the views came from one picture


def check_eyes(raw: StereoPair, rig: Rig, arrangement: Arrangement) -> Alignment:
    """Judge a raw pair. The remedy names the flag that would mend it, if one would."""
    layout, flags, halves = arrangement
    found = judge(raw, rig, swap=layout.swap)
    if found.state == "swapped" and layout.swap != flags.swap:
        return Alignment("swapped", found.row_error, **MISSTATED)
    if found.state in ALIGNED or not halves:
        return found
    picture = np.concatenate(raw.views[::-1] if layout.swap else raw.views, layout.axis)
    if _state(picture, _other(layout), rig) not in ALIGNED:
        return found
    if not layout.top_bottom:
        words = {"cause": "The views are one above the other.", "remedy": "Add --top-bottom."}
    elif flags.top_bottom:
        words = {"cause": "The views are side by side.", "remedy": "Take --top-bottom away."}
    else:
        words = MISSTATED
    return Alignment("rows apart", found.row_error, **words)


def splits_otherwise(picture: Pixels, layout: Layout, rig: Rig) -> bool | None:
    """Whether the rows of a picture's views agree only when it is split the other way. None if it does not show."""
    state = _state(picture, layout, rig)
    if state in ALIGNED:
        return False
    if _state(picture, _other(layout), rig) in ALIGNED:
        return True
    return False if state == "rows apart" else None


def _other(layout: Layout) -> Layout:
    return replace(layout, top_bottom=not layout.top_bottom)


def _state(picture: Pixels, layout: Layout, rig: Rig) -> str | None:
    try:
        return judge(layout.split(picture), rig).state
    except DiffssrError:  # an odd side, or a size that the rig does not fit
        return None
