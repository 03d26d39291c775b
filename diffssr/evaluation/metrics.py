"""PSNR and SSIM on uint8 RGB."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from diffssr.core.pair import Pixels, StereoPair

MAX_PSNR = 100.0  # stands for equal images, because JSON has no infinity
SSIM_WINDOW = 7


def squared_error(a: Pixels, b: Pixels) -> float:
    return float(np.mean(np.square(a.astype(np.int32) - b)))


def decibels(mean_squared_error: float) -> float:
    return min(10 * math.log10(255**2 / mean_squared_error), MAX_PSNR) if mean_squared_error else MAX_PSNR


def psnr(a: Pixels, b: Pixels) -> float:
    return decibels(squared_error(a, b))


def pair_psnr(a: StereoPair, b: StereoPair) -> float:
    return (psnr(a.left, b.left) + psnr(a.right, b.right)) / 2


def ssim(a: Pixels, b: Pixels) -> float:
    """The mean over channels and over every whole 7x7 window, with sample covariances, as scikit-image's default."""
    edge, count = SSIM_WINDOW // 2, SSIM_WINDOW**2

    def mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(cv2.blur(values, (SSIM_WINDOW, SSIM_WINDOW)), np.float64)[edge:-edge, edge:-edge]

    x, y = a.astype(np.float64), b.astype(np.float64)
    mean_x, mean_y = mean(x), mean(y)
    variances = (mean(x * x + y * y) - mean_x**2 - mean_y**2) * count / (count - 1)
    covariance = (mean(x * y) - mean_x * mean_y) * count / (count - 1)
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    luminance = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return float(np.mean(luminance * (2 * covariance + c2) / (variances + c2)))
