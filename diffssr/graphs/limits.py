"""The sizes that TensorRT takes."""

from __future__ import annotations

import math
from collections.abc import Callable

import onnx

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.formats.graph import MAX_SIDE
from diffssr.graphs.structure import Structure

MAX_ELEMENTS = 2**31 - 1


def within_limits(make: Callable[[Size], onnx.ModelProto], size: Size) -> onnx.ModelProto:
    """The graph at `size`, or a refusal that names a size that fits. Tensors grow at least as fast as the pixels."""
    tried = _shrunk(size, max(size) / MAX_SIDE)
    structure = Structure(graph := make(tried))
    scores = {name for attention in structure.attentions() for name in attention.scores}  # which are cut into bands
    largest = max(math.prod(shape) for name, shape in structure.shapes.items() if name not in scores)
    if tried != size or largest > MAX_ELEMENTS:
        fits = _shrunk(tried, 1.02 * math.sqrt(largest / MAX_ELEMENTS))
        raise DiffssrError(
            f"At {size} a side would pass {MAX_SIDE} pixels or a tensor 2^31 elements, which TensorRT refuses. "
            f"A size of {fits} fits, and larger pictures are tiled."
        )
    return graph


def _shrunk(size: Size, by: float) -> Size:
    return Size(*(max(int(side / max(by, 1)), 1) for side in size))
