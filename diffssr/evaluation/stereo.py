"""What is particular to two views: whether the second helps, and whether depth survives."""

from __future__ import annotations

import cv2
import numpy as np

from diffssr.core.pair import StereoPair
from diffssr.core.runner import Runner
from diffssr.data.disparity import disparity
from diffssr.data.resize import resize_pair
from diffssr.evaluation.metrics import psnr


def gain(runner: Runner, small: StereoPair, truth: StereoPair, output: StereoPair) -> dict[str, float]:
    """The left view's PSNR with other right views. The unrelated one is the true one turned by half a turn."""
    others = small.left, small.right[::-1, ::-1], np.zeros_like(small.right)
    twice, unrelated, blank = (psnr(runner(StereoPair(small.left, other)).left, truth.left) for other in others)
    return {
        "stereo_gain": psnr(output.left, truth.left) - max(twice, unrelated),
        "unrelated_cost": twice - unrelated,
        "blank_cost": twice - blank,
    }


def disparity_errors(small: StereoPair, output: StereoPair, truth: StereoPair) -> dict[str, float]:
    """SGBM on three pairs against SGBM on the true one, in true pixels, where the true pair has a match.

    `error` is the mean where all three have one too. `bad` is the percentage that is missing or over a pixel off.
    """
    reach, scale = truth.size.width / 4, truth.size.width / small.size.width
    expected = disparity(truth, reach)
    found = {
        "small": scale * cv2.resize(disparity(small, reach / scale), truth.size, interpolation=cv2.INTER_NEAREST),
        "bicubic": disparity(resize_pair(small, truth.size), reach),
        "ours": disparity(output, reach),
    }
    errors = {name: np.abs(values - expected)[np.isfinite(expected)] for name, values in found.items()}
    common = np.isfinite(sum(errors.values()))
    figures = {}
    for name, error in errors.items():
        figures[f"disparity_error_{name}"] = float(error[common].sum() / max(common.sum(), 1))
        figures[f"disparity_bad_{name}"] = 100 * np.count_nonzero(~(error <= 1)) / max(error.size, 1)
    return figures
