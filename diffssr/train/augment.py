"""Ground truth that a small indoor set lacks. `views` is [2, H, W, 3]; `across` leads from the first to the second."""

from __future__ import annotations

import cv2
import numpy as np

from diffssr.core.pair import Floats, Pixels, Size
from diffssr.data.degradation import levels
from diffssr.data.resize import resize

SUPERSAMPLING = 3


def sunlit(views: Pixels, rng: np.random.Generator) -> Pixels:
    """Indoor sets have no deep shade or clipped sky. Stretch the levels until some of the crop burns out."""
    sample = views[0, ::4, ::4]
    black, white = np.quantile(sample, (0.02, rng.uniform(0.6, 1))) * (rng.uniform(0, 0.8), 1)
    gain = min(255 / max(white - black, 1), 3)
    table: Pixels = ((np.arange(256) - black) * gain).round().clip(0, 255).astype(np.uint8)
    return table[views]


def warped(views: Pixels, across: Floats, size: Size, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """Slant a crop and resize it to `size`. Rows stay rows, so the pair stays rectified. A fifth become negatives."""
    taken, slant = across.shape[::-1], rng.uniform(-0.5, 0.5)
    shear = np.array([[1, slant, -slant * taken[1] / 2], [0, 1, 0]])
    slanted = [cv2.warpAffine(v, shear, taken, flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT) for v in views]
    views = resize(np.array(slanted, np.uint8), size)
    moved = cv2.warpAffine(across, shear, taken, flags=cv2.INTER_NEAREST, borderValue=(np.nan,))
    across = np.asarray(cv2.resize(moved, size, interpolation=cv2.INTER_NEAREST) * size.width / taken[0], np.float32)
    return (255 - views if rng.random() < 0.2 else views), across


def faint(views: Pixels, across: Floats, scale: int, rng: np.random.Generator) -> Pixels:
    """Lower the contrast, and lay carpet or cloth on the surfaces: texture as weak as noise, that both views share."""
    height, width = across.shape
    grain = rng.standard_normal((height, 3 * width), np.float32)
    spread = np.exp(rng.uniform(-1.2, -0.3) + rng.exponential(0.4, 2)) * scale
    grain = np.asarray(cv2.GaussianBlur(grain, (0, 0), spread[0], sigmaY=spread[1]))
    grain *= np.exp(rng.uniform(0, 1.8)) * (rng.random() < 0.7) / grain.std()
    mean, contrast = views[0].mean((0, 1)), np.exp(rng.uniform(-1.6, 0))
    return levels((views - mean) * contrast + mean + _on_surfaces(grain, across))


def dotted(views: Pixels, across: Floats, scale: int, rng: np.random.Generator) -> Pixels:
    """Dim the scene, and light it with a depth camera's projector. Its dots lie on a turned and shaken lattice."""
    height, width = across.shape
    pitch = np.exp(rng.uniform(0.9, 2)) * scale
    reach = int(2 * width / pitch)
    lattice = np.indices((2 * reach, 2 * reach)).reshape(2, -1) - reach
    shaken = lattice + rng.normal(0, rng.uniform(0.05, 0.4), lattice.shape)
    turn = np.exp(1j * rng.uniform(0, np.pi))
    places = (shaken[0] + 1j * shaken[1]) * turn * pitch + 1.5 * width
    dots = np.histogram2d(
        places.imag,
        places.real,
        (height, 3 * width),
        ((0, height), (0, 3 * width)),
        weights=rng.lognormal(0, 0.5, len(places)),
    )[0].astype(np.float32)
    sigma = rng.uniform(0.35, 0.9) * scale
    peak = np.exp(rng.uniform(1.4, 4))
    light = np.asarray(cv2.GaussianBlur(dots, (0, 0), sigma) * 2 * np.pi * sigma**2 * peak, np.float32)
    reflectance = (views + 40.0) / (views.mean() + 40)
    return levels(views * np.exp(rng.uniform(-2.3, 0)) + reflectance * _on_surfaces(light, across))


def _on_surfaces(pattern: Floats, across: Floats) -> Floats:
    """A pattern three crops wide, as each view sees it on the scene's surfaces: [2, H, W, 1]."""
    height, width = across.shape
    known = np.isfinite(across)
    across = np.where(known, across, np.median(across[known]) if known.any() else 0)
    y, x = np.mgrid[:height, width : 2 * width].astype(np.float32)
    first = cv2.remap(pattern, (x + cv2.blur(across, (5, 5))).astype(np.float32), y, cv2.INTER_LANCZOS4)
    return np.stack([first, pattern[:, width : 2 * width]])[..., None]


def chart(size: Size, scale: int, rng: np.random.Generator) -> tuple[Pixels, Floats]:
    """A slanted plane of dark and light squares, alternating or random, as a sensor that gathers light sees it."""
    cells = np.indices((64, 64)).sum(0) % 2 if rng.random() < 0.5 else rng.integers(2, size=(64, 64))
    turn = rng.normal(0, 0.15) if rng.random() < 0.5 else rng.uniform(0, np.pi)
    axes = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) + rng.normal(0, 0.12, (2, 2))
    axes /= np.exp(rng.uniform(0.3, 2.8)) * scale * SUPERSAMPLING
    shift, origin = rng.uniform(-6, 6) * scale, rng.uniform(0, 64, 2)
    fine = size.width * SUPERSAMPLING, size.height * SUPERSAMPLING
    views = []
    for offset in (0, shift * SUPERSAMPLING):
        to_cells = np.column_stack([axes, origin - axes[:, 0] * offset])
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        sharp = cv2.warpAffine(cells.astype(np.float32), to_cells, fine, flags=flags, borderMode=cv2.BORDER_WRAP)
        views.append(cv2.resize(cv2.GaussianBlur(sharp, (0, 0), SUPERSAMPLING / 3), size, interpolation=cv2.INTER_AREA))
    dark, light = rng.uniform(5, 70), rng.uniform(110, 290)  # white paper often burns out
    pixels = levels((dark + (light - dark) * np.array(views))[..., None] * rng.uniform(0.92, 1.08, 3))
    return pixels, np.full(size[::-1], shift, np.float32)
