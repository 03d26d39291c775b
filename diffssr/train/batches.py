"""Random crops. A batch depends only on the seed, the step and the process, so a resumed run sees the same data."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from diffssr.core.pair import Floats, Pixels, Size, StereoPair, to_float
from diffssr.data.degradation import MAX_ROWS, Degradation
from diffssr.data.resize import resize
from diffssr.train.recipe import Recipe
from diffssr.train.store import Scene

JITTER = 6  # of the other crop around the median disparity, in small pixels


class Batch(NamedTuple):
    lr: Floats  # [2B, 3, h, w]
    hr: Floats  # [2B, 3, sh, sw]
    flow: Floats  # [B, h, w, 2]: (x, y) from each pixel of the first view to its match in the second; NaN if unknown
    covered: NDArray[np.bool_]  # [B]: the second view is blank or unrelated


def margin(recipe: Recipe) -> int:
    """Small pixels cut from each side of a crop after shrinking, so that it has no border of its own."""
    return 2 + (MAX_ROWS if recipe.damaged else 0)


def crop_size(recipe: Recipe, scale: int) -> Size:
    return Size(*((side + 2 * margin(recipe)) * scale for side in recipe.patch))


def _sunlit(views: Pixels, rng: np.random.Generator) -> Pixels:
    """Indoor sets have no deep shade or clipped sky. Stretch the levels until some of the crop burns out."""
    sample = views[0, ::4, ::4]
    black, white = np.quantile(sample, (0.02, rng.uniform(0.6, 1))) * (rng.uniform(0, 0.8), 1)
    gain = min(255 / max(white - black, 1), 3)
    levels: Pixels = ((np.arange(256) - black) * gain).round().clip(0, 255).astype(np.uint8)
    return levels[views]


def _warped(views: Pixels, across: Floats, size: Size, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """Slant a crop and resize it to `size`. Rows stay rows, so the pair stays rectified. A fifth become negatives."""
    taken, slant = across.shape[::-1], rng.uniform(-0.5, 0.5)
    shear = np.array([[1, slant, -slant * taken[1] / 2], [0, 1, 0]])
    slanted = [cv2.warpAffine(v, shear, taken, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT) for v in views]
    views = resize(np.array(slanted, np.uint8), size)
    moved = cv2.warpAffine(across, shear, taken, flags=cv2.INTER_NEAREST, borderValue=(np.nan,))
    across = np.asarray(cv2.resize(moved, size, interpolation=cv2.INTER_NEAREST) * size.width / taken[0], np.float32)
    return (255 - views if rng.random() < 0.2 else views), across


class Batches(Dataset[Batch]):
    def __init__(self, sources: list[Scene], recipe: Recipe, scale: int, rank: int = 0) -> None:
        self._sources, self._recipe, self._scale, self._rank = sources, recipe, scale, rank
        self._running = np.cumsum([source.texture for source in sources])

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng((self._recipe.seed, step, self._rank))
        lrs, hrs, flows, covered = zip(*(self._sample(rng) for _ in range(self._recipe.batch)), strict=True)
        lr, hr = (to_float(np.concatenate(np.stack(views, 1))) for views in (lrs, hrs))
        if rng.random() < self._recipe.mixup:
            share, order = np.float32(rng.beta(1.2, 1.2)), rng.permutation(len(flows))
            order = np.concatenate([order, order + len(flows)])
            lr, hr = (share * views + (1 - share) * views[order] for views in (lr, hr))
        return Batch(lr, hr, np.stack(flows), np.array(covered))

    def _sample(self, rng: np.random.Generator) -> tuple[Pixels, Pixels, Floats, bool]:
        scale, cut = self._scale, margin(self._recipe)
        hr, across = self._crop(rng)
        if self._recipe.sunlit and rng.random() < self._recipe.sunlit:
            hr = _sunlit(hr, rng)
        kind = 0.0
        if decoy := rng.random() < self._recipe.decoys:  # a covered lens must do no harm
            kind, across = rng.random(), np.full_like(across, np.nan)
            hr[1] = self._crop(rng)[0][0] if kind < 0.6 else hr[0] if kind < 0.8 else 255 * rng.random() ** 4
        if rng.random() < self._recipe.damaged:
            degradation = Degradation.draw(rng)
            lr, hr = (pair.stacked() for pair in degradation.apply(StereoPair(*hr), scale, rng))
            # An exact copy or an even blank must not tell the network that the first view is clean.
            if 0.6 <= kind < 0.8:
                lr[1], hr[1] = lr[0], hr[0]
            elif kind >= 0.9:
                lr[1] = hr[1, 0, 0]
        else:
            degradation, lr = Degradation(), resize(hr, Size(hr.shape[2] // scale, hr.shape[1] // scale))
        inner = slice(cut * scale, -cut * scale)
        sideways = across[inner, inner][scale // 2 :: scale, scale // 2 :: scale] / scale
        flow = np.stack([sideways, np.full_like(sideways, degradation.rows)], -1, dtype=np.float32)
        return lr[:, cut:-cut, cut:-cut], hr[:, inner, inner], flow, decoy and not 0.6 <= kind < 0.8

    def _crop(self, rng: np.random.Generator) -> tuple[Pixels, Floats]:
        """Two crops that hold each other's matches, and how far sideways each match of the first lies."""
        source = self._sources[np.searchsorted(self._running, rng.random() * self._running[-1])]
        w, h = size = crop_size(self._recipe, self._scale)
        if warp := self._recipe.warped and rng.random() < self._recipe.warped:
            w, h = map(int, np.minimum(np.exp(rng.uniform(-0.1, 0.4, 2)) * size, source.size))
        x, y = source.textured_point(rng)
        x, y = min(max(x - w // 2, 0), source.size.width - w), min(max(y - h // 2, 0), source.size.height - h)
        rows, eye = source.pixels()[:, y : y + h], int(rng.integers(2))
        across = rows["disparity"][eye, :, x : x + w].astype(np.float32) * (2 * eye - 1)
        known = across[::4, ::4][np.isfinite(across[::4, ::4])]
        shift = (np.median(known) if known.size else 0) + rng.uniform(-JITTER, JITTER) * self._scale
        other = min(max(x + round(shift), 0), source.size.width - w)
        views = np.stack([rows["rgb"][eye, :, x : x + w], rows["rgb"][1 - eye, :, other : other + w]])
        across += x - other
        if rng.random() < 0.5:
            views, across = views[:, ::-1], across[::-1]
        # The paper's SSCAM has weights for each eye, so a mirror must go with a swap of the eyes.
        if eye == 1:
            views, across = views[:, :, ::-1], -across[:, ::-1]
        views = views[..., rng.permutation(3)]
        return _warped(views, across, size, rng) if warp else (views, across)
