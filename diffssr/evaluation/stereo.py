"""What is particular to two views: whether the second helps, and whether depth survives."""

from __future__ import annotations

import cv2
import numpy as np

from diffssr.core.pair import StereoPair
from diffssr.core.runner import Runner
from diffssr.data.disparity import disparity
from diffssr.data.resize import resize_pair
from diffssr.evaluation.metrics import psnr


def gain(runner: Runner, lr: StereoPair, hr: StereoPair, output: StereoPair) -> dict[str, float]:
    """The left view's PSNR with other right views. The unrelated one is the true one turned by half a turn."""
    others = lr.left, lr.right[::-1, ::-1], np.zeros_like(lr.right)
    twice, unrelated, blank = (psnr(runner(StereoPair(lr.left, other)).left, hr.left) for other in others)
    return {
        "stereo_gain": psnr(output.left, hr.left) - max(twice, unrelated),
        "unrelated_cost": twice - unrelated,
        "blank_cost": twice - blank,
    }


def disparity_errors(lr: StereoPair, output: StereoPair, hr: StereoPair) -> dict[str, float]:
    """SGBM on three pairs against SGBM on the true one, in true pixels, where the true pair has a match.

    `error` is the mean where all three have one too. `bad` is the percentage that is missing or over a pixel off.
    """
    max_disparity, scale = hr.size.width / 4, hr.size.width / lr.size.width
    expected = disparity(hr, max_disparity)
    found = {
        "small": scale * cv2.resize(disparity(lr, max_disparity / scale), hr.size, interpolation=cv2.INTER_NEAREST),
        "bicubic": disparity(resize_pair(lr, hr.size), max_disparity),
        "ours": disparity(output, max_disparity),
    }
    errors = {name: np.abs(values - expected)[np.isfinite(expected)] for name, values in found.items()}
    common = np.isfinite(sum(errors.values()))
    figures = {}
    for name, error in errors.items():
        figures[f"disparity_error_{name}"] = float(error[common].sum() / max(common.sum(), 1))
        figures[f"disparity_bad_{name}"] = 100 * np.count_nonzero(~(error <= 1)) / max(error.size, 1)
    return figures
