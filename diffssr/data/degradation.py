"""What real cameras do to a pair."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from diffssr.core.pair import Pixels, StereoPair
from diffssr.data.resize import shrink

MAX_ROWS = 2


@dataclass(frozen=True)
class Degradation:
    """Lengths are in pixels of the low-resolution pair, and noise is in levels."""

    blur: float = 0  # a Gaussian's sigma
    noise: float = 0  # sigma at mid grey: half its variance is read noise, half grows with the light
    jpeg: int | None = None  # quality
    grey: bool = False
    exposure: float = 1  # the right eye's gain
    rows: float = 0  # how far the right view sits below the left
    correlation: float = 0  # the sigma of a Gaussian that spreads the noise, as demosaicing does

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Degradation:
        """The draw of `eval --damage`. Recorded scores depend on its ranges and its order."""
        return cls(
            blur=rng.uniform(0.1, 0.8),
            noise=rng.uniform(1, 8),
            jpeg=int(rng.integers(60, 96)) if rng.random() < 0.6 else None,
            grey=bool(rng.random() < 0.2),
            exposure=2 ** rng.uniform(-0.4, 0.4),
            rows=rng.uniform(-MAX_ROWS, MAX_ROWS),
        )

    def apply(self, hr: StereoPair, scale: int, rng: np.random.Generator) -> tuple[StereoPair, StereoPair]:
        """(lr, hr). Grey, exposure and misalignment are in both: they are to be kept."""
        shift, height = round(self.rows * scale), hr.size.height
        rows = np.pad(np.arange(height), abs(shift), "reflect")[abs(shift) - shift :][:height]
        views = [hr.left, levels(hr.right[rows] * self.exposure)]
        if self.grey:
            views = list(StereoPair(*views).greyed().stacked())
        blurred = [cv2.GaussianBlur(view, (0, 0), self.blur * scale) if self.blur else view for view in views]
        lr = shrink(StereoPair(*np.array(blurred, np.uint8)), scale)
        return StereoPair(self.record(lr.left, rng), self.record(lr.right, rng)), StereoPair(*views)

    def record(self, view: NDArray[Any], rng: np.random.Generator) -> Pixels:
        """The sensor's noise and the compression, on light given in levels."""
        draws = rng.standard_normal((*view.shape[:2], 1 if self.grey else 3))
        if self.correlation:
            taps = cv2.getGaussianKernel(5, self.correlation)
            draws = np.atleast_3d(cv2.sepFilter2D(draws, -1, taps, taps)) / np.square(taps).sum()
            draws = (draws + draws.mean(-1, keepdims=True)) / np.sqrt(1 + 3 / draws.shape[-1])  # colours mix too
        view = levels(view + draws * self.noise * np.sqrt(0.5 + view / 255))
        if self.jpeg is None:
            return view
        Image.fromarray(view).save(file := io.BytesIO(), "JPEG", quality=self.jpeg)
        return np.array(Image.open(file))


def levels(values: NDArray[Any]) -> Pixels:
    return np.asarray(np.rint(values).clip(0, 255), np.uint8)
