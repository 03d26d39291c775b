"""How close a graph or an engine must be to PyTorch, and the comparison itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from diffssr.core.pair import Floats, Size, StereoPair, to_float, to_pixels
from diffssr.data.samples import scored_crops
from diffssr.evaluation.metrics import decibels, psnr, squared_error
from diffssr.formats.engine import Status
from diffssr.formats.graph import GraphSpec
from diffssr.formats.reference import Reference, output_crops
from diffssr.graphs.contract import GraphRunner

FP32_ERROR, FP32_LEVELS = 1e-4, 1
FP16_PSNR, FP16_SCORE = 55.0, 0.02
INT8_LOSS, INT8_SHIFT, INT8_PSNR = 0.1, 0.25, 42.0
# Against the INT8 graph's own output. A last-bit difference can flip a whole INT8 step, so this is below FP16's bar.
INT8_ENGINE_PSNR = 48.0


@dataclass(frozen=True)
class Parity:
    """One graph or engine against PyTorch. A figure is None where it was not measured."""

    name: str
    precision: str
    backend: str
    status: Status
    psnr: float | None = None  # from PyTorch's output, in the worst scene
    max_error: float | None = None  # in levels, or in [0, 1] for a float graph
    score: float | None = None  # PSNR against the truth
    pytorch_score: float | None = None
    mean_shift: float | None = None  # in levels, in the worst scene
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Case:
    lr: StereoPair
    hr: StereoPair
    expected: Floats  # PyTorch's unclipped output


def make_cases(
    scenes: list[StereoPair], size: Size, scale: int, pytorch: Callable[[Floats], Floats]
) -> list[list[Case]]:
    """For each scene, its crops with PyTorch's answers."""
    return [
        [Case(lr, hr, pytorch(to_float(lr.stacked()))) for lr, hr in scored_crops(scene, size, scale)]
        for scene in scenes
    ]


def compare(name: str, runner: GraphRunner, scenes: list[list[Case]]) -> Parity:
    spec = runner.spec
    closeness, errors, scores, pytorch_scores, shifts = [], [], [], [], []
    for cases in scenes:
        raw = np.concatenate([runner.infer(runner.encode(case.lr)) for case in cases])
        if not np.isfinite(raw).all():
            return Parity(name, spec.precision, runner.backend, "failed", reasons=["its output is not finite"])
        exact = np.concatenate([case.expected for case in cases])
        got, expected = raw if spec.io == "uint8" else to_pixels(raw), to_pixels(exact)
        hr = np.concatenate([case.hr.stacked() for case in cases])
        errors.append(float(np.abs(got.astype(np.int16) - expected if spec.io == "uint8" else raw - exact).max()))
        closeness.append(min(psnr(got[eye::2], expected[eye::2]) for eye in (0, 1)))
        scores.append(psnr(got, hr))
        pytorch_scores.append(psnr(expected, hr))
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
    return Parity(name, spec.precision, runner.backend, status, worst, error, score, pytorch_score, shift, reasons)


def required_psnr(spec: GraphSpec) -> float:
    """What `reference_psnr` must reach."""
    return INT8_ENGINE_PSNR if spec.precision == "int8" else FP16_PSNR


def reference_psnr(runner: GraphRunner, reference: Reference) -> float:
    """From a bundle's stored output, in the worse view."""
    expected = reference.outputs["int8" if runner.spec.precision == "int8" else "pytorch"]
    got = output_crops(runner(reference.input(runner.spec.size)))
    return decibels(max(squared_error(got[:, eye], expected[:, eye]) for eye in (0, 1)))
