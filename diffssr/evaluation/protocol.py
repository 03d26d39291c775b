"""The stereo super-resolution benchmarks' protocol."""

from __future__ import annotations

import logging
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from types import SimpleNamespace
from typing import Any, NamedTuple

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.core.pair import Size, StereoPair
from diffssr.core.progress import progress
from diffssr.core.runner import Runner
from diffssr.data.capture import Capture
from diffssr.data.degradation import Degradation
from diffssr.data.folders import find_pairs
from diffssr.data.footage import Footage
from diffssr.data.resize import shrink
from diffssr.data.samples import all_flat, is_flat, trimmed
from diffssr.evaluation import stereo
from diffssr.evaluation.metrics import SSIM_WINDOW, pair_psnr, psnr, ssim
from diffssr.rig.grids import shrunk
from diffssr.rig.rig import Rig

log = logging.getLogger(__name__)

LEFT_BORDER = 64  # columns of the left view that the right one cannot see


@dataclass(frozen=True)
class Scores:
    """`mean` and each of `scenes` hold psnr, ssim, left_psnr and left_ssim, and any extra figures asked for."""

    backend: str
    mean: dict[str, float]
    scenes: dict[str, dict[str, float]]


def scenes(footage: Footage, scale: int) -> Iterator[tuple[str, StereoPair, StereoPair]]:
    """(name, lr, hr). The low-resolution pair is the set's own where it has one, and is else made by the protocol."""
    folder, multiple = footage.path / f"lr_x{scale}", math.lcm(4, scale)
    has_own = footage.is_benchmark and folder.is_dir() and not footage.rig.has_cameras
    given = {pair.name: pair for pair in find_pairs(folder).complete()} if has_own else {}
    for name, whole in footage:
        hr = trimmed(whole, name, multiple)
        size = Size(hr.size.width // scale, hr.size.height // scale)
        lr = given[name].read() if name in given else shrink(hr, scale)
        if not all(0 <= have - want < multiple // scale for have, want in zip(lr.size, size, strict=True)):
            raise DiffssrError(
                f"{given[name].files[0]} is {lr.size}, but its ground truth needs {size}. Remove {folder}."
            )
        yield name, lr.crop(0, 0, *size), hr


def evaluate(
    runner: Runner,
    dataset: PathLike,
    *,
    stereo_gain: bool = False,
    disparity: bool = False,
    damage: bool = False,
    topics: tuple[str, str] | None = None,
    capture: Capture | None = None,
) -> Scores:
    """Score a runner per image, and then averaged. Blank frames are left out.

    Args:
        runner: If it was opened with a rig, the pairs are that rig's raw ones. It gets them shrunk, and the ground
            truth is the full-size pair rectified by Lanczos.
        dataset: A benchmark set, any folder of pairs, a video of both views or a bag.
        stereo_gain: Add what the right view is worth to the left.
        disparity: Add a stereo matcher's error, on clean and on degraded input.
        damage: Score on a camera's degradations, seeded by each scene's name.
        topics: A bag's left and right image topics, if it has several.
        capture: How `dataset` is read: the layout of its views, and how its eyes pair.
    """
    rigged: Any = runner if hasattr(runner, "rig") else SimpleNamespace(rig=Rig())
    footage = Footage(dataset, own := rigged.rig, capture=capture, topics=topics)
    scale, results = runner.scale, {}
    found = _raw_scenes if rigged is runner and footage.rig.has_cameras else _plain_scenes
    with ExitStack() as restoring:
        restoring.callback(setattr, rigged, "rig", own)
        every = progress(found(footage, scale), "scoring", "pair", footage.count)
        for name, lr, hr, views in _detailed(every, footage):
            inputs = {"": (lr, views.truth(hr))}
            if (size := inputs[""][1].size).width < LEFT_BORDER + SSIM_WINDOW or size.height < SSIM_WINDOW:
                raise DiffssrError(f"{name} is {size}, and the protocol cuts {LEFT_BORDER} columns off. Remove it.")
            if damage or disparity:
                rng = np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
                degraded, moved = Degradation.draw(rng).apply(hr, scale, rng)
                inputs["damaged_"] = degraded, views.truth(moved)
            rigged.rig = views.lr
            outputs = {kind: runner(pair) for kind, (pair, _) in inputs.items() if disparity or bool(kind) == damage}
            scored = "damaged_" if damage else ""
            results[name] = scores = _quality(outputs[scored], inputs[scored][1])
            if stereo_gain:
                rigged.rig = views.left_twice
                scores |= stereo.gain(runner, *inputs[scored], outputs[scored])
            for kind in outputs if disparity else ():
                small = views.lr.rectify(inputs[kind][0], interpolation=cv2.INTER_LANCZOS4)
                errors = stereo.disparity_errors(small, outputs[kind], inputs[""][1])
                scores |= {kind + key: value for key, value in errors.items()}
    keys = next(iter(results.values()))
    return Scores(runner.backend, {key: fmean(scene[key] for scene in results.values()) for key in keys}, results)


class _Rigs(NamedTuple):
    """Of a scene's pairs. Those that are rectified already pass through."""

    hr: Rig
    lr: Rig
    left_twice: Rig  # as `lr`, with the left camera for both views

    def truth(self, hr: StereoPair) -> StereoPair:
        return self.hr.rectify(hr, interpolation=cv2.INTER_LANCZOS4)


_Scene = tuple[str, StereoPair, StereoPair, _Rigs]  # its name, lr, hr and rigs


def _detailed(found: Iterable[_Scene], footage: Footage) -> Iterator[_Scene]:
    """Bicubic gets a flat frame exactly right, so one of them would outweigh all other scores."""
    is_all_flat = True
    for scene in found:
        name, _, hr, _ = scene
        if is_flat(hr):
            log.warning("%s has a blank view, and is not scored.", name)
        else:
            is_all_flat = False
            yield scene
    if is_all_flat:
        raise all_flat(footage)


def _plain_scenes(footage: Footage, scale: int) -> Iterator[_Scene]:
    none = _Rigs(*[Rig()] * 3)
    return ((*scene, none) for scene in scenes(footage, scale))


def _raw_scenes(footage: Footage, scale: int) -> Iterator[_Scene]:
    rig = footage.rig

    @cache
    def rigs(raw: Size) -> tuple[Rig, _Rigs]:
        if (warp := rig.plan(raw).warp) is None:
            return rig, _Rigs(*[Rig()] * 3)
        small = shrunk(warp.geometry, scale)
        twice = replace(small, right=replace(small.right, lens=small.left.lens, rotation=small.left.rotation))
        whole = warp.geometry.cropped(0, 0, small.size.width * scale, small.size.height * scale)
        return Rig(resize=warp.seen), _Rigs(*map(Rig.of, (whole, small, twice)))

    for name, raw in footage.recorded():
        prepare, views = rigs(raw.size)
        hr = trimmed(prepare.rectify(raw), name, scale)
        yield name, shrink(hr, scale), hr, views


def _quality(output: StereoPair, hr: StereoPair) -> dict[str, float]:
    left = output.left[:, LEFT_BORDER:], hr.left[:, LEFT_BORDER:]
    return {
        "psnr": pair_psnr(output, hr),
        "ssim": (ssim(output.left, hr.left) + ssim(output.right, hr.right)) / 2,
        "left_psnr": psnr(*left),
        "left_ssim": ssim(*left),
    }
