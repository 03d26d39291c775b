"""PSNR and SSIM on uint8 RGB."""

from __future__ import annotations

import math

import numpy as np

from diffssr.core.pair import Pixels, StereoPair

MAX_PSNR = 100.0  # stands for equal images, because JSON has no infinity


def squared_error(a: Pixels, b: Pixels) -> float:
    return float(np.mean(np.square(a.astype(np.int32) - b)))


def decibels(mean_squared_error: float) -> float:
    return min(10 * math.log10(255**2 / mean_squared_error), MAX_PSNR) if mean_squared_error else MAX_PSNR


def psnr(a: Pixels, b: Pixels) -> float:
    return decibels(squared_error(a, b))


def pair_psnr(a: StereoPair, b: StereoPair) -> float:
    return (psnr(a.left, b.left) + psnr(a.right, b.right)) / 2


def ssim(a: Pixels, b: Pixels) -> float:
    from skimage.metrics import structural_similarity  # SciPy takes a second to import

    return float(structural_similarity(a, b, channel_axis=-1, data_range=255))
