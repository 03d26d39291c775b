"""How close a graph or an engine must be to PyTorch, and the comparison itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.errors import CheckError
from diffssr.core.pair import Floats, Size, StereoPair, to_pixels
from diffssr.data.resize import resize_pair
from diffssr.data.samples import Sample, rectified
from diffssr.evaluation.metrics import decibels, psnr, squared_error
from diffssr.formats.engine import Status
from diffssr.formats.reference import Reference, output_crops
from diffssr.graphs.contract import GraphRunner

FP32_ERROR, FP32_LEVELS = 1e-4, 1
FP16_PSNR, FP16_SCORE = 55.0, 0.02
INT8_LOSS, INT8_SHIFT, INT8_PSNR = 0.1, 0.25, 42.0
# Against the INT8 graph's own output. A last-bit difference can flip a whole INT8 step, so this is below FP16's bar.
INT8_ENGINE_PSNR = 48.0
ATTENTION_LOST = 0.1  # the share of an attention's effect on the output by which an engine may be off


@dataclass(frozen=True)
class Parity:
    """One graph or engine against PyTorch. A figure is None where it was not measured."""

    name: str
    precision: str
    backend: str
    status: Status
    psnr: float | None = None  # from PyTorch's output, in the worst scene
    max_error: float | None = None  # in levels, or in [0, 1] for a float graph
    score: float | None = None  # PSNR against the ground truth
    pytorch_score: float | None = None
    mean_shift: float | None = None  # in levels, in the worst scene
    reasons: list[str] = field(default_factory=list)
    scenes: dict[str, float] = field(default_factory=dict)  # each scene's score


@dataclass(frozen=True)
class Case(Sample):
    expected: Floats  # PyTorch's unclipped output
    scene: str

    def bicubic(self) -> StereoPair:
        """What a user would get with no network, in the output's frame."""
        height, width = self.expected.shape[2:]
        return rectified(resize_pair(self.lr, Size(width, height)), self.inputs, cv2.INTER_CUBIC)


def compare(name: str, runner: GraphRunner, scenes: list[list[Case]]) -> Parity:
    """Each scene's cases that have a ground truth come first."""
    spec = runner.spec
    closeness, errors, scores, pytorch_scores, shifts = [], [], [], [], []
    for cases in scenes:
        try:
            raw = np.concatenate([_output(runner, case) for case in cases])
        except CheckError as fault:
            return Parity(name, spec.precision, runner.backend, "failed", reasons=[str(fault).rstrip(".")])
        exact = np.concatenate([case.expected for case in cases])
        got, expected = raw if spec.io == "uint8" else to_pixels(raw), to_pixels(exact)
        hr = np.concatenate([case.hr.stacked() for case in cases if case.hr])
        errors.append(float(np.abs(got.astype(np.int16) - expected if spec.io == "uint8" else raw - exact).max()))
        closeness.append(min(psnr(got[eye::2], expected[eye::2]) for eye in (0, 1)))
        scores.append(psnr(got[: len(hr)], hr))
        pytorch_scores.append(psnr(expected[: len(hr)], hr))
        shifts.append(float(got.mean() - expected.mean()))
    worst, error, score, pytorch_score = min(closeness), max(errors), fmean(scores), fmean(pytorch_scores)
    shift, loss = max(shifts, key=abs), pytorch_score - score

    if spec.precision == "fp32":
        limits = [("its largest error", error, FP32_LEVELS if spec.io == "uint8" else FP32_ERROR)]
    elif spec.precision == "fp16":
        limits = [("its change of score in dB", abs(loss), FP16_SCORE)]
    else:
        limits = [("its loss in dB", loss, INT8_LOSS), ("its mean shift in levels", abs(shift), INT8_SHIFT)]
    reasons = [f"{what} is {value:.3g}, over {most:g}" for what, value, most in limits if value > most]
    if worst < (least := {"fp32": 0, "fp16": FP16_PSNR, "int8": INT8_PSNR}[spec.precision]):
        reasons.append(f"it is {worst:.1f} dB from PyTorch, under {least:g}")
    status: Status = "failed" if reasons else "passed"
    each = {cases[0].scene: found for cases, found in zip(scenes, scores, strict=True)}
    figures = worst, error, score, pytorch_score, shift
    return Parity(name, spec.precision, runner.backend, status, *figures, reasons, each)


def _output(runner: GraphRunner, case: Case) -> NDArray[Any]:
    runner.bind(case.inputs)
    output = runner.infer(runner.encode(case.lr))
    if not np.isfinite(output).all():
        raise CheckError("its output is not finite")
    return output


def against_reference(name: str, runner: GraphRunner, reference: Reference) -> Parity:
    """Compare with a stored output. The PSNR is that of the worse view."""
    spec = runner.spec
    runner.bind(spec.probe_inputs())
    got, expected = output_crops(runner(reference.probe(spec))), reference.expected(spec)
    runner.bind(spec.default_inputs())
    closeness = decibels(max(squared_error(got[:, eye], expected[:, eye]) for eye in (0, 1)))
    least = INT8_ENGINE_PSNR if spec.precision == "int8" else FP16_PSNR
    reasons = [] if closeness >= least else [f"it is {closeness:.1f} dB from the stored output, under {least:g}"]
    # Projecting the error onto an attention's effect tells INT8's rounding from a broken attention kernel.
    for attention, effect in reference.effects.items():
        lost = float(np.sum((got.astype(float) - expected) * effect) / np.sum(np.square(effect, dtype=float)))
        if abs(lost) > ATTENTION_LOST:
            reasons.append(f"its {attention} is off by {abs(lost):.0%} of what that adds")
    return Parity(name, spec.precision, runner.backend, "failed" if reasons else "passed", closeness, reasons=reasons)
