"""Choosing each tensor's INT8 range. Only histograms are kept, so memory does not grow with the pictures."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper
from onnxruntime.quantization.calibrate import HistogramCollector

from diffssr.graphs.lowering import lowered
from diffssr.graphs.runner import open_session

Method = Literal["minmax", "percentile", "entropy"]
PERCENTILE, BINS = 99.999, 1024


def measure(
    model: onnx.ModelProto, names: list[str], feeds: Iterable[dict[str, NDArray[Any]]], method: Method
) -> dict[str, float]:
    """The magnitude that each named tensor keeps. A feed holds all of the graph's inputs."""
    probe = lowered(model, round_fp16=False)
    del probe.graph.output[:]
    probe.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    session = open_session(probe)
    collector = HistogramCollector(method, True, BINS, 255, PERCENTILE, "same")
    peaks = dict.fromkeys(names, 0.0)
    with contextlib.redirect_stdout(io.StringIO()):  # the collector prints, and standard output is for --json
        for feed in feeds:
            arrays = dict(zip(names, session.run(None, feed), strict=True))
            peaks = {name: max(peak, float(np.abs(arrays[name]).max())) for name, peak in peaks.items()}
            if method != "minmax":
                # The first batch sets the bin width. A blank one would make it vanish, and the bins countless.
                # A Relu's zeros are exact at any range, and their spike would mislead the entropy.
                live = {name: array[array != 0] for name, array in arrays.items() if peaks[name] > 1e-2}
                collector.collect({name: [array] for name, array in live.items() if array.size})
        found = collector.compute_collection_result() if collector.histogram_dict else {}
    return {
        name: min(peak, float(np.abs(found[name][:2]).max())) if name in found else peak for name, peak in peaks.items()
    }
