"""Random crops. A batch depends only on the seed, the step and the process, so a resumed run sees the same data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from diffssr.core.pair import Floats, Pixels, Size, StereoPair, to_float
from diffssr.data.degradation import MAX_ROWS, Degradation
from diffssr.data.resize import resize
from diffssr.train import augment, cameras, raw
from diffssr.train.recipe import Recipe
from diffssr.train.store import Scene

JITTER = 6  # of the other crop around the median disparity, in low-resolution pixels


class Batch(NamedTuple):
    lr: Floats  # [2B, 3, h, w]
    hr: Floats  # [2B, 3, sh, sw]
    flow: Floats  # [B, h, w, 2]: (x, y) from each pixel of the first view to its match in the second; NaN if unknown
    covered: NDArray[np.bool_]  # [B]: the second view is blank or unrelated
    noise: Floats  # [2B]: the level that a noise-aware network is told
    offsets: raw.Offsets | None  # of raw footage, whose flow is between the rectified views


class Example(NamedTuple):
    """One pair of a `Batch`."""

    lr: Pixels
    hr: Pixels
    flow: Floats
    covered: bool
    noise: float
    offsets: raw.Offsets


def margin(recipe: Recipe) -> int:
    """Low-resolution pixels cut from each side of a crop after shrinking, so that it has no border of its own."""
    return 2 + (MAX_ROWS if recipe.damaged else 0)


def crop_size(recipe: Recipe, scale: int) -> Size:
    return Size(*((side + 2 * margin(recipe)) * scale for side in recipe.patch))


class Batches(Dataset[Batch]):
    def __init__(self, sources: list[Scene], recipe: Recipe, scale: int, rank: int = 0) -> None:
        self._sources, self._recipe, self._scale, self._rank = sources, recipe, scale, rank
        self._running = np.cumsum([source.texture for source in sources])
        self._raw = any(source.raw for source in sources)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng((self._recipe.seed, step, self._rank))
        lrs, hrs, flows, covered, noise, offsets = zip(
            *(self._sample(rng) for _ in range(self._recipe.batch)), strict=True
        )
        lr, hr = (to_float(np.concatenate(np.stack(views, 1))) for views in (lrs, hrs))
        if rng.random() < self._recipe.mixup:
            share, order = np.float32(rng.beta(1.2, 1.2)), rng.permutation(len(flows))
            order = np.concatenate([order, order + len(flows)])
            lr, hr = (share * views + (1 - share) * views[order] for views in (lr, hr))
        rows = np.stack(offsets, 2).reshape(2, len(lr), *lr.shape[2:], 2) if self._raw else None
        return Batch(lr, hr, np.stack(flows), np.array(covered), np.array(noise * 2, np.float32), rows)

    def _sample(self, rng: np.random.Generator) -> Example:
        recipe, scale = self._recipe, self._scale
        hr, across, offsets, dotted = self._scene(rng)
        kind = level = 0.0
        if decoy := rng.random() < recipe.decoys:  # a covered lens must do no harm
            kind = rng.random()
            across = np.full_like(across, np.nan)
            hr[1] = self._crop(rng)[0][0] if kind < 0.6 else hr[0] if kind < 0.8 else 255 * rng.random() ** 4
            offsets[:, 1] = offsets[:, 0]
        copied = 0.6 <= kind < 0.8
        degradation = Degradation()
        if rng.random() >= recipe.damaged:
            lr = resize(hr, Size(hr.shape[2] // scale, hr.shape[1] // scale))
        elif recipe.calibrated:
            degradation = cameras.draw(rng, recipe.ordinary, infrared=dotted)
            lr, hr, level = cameras.shoot(hr, degradation, scale, rng)
        else:
            degradation = Degradation.draw(rng)
            lr, hr = (pair.stacked() for pair in degradation.apply(StereoPair(*hr), scale, rng))
        # An exact copy or an even blank must not tell the network that the first view is clean.
        if copied:
            lr[1], hr[1] = lr[0], hr[0]
        elif kind >= 0.9:
            lr[1] = hr[1, 0, 0]
        cut = margin(recipe)
        inner = slice(cut * scale, -cut * scale)
        sideways = across[inner, inner][scale // 2 :: scale, scale // 2 :: scale] / scale
        flow = np.stack([sideways, np.full_like(sideways, degradation.rows)], -1, dtype=np.float32)
        lr, hr = lr[:, cut:-cut, cut:-cut], hr[:, inner, inner]
        return Example(lr, hr, flow, decoy and not copied, level, raw.trimmed(offsets, cut))

    def _scene(self, rng: np.random.Generator) -> tuple[Pixels, Floats, raw.Offsets, bool]:
        """A crop with the recipe's augmentations, and whether a projector lights it."""
        recipe, scale = self._recipe, self._scale
        hr, across, offsets = self._crop(rng)
        if recipe.sunlit and rng.random() < recipe.sunlit:
            hr = augment.sunlit(hr, rng)
        if recipe.charts and rng.random() < recipe.charts:
            return *augment.chart(crop_size(recipe, scale), scale, rng), 0 * offsets, False
        # Grain and dots follow rectified rows, so raw footage gets neither.
        if recipe.faint and rng.random() < recipe.faint and not self._raw:
            return augment.faint(hr, across, scale, rng), across, offsets, False
        if recipe.dots and rng.random() < recipe.dots and not self._raw:
            return augment.dotted(hr, across, scale, rng), across, offsets, True
        return hr, across, offsets, False

    def _crop(self, rng: np.random.Generator) -> tuple[Pixels, Floats, raw.Offsets]:
        """Two crops that hold each other's matches, how far sideways each match of the first lies, and rows."""
        source = self._sources[np.searchsorted(self._running, rng.random() * self._running[-1])]
        w, h = size = crop_size(self._recipe, self._scale)
        if warp := self._recipe.warped and rng.random() < self._recipe.warped:
            w, h = map(int, np.minimum(np.exp(rng.uniform(-0.1, 0.4, 2)) * size, source.size))
        x, y = source.textured_point(rng)
        x, y = min(max(x - w // 2, 0), source.size.width - w), min(max(y - h // 2, 0), source.size.height - h)
        sensor = None if warp else source.raw  # a warp resamples anyway
        unit = self._scale if sensor else 1
        x, y = x - x % unit, y - y % unit
        rows, eye = source.pixels()[:, y : y + h], int(rng.integers(2))
        across = rows["disparity"][eye, :, x : x + w].astype(np.float32) * (2 * eye - 1)
        known = across[::4, ::4][np.isfinite(across[::4, ::4])]
        shift = (np.median(known) if known.size else 0) + rng.uniform(-JITTER, JITTER) * self._scale
        other = min(max(x + round(shift), 0), source.size.width - w) // unit * unit
        if sensor:
            views, offsets = sensor.crop((other, x) if eye else (x, other), y, size, self._scale)
            views, offsets = views[[eye, 1 - eye]], offsets[:, [eye, 1 - eye]]
        else:
            views = np.stack([rows["rgb"][eye, :, x : x + w], rows["rgb"][1 - eye, :, other : other + w]])
            offsets = np.zeros((2, 2, size.height // self._scale, size.width // self._scale, 2), np.int32)
        across += x - other
        if rng.random() < 0.5:
            views, across, offsets = views[:, ::-1], across[::-1], raw.flipped(offsets, 1)
        # The paper's SSCAM has weights for each eye, so a mirror must go with a swap of the eyes.
        if eye == 1:
            views, across, offsets = views[:, :, ::-1], -across[:, ::-1], raw.flipped(offsets, 0)
        views = views[..., rng.permutation(3)]
        if warp:
            views, across = augment.warped(views, across, size, rng)
        return views, across, offsets
