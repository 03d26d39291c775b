"""The cameras that a noise-aware network is trained for, the level that it is told, and the noise that it may keep."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from diffssr.core.pair import Pixels, StereoPair
from diffssr.data.degradation import Degradation, levels
from diffssr.data.noise import estimate_unmatched

CARD = 60  # the side of the grey card that a level is estimated from, in pixels
TOLD_ZERO = 0.08  # share of pairs


def draw(rng: np.random.Generator, ordinary: float, *, infrared: bool = False) -> Degradation:
    """Mostly a calibrated rig with one exposure. With more faults than this, the other view goes unused."""
    drawn = Degradation.draw(rng)
    if ordinary and not infrared and rng.random() < ordinary:
        return replace(drawn, rows=0, exposure=1, correlation=rng.uniform(0.3, 0.7) if rng.random() < 0.1 else 0)
    # Stereo attention reads the nearest raw pixel, so a match may lie half a row off.
    rows = rng.choice((0, -0.5, 0.5, drawn.rows), p=(0.75, 0.1, 0.1, 0.05))
    camera = replace(
        drawn,
        blur=drawn.blur if rng.random() < 0.7 else 0,
        noise=drawn.noise if rng.random() < 0.7 else np.exp(rng.uniform(-0.7, 2.5)),
        jpeg=drawn.jpeg if rng.random() < 0.6 else None,
        grey=bool(rng.random() < 0.3),
        exposure=drawn.exposure ** (1 if rng.random() < 0.25 else 0.05),
        rows=rows,
        correlation=rng.uniform(0.3, 0.7) if rng.random() < 0.2 else 0,
    )
    if infrared:  # a depth camera's sensor is grey and quiet, and its frames are seldom compressed
        return replace(camera, grey=True, noise=camera.noise / 2, jpeg=camera.jpeg if rng.random() < 0.3 else None)
    return camera


def kept_share(noise: float) -> float:
    """Of noise with this sigma. Faint noise cannot be told from carpet or cloth, which least squares would erase."""
    return 0.85 / (1 + (noise / 3) ** 4)


def shoot(views: Pixels, camera: Degradation, scale: int, rng: np.random.Generator) -> tuple[Pixels, Pixels, float]:
    """The low-resolution views, what the network should make of them, and the level that it is told."""
    clean, hr = (p.stacked() for p in replace(camera, noise=0, jpeg=None).apply(StereoPair(*views), scale, rng))
    noisy = lr = np.stack([replace(camera, jpeg=None).record(view, rng) for view in clean])
    kept, level = 1.0, 0.0
    if rng.random() >= TOLD_ZERO:
        lr = np.stack([replace(camera, noise=0, correlation=0).record(view, rng) for view in noisy])
        kept, level = kept_share(camera.noise), _reported_level(camera, rng)
    noise = noisy.astype(np.float32) - clean
    noise = np.stack([cv2.resize(view, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC) for view in noise])
    return lr, levels(hr + kept * noise), level


def _reported_level(camera: Degradation, rng: np.random.Generator) -> float:
    """What the estimator says of this camera. A crop is too small to ask, so a card stands for a frame's flat parts.

    The card has some texture, and a brightness of its own, so the level errs as it does on real frames.
    """
    texture = cv2.GaussianBlur(rng.standard_normal((2 * CARD, CARD)), (0, 0), 0.7) * rng.lognormal(0.4, 0.6)
    card = texture + rng.uniform(30, 170) + rng.uniform(0, 0.4) * np.arange(CARD)
    recorded = camera.record(np.repeat(card[..., None], 3, -1), rng)
    return estimate_unmatched(StereoPair(recorded[:CARD], recorded[CARD:]))
