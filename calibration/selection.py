"""Deciding which layers go to INT8, from what each one costs on held-out frames."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import onnx

from diffssr.calibration.qdq import Layer, quantised
from diffssr.core.errors import CheckError
from diffssr.core.pair import Pixels
from diffssr.core.progress import progress
from diffssr.data.samples import Sample, drawn_pair
from diffssr.evaluation.metrics import psnr
from diffssr.evaluation.parity import INT8_ENGINE_PSNR, INT8_LOSS, INT8_PSNR, INT8_SHIFT
from diffssr.formats.graph import GraphSpec
from diffssr.formats.reference import Reference
from diffssr.graphs.runner import OnnxRunner

SAFETY = 0.6  # of the limits that `verify` will hold other pictures to
ENGINE_MARGIN = 1.0  # in dB: a device checks other crops of the test picture, and the worse view
STEPS = 25  # a network of more layers gives several back at a time


@dataclass(frozen=True)
class Selection:
    chosen: list[str]
    sensitivity: dict[str, float]  # dB lost with that layer alone in INT8
    loss: float  # mean dB lost with all the chosen ones
    weight_share: float  # of the convolutions' weights, in INT8


def select(
    model: onnx.ModelProto,
    spec: GraphSpec,
    layers: Collection[Layer],
    ranges: dict[str, float],
    scenes: list[list[Sample]],
) -> Selection:
    """Start with every layer, and give back to FP16 the one that costs most for its size until no scene suffers.

    INT8 adds about the same noise to each scene, so a smooth one loses several times the mean. A few scenes' mean would
    say too little about the next few.
    """
    hrs = [np.stack([sample.hr.stacked() for sample in scene if sample.hr]) for scene in scenes]

    def outputs(chosen: Collection[Layer]) -> list[Pixels]:
        with OnnxRunner(quantised(model, chosen, ranges), spec) as runner:
            return [np.stack([_output(runner, sample) for sample in scene]) for scene in scenes]

    exact = outputs([])

    def loss(got: list[Pixels]) -> float:
        return fmean(map(_loss, got, exact, hrs))

    def harms_a_scene(got: list[Pixels]) -> bool:
        return not all(map(harmless, got, exact, hrs))

    sensitivity, harms_alone = {}, {}
    for layer in progress(layers, "sensitivity", "layer"):
        got = outputs([layer])
        sensitivity[layer.name], harms_alone[layer.name] = loss(got), harms_a_scene(got)

    # A layer that harms a scene by itself goes back first. Its gains on other scenes can make its mean look free.
    chosen = sorted(layers, key=lambda one: (harms_alone[one.name], max(sensitivity[one.name], 0) / one.weights))
    while chosen:
        got = outputs(chosen)
        if not harms_a_scene(got) and checkable(quantised(model, chosen, ranges), spec):
            share = sum(layer.weights for layer in chosen) / sum(layer.weights for layer in layers)
            return Selection([layer.name for layer in chosen], sensitivity, loss(got), share)
        del chosen[-math.ceil(len(chosen) / STEPS) :]
    raise CheckError("No layer can go to INT8 without a visible loss on these frames. Use FP16, or another --method.")


def checkable(model: onnx.ModelProto, spec: GraphSpec) -> bool:
    """Whether a right engine would pass on a device, where other last bits make INT8 round another way."""
    picture, outputs = Reference(drawn_pair(), {}).probe(spec), []
    for round_fp16 in (False, True):
        with OnnxRunner(model, spec, round_fp16=round_fp16) as runner:
            runner.bind(spec.probe_inputs())
            outputs.append(runner(picture).stacked())
    return psnr(*outputs) >= INT8_ENGINE_PSNR + ENGINE_MARGIN


def _output(runner: OnnxRunner, sample: Sample) -> Pixels:
    runner.bind(sample.inputs)
    return runner(sample.lr).stacked()


def _loss(got: Pixels, exact: Pixels, hr: Pixels) -> float:
    """On the samples that have a ground truth, which come first."""
    return psnr(exact[: len(hr)], hr) - psnr(got[: len(hr)], hr)


def harmless(got: Pixels, exact: Pixels, hr: Pixels) -> bool:
    """Whether one scene is well within each limit of `verify`."""
    return (
        _loss(got, exact, hr) <= SAFETY * INT8_LOSS
        and abs(float(got.mean() - exact.mean())) <= SAFETY * INT8_SHIFT
        and psnr(got, exact) >= INT8_PSNR - 10 * math.log10(SAFETY)
    )
