"""Deciding which layers go to INT8, from what each one costs on held-out frames."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import onnx

from diffssr.calibration.qdq import Layer, quantised
from diffssr.errors import CheckError
from diffssr.evaluation.metrics import psnr
from diffssr.evaluation.parity import INT8_LOSS, INT8_SHIFT
from diffssr.graphs.runner import OnnxRunner
from diffssr.images import StereoPair
from diffssr.progress import progress
from diffssr.spec.graph import GraphSpec

SAFETY = 0.6  # of the limits that `verify` will hold other pictures to


@dataclass(frozen=True)
class Selection:
    chosen: list[str]
    sensitivity: dict[str, float]  # dB lost with that layer alone in INT8
    loss: float  # dB lost with all the chosen ones
    weight_share: float  # of the convolutions' weights, in INT8


def select(
    model: onnx.ModelProto,
    spec: GraphSpec,
    layers: Collection[Layer],
    ranges: dict[str, float],
    scenes: list[list[tuple[StereoPair, StereoPair]]],
) -> Selection:
    """Start with every layer, and give back to FP16 the one that costs most for its size until the loss is small."""

    def measure(chosen: Collection[Layer]) -> tuple[float, float]:
        """The score and the mean level."""
        with OnnxRunner(quantised(model, chosen, ranges), spec) as runner:
            outputs = [np.stack([runner(small).stacked() for small, _ in crops]) for crops in scenes]
        truths = (np.stack([truth.stacked() for _, truth in crops]) for crops in scenes)
        return fmean(map(psnr, outputs, truths)), fmean(float(output.mean()) for output in outputs)

    best, level = measure([])
    sensitivity = {layer.name: best - measure([layer])[0] for layer in progress(layers, "sensitivity", "layer")}
    chosen = sorted(layers, key=lambda layer: max(sensitivity[layer.name], 0) / layer.weights)
    while chosen:
        score, mean = measure(chosen)
        if best - score <= SAFETY * INT8_LOSS and abs(mean - level) <= SAFETY * INT8_SHIFT:
            share = sum(layer.weights for layer in chosen) / sum(layer.weights for layer in layers)
            return Selection([layer.name for layer in chosen], sensitivity, best - score, share)
        chosen.pop()
    raise CheckError("No layer can go to INT8 without a visible loss on these frames. Use FP16, or another --method.")
