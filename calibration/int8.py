"""From an FP16 graph and the user's pictures to an INT8 graph."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from diffssr.calibration import qdq, ranges
from diffssr.calibration.selection import Selection, select
from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Pixels, StereoPair, to_float
from diffssr.core.progress import progress
from diffssr.data.footage import Footage
from diffssr.data.samples import CHECK_EVERY, samples
from diffssr.formats.graph import INPUT, GraphSpec
from diffssr.formats.inputs import Inputs
from diffssr.graphs.structure import Exported, Structure

log = logging.getLogger(__name__)

MAX_CALIBRATION, MAX_HELD_OUT = 200, 8


def check_calibration(footage: Footage, method: ranges.Method) -> None:
    """What to refuse before anything is exported."""
    if method not in get_args(ranges.Method):
        raise DiffssrError(f"{method} is not a calibration method. Give one of {', '.join(get_args(ranges.Method))}.")
    if next(_share(footage, {2}), None) is None:
        raise DiffssrError(
            f"{footage.path} has too few pairs: INT8 needs one to check on, one to choose layers on and one to "
            "calibrate on. Give at least 3 pairs or 11 frames of video, and better 30 pairs of varied scenes."
        )


def to_int8(graph: Exported, proxy: Exported, footage: Footage, method: ranges.Method) -> tuple[Exported, Selection]:
    """Quantise `graph`. All measuring is done on `proxy`: the same network at a size that a CPU runs quickly."""
    (model, spec), (probe, probe_spec) = graph, proxy
    layers, probe_layers = qdq.layers(Structure(model)), qdq.layers(Structure(probe))
    if not layers:
        raise DiffssrError("This network has no plain FP16 convolution, and only those go to INT8. Use it in FP16.")
    if layers.keys() != probe_layers.keys():
        log.info("The network's layers depend on its size, so calibration runs at the full size, which is slower.")
        (probe, probe_spec), probe_layers = graph, layers
    rig = footage.rig
    scenes = [
        list(samples(pair, probe_spec, rig, math.prod(probe_spec.size), unshrunk=rig.has_cameras))
        for pair in islice(_share(footage, {1}), MAX_HELD_OUT)
    ]
    names = qdq.tensors_of(probe_layers.values())
    found = ranges.measure(probe, names, _feeds(footage, probe_spec), method)
    selection = select(probe, probe_spec, probe_layers.values(), found, scenes)
    chosen = qdq.by_layer([probe_layers[name] for name in selection.chosen], found)
    return (qdq.with_ranges(model, chosen), replace(spec, precision="int8")), selection


def _share(footage: Footage, turns: set[int]) -> Iterator[StereoPair]:
    """Of every five pairs, the first is left for `verify`, the second chooses layers, and the rest calibrate."""
    return (pair for _, pair in footage.recorded(lambda i: i % CHECK_EVERY in turns))


def _feeds(footage: Footage, spec: GraphSpec) -> Iterator[dict[str, NDArray[Any]]]:
    def feed(views: Pixels, inputs: Inputs) -> dict[str, NDArray[Any]]:
        return {INPUT: views if spec.io == "uint8" else to_float(views), **inputs}

    for pair in progress(islice(_share(footage, {2, 3, 4}), MAX_CALIBRATION), "calibrating", "pair"):
        # A camera's own frames are what the engine will be given.
        found = samples(pair, spec, footage.rig, 2 * math.prod(spec.size), unshrunk=not footage.is_benchmark)
        yield from (feed(sample.lr.stacked(), sample.inputs) for sample in found)
    for level in (0, 255):  # or a dim set would clip white
        yield feed(np.full((2, *spec.size[::-1], 3), level, np.uint8), spec.probe_inputs())
