"""TensorRT has no DFT. At one size a transform along an axis is a matrix, so a 2-D one is two matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from diffssr.export.passes.editing import Replacement, only_user, operands, scalar, scaling, shape


def apply(graph: ir.Graph) -> int:
    matrices: dict[Any, ir.Value] = {}  # a network's layers share them
    return sum(_replace(node, matrices) for node in list(graph) if node.op_type == "DFT")


def _replace(node: ir.Node, matrices: dict[Any, ir.Value]) -> bool:
    x, *given = operands(node)  # [..., 1] if it is real, and [..., 2] if complex
    if not (sides := shape(x)) or (given and scalar(given[0]) is None):
        return False
    axis = node.attributes.get_int("axis", 1) % len(sides)
    inverse, onesided = (bool(node.attributes.get_int(name, 0)) for name in ("inverse", "onesided"))
    length = int(scalar(given[0]) or 0) if given else 2 * sides[axis] - 2 if inverse and onesided else sides[axis]
    # The normalisation goes into the matrix, so that no unnormalised sum is held in FP16.
    x, before = scaling(x.producer()) or (x, 1.0)
    last, after = node, 1.0
    if (user := only_user(node.outputs[0], "Mul", "Div")) and (scaled := scaling(user)):
        last, after = user, scaled[1]

    new, key = Replacement(last), (sides[axis], sides[-1], length, inverse, onesided, before * after)
    if key not in matrices:
        matrices[key] = new.constant(before * after * _matrix(*key[:-1]))
    rows, columns = shape(matrices[key])
    order = [*(i for i in range(len(sides) - 1) if i != axis), axis, len(sides) - 1]
    others, parts = [sides[i] for i in order[:-2]], 1 if inverse and onesided else 2
    flat = new.reshape(new.transpose(x, order), (math.prod(others), rows))
    y = new.op("MatMul", [flat, matrices[key]], (math.prod(others), columns))
    new.finish(new.transpose(new.reshape(y, (*others, columns // parts, parts)), np.argsort(order).tolist()))
    return True


def _matrix(samples: int, parts: int, length: int, inverse: bool, onesided: bool) -> NDArray[np.float64]:
    """The transform of each unit signal, with real and imaginary parts side by side on both axes."""
    units = np.kron(np.eye(samples), np.array([[1], [1j]])[:parts])
    if inverse and onesided:
        return np.fft.irfft(units, length)
    spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)[:, : length // 2 + 1 if onesided else length]
    return np.stack([spectra.real, spectra.imag], -1).reshape(len(units), -1)
