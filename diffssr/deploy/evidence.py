"""What a deployment found out. The verdict and the report are both made from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np

from diffssr.calibration.selection import Selection
from diffssr.core.pair import Pixels, to_pixels
from diffssr.data.samples import rectified
from diffssr.deploy.cost import Cost
from diffssr.evaluation.metrics import psnr
from diffssr.evaluation.native import Comparison
from diffssr.evaluation.parity import Case, Parity
from diffssr.formats.bundle import Bundle
from diffssr.rig.alignment import Alignment

SAME_PICTURE = 52  # dB. Rounding alone leaves two bicubic pictures about 57 apart


@dataclass(frozen=True)
class Evidence:
    bundle: Bundle
    name: str  # of the folder that the bundle will have
    cases: list[list[Case]]  # for each scene of `data`, or else of the sample pair
    checks: list[Parity]
    costs: dict[str, Cost]
    latencies: dict[str, float] = field(default_factory=dict)  # of the engines that passed on this machine
    int8: Selection | None = None
    data: Path | None = None
    alignment: Alignment | None = None  # of `data` through the rig, if that could be judged
    native: Comparison | None = None
    native_crops: dict[str, list[Pixels]] = field(default_factory=dict)

    def check(self, name: str) -> Parity | None:
        return next((check for check in self.checks if check.name == name), None)

    @property
    def engines(self) -> dict[str, str]:
        """The status of each variant's engine, if this machine built any."""
        found = {variant: self.check(f"{variant} engine") for variant in self.bundle.graphs}
        return {variant: check.status for variant, check in found.items() if check}

    @property
    def has_rig(self) -> bool:
        return bool(self.bundle.camera and self.bundle.camera.rig)

    @cached_property
    def bicubic(self) -> dict[str, float]:
        """Each scene's PSNR with no network."""
        scores = {}
        for cases in self.cases:
            scored = [(case.bicubic().stacked(), case.hr.stacked()) for case in cases if case.hr]
            enlarged, truth = map(np.stack, zip(*scored, strict=True))
            scores[cases[0].scene] = psnr(enlarged, truth)
        return scores

    @property
    def gain(self) -> float:
        """Of the FP16 graph over bicubic, in dB."""
        fp16 = self.check("fp16.onnx")
        assert fp16 and fp16.score is not None
        return fp16.score - fmean(self.bicubic.values())

    @cached_property
    def only_interpolates(self) -> bool:
        """Whether the network gives PyTorch's own bicubic, which is a little sharper than the benchmarks'."""
        scale = self.bundle.spec.scale

        def enlarged(view: Pixels) -> Any:
            return cv2.resize(view, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)

        def is_same(case: Case) -> bool:
            plain = rectified(case.lr.map(enlarged), case.inputs, cv2.INTER_CUBIC)
            return psnr(plain.stacked(), to_pixels(case.expected)) > SAME_PICTURE

        return all(is_same(case) for cases in self.cases for case in cases)
