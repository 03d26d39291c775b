"""The stereo super-resolution benchmarks' protocol."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.core.pair import Size, StereoPair
from diffssr.core.progress import progress
from diffssr.core.runner import Runner
from diffssr.data.degradation import Degradation
from diffssr.data.folders import find_pairs
from diffssr.data.footage import Footage
from diffssr.data.resize import shrink
from diffssr.data.samples import trimmed
from diffssr.evaluation import stereo
from diffssr.evaluation.metrics import pair_psnr, psnr, ssim

LEFT_BORDER = 64  # columns of the left view that the right one cannot see
SSIM_WINDOW = 7


@dataclass(frozen=True)
class Scores:
    """`mean` and each of `scenes` hold psnr, ssim, left_psnr and left_ssim, and any extra figures asked for."""

    backend: str
    mean: dict[str, float]
    scenes: dict[str, dict[str, float]]


def scenes(footage: Footage, scale: int) -> Iterator[tuple[str, StereoPair, StereoPair]]:
    """(name, lr, hr). The low-resolution pair is the set's own where it has one, and is else made by the protocol."""
    folder = footage.path / f"lr_x{scale}"
    given = (
        {pair.name: pair for pair in find_pairs(folder).complete()} if footage.is_benchmark and folder.is_dir() else {}
    )
    for name, whole in footage:
        hr = trimmed(whole, name)
        size = Size(hr.size.width // scale, hr.size.height // scale)
        lr = given[name].read() if name in given else shrink(hr, scale)
        if not all(0 <= have - want < 4 // scale for have, want in zip(lr.size, size, strict=True)):
            raise DiffssrError(f"{given[name].left} is {lr.size}, but its truth calls for {size}. Remove {folder}.")
        yield name, lr.crop(0, 0, *size), hr


def evaluate(
    runner: Runner, dataset: PathLike, *, stereo_gain: bool = False, disparity: bool = False, damage: bool = False
) -> Scores:
    """Score a runner on a benchmark set, or on any folder of pairs, per image and then averaged.

    `stereo_gain` adds what the right view is worth to the left. `disparity` adds a stereo matcher's error, on
    clean and on damaged input. `damage` scores on a camera's faults, seeded by each scene's name.
    """
    footage, scale, results = Footage(dataset), runner.scale, {}
    for name, lr, hr in progress(scenes(footage, scale), "scoring", "pair", len(footage.files) or None):
        if hr.size.width < LEFT_BORDER + SSIM_WINDOW or hr.size.height < SSIM_WINDOW:
            raise DiffssrError(f"{name} is {hr.size}, and the protocol cuts {LEFT_BORDER} columns off. Remove it.")
        inputs = {"": (lr, hr)}
        if damage or disparity:
            rng = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
            inputs["damaged_"] = Degradation.draw(rng).apply(hr, scale, rng)
        outputs = {kind: runner(pair) for kind, (pair, _) in inputs.items() if disparity or bool(kind) == damage}
        scored = "damaged_" if damage else ""
        results[name] = scores = _quality(outputs[scored], inputs[scored][1])
        if stereo_gain:
            scores |= stereo.gain(runner, *inputs[scored], outputs[scored])
        for kind in outputs if disparity else ():
            errors = stereo.disparity_errors(inputs[kind][0], outputs[kind], hr)
            scores |= {kind + key: value for key, value in errors.items()}
    keys = next(iter(results.values()))
    return Scores(runner.backend, {key: fmean(scene[key] for scene in results.values()) for key in keys}, results)


def _quality(output: StereoPair, hr: StereoPair) -> dict[str, float]:
    left = output.left[:, LEFT_BORDER:], hr.left[:, LEFT_BORDER:]
    return {
        "psnr": pair_psnr(output, hr),
        "ssim": (ssim(output.left, hr.left) + ssim(output.right, hr.right)) / 2,
        "left_psnr": psnr(*left),
        "left_ssim": ssim(*left),
    }
