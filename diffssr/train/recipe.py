"""How each preset is trained."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int = 3  # pairs a step, in each process
    patch: Size = Size(64, 24)  # of the low-resolution pair
    optimizer: Literal["soap", "adam"] = "soap"
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    decay: Literal["linear", "cosine"] = "linear"
    source_scales: tuple[float, ...] = (1, 0.7)
    charbonnier: float = 1e-3  # errors below this count by their square, as PSNR counts them
    match_weight: float = 4e-4  # of the loss that holds SSCAM to SGBM's disparity
    decoys: float = 0.08  # share of pairs whose other view is unrelated, blank or the same picture
    covered_weight: float = 0  # of the loss that holds a view beside a covered lens to what it gives beside itself
    damaged: float = 0  # share of pairs with a camera's faults
    calibrated: bool = False  # those faults are a calibrated rig's, with any sensor, and not those of `eval --damage`
    ordinary: float = 0  # share of those rigs with the blur, noise and JPEG of `eval --damage`, and no rarer ones
    faint: float = 0  # share of pairs given less contrast or a fine grain, which is texture to keep
    faint_weight: float = 0  # how much more an error counts where the input has only faint detail
    charts: float = 0  # share of pairs that show a checkerboard or a tag, whose edges must stay where they are
    dots: float = 0  # share of pairs lit by a depth camera's projector
    sunlit: float = 0  # share of pairs given hard contrast and burnt-out highlights
    warped: float = 0  # share of pairs stretched and slanted, against overfitting a small set
    mixup: float = 0  # share of batches blended with themselves
    raw: bool = False  # footage with a rig trains on its raw pixels
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.steps, self.batch) < 1 or not (self.learning_rate > 0 and self.charbonnier > 0) or self.seed < 0:
            raise DiffssrError(
                "Steps, batch, learning rate and --charbonnier must be positive, and the seed 0 or more."
            )
        if not 0 <= self.covered_weight < math.inf:
            raise DiffssrError("--covered is the weight of a loss. Give 0 or more.")
        if not (0 <= self.sunlit <= 1 and 0 <= self.warped <= 1):
            raise DiffssrError("--sunlit and --warped are shares of the pairs. Give 0 to 1.")

    def rate(self, step: int) -> float:
        """The learning rate: a warm-up of 100 steps, then the decay."""
        left = 1 - step / self.steps
        decay = min(left / 0.8, 1) if self.decay == "linear" else math.sin(left * math.pi / 2) ** 2
        return self.learning_rate * min((step + 1) / 100, decay)


_PAPER = Recipe(
    steps=500_000,
    batch=4,
    patch=Size(64, 64),
    optimizer="adam",
    learning_rate=2e-4,
    weight_decay=0,
    decay="cosine",
    source_scales=(1,),
    match_weight=0,
    decoys=0,
    mixup=0.5,
)
_COMPACT = Recipe(steps=24_000)
_CAMERA = replace(_COMPACT, damaged=0.95, calibrated=True, faint=0.15, charts=0.02, dots=0.08)

RECIPES = {
    "paper": _PAPER,
    "rt": _COMPACT,
    "hq": replace(_COMPACT, decoys=0.12, covered_weight=2),
    "cam": replace(_CAMERA, match_weight=8e-4, covered_weight=3),
    # So small a network loses 0.1 dB on ordinary cameras if it must learn the rare ones as well as `cam` does.
    "lite": replace(
        _CAMERA,
        patch=Size(40, 32),
        damaged=1,
        ordinary=0.85,
        faint=0.04,
        faint_weight=5,
        charts=0.008,
        dots=0.06,
        match_weight=0,
        decoys=0,
    ),
}
