"""What checks and calibration give a graph: real crops of its size, as it will see them, with their ground truth."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError, needs_host
from diffssr.core.pair import Floats, Size, StereoPair, fill
from diffssr.data.footage import Footage
from diffssr.data.resize import shrink
from diffssr.formats.graph import GraphSpec
from diffssr.formats.inputs import OUTPUT_GRID, RESTORE_GRID, Inputs, probe_grids
from diffssr.rig.geometry import Geometry
from diffssr.rig.grids import Patch, remapped, shrunk
from diffssr.rig.plan import resized
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig

# Checks take every fifth pair of a set, from the first. INT8 calibration never sees those.
CHECK_EVERY, MAX_CHECKED = 5, 5
FLAT = 2  # levels of contrast, as a standard deviation
MIN_PIXELS, MAX_CROPS = 60_000, 200
TILE = Size(251, 149)  # primes, so that a reference's repeats never line up with a window or a strip


@dataclass(frozen=True)
class Sample:
    lr: StereoPair
    hr: StereoPair | None  # in the output's frame. None for a camera's own frame, which has no ground truth
    inputs: Inputs  # the graph's, beside the pair


def sample_pair() -> StereoPair:
    """The Middlebury pair that scikit-image ships. It is a benchmark scene: never train or calibrate on it.

    Only the host has it. A device checks and times its engines on `drawn_pair`.
    """
    with needs_host("The sample pair"):
        from skimage.data import stereo_motorcycle

    left, right, _ = stereo_motorcycle()
    return trimmed(StereoPair(left, right))


def drawn_pair() -> StereoPair:
    """A reference's tile: rings at many depths, so fine that a wrong attention shows, as on a wall it would not."""
    rng, (width, height) = np.random.default_rng(0), (2 * side for side in TILE)
    views = np.full((2, height, width, 3), 128, np.uint8)
    for nearness in np.linspace(0, 1, 900):
        x, y, radius = rng.uniform(0, width), rng.uniform(0, height), 3 + 40 * rng.random() ** 4
        colour = (rng.uniform(0, 255) + rng.normal(0, 30, 3)).clip(0, 255).tolist()
        for view, shift in zip(views, (0, 40 * nearness), strict=True):
            for ring in np.arange(radius, 0, -7):
                cv2.circle(view, (round(16 * (x - shift)), round(16 * y)), round(16 * ring), colour, 1, cv2.LINE_AA, 4)
    return shrink(StereoPair(*views), 2)


def trimmed(hr: StereoPair, name: str = "A pair", multiple: int = 4) -> StereoPair:
    """Cut to a multiple, which the protocol sets at 4."""
    if min(hr.size) < multiple:
        raise DiffssrError(f"{name} is {hr.size}, too small to shrink. Remove it.")
    return hr.crop(0, 0, *(side // multiple * multiple for side in hr.size))


def is_flat(pair: StereoPair) -> bool:
    """Whether a view shows nothing but noise, as behind a lens cap or before the exposure has settled."""
    return any(cv2.blur(view, (9, 9)).std() < FLAT for view in pair.greyed().views)


def all_flat(footage: Footage) -> DiffssrError:
    return DiffssrError(f"Every pair of {footage.path} has a blank view. Give footage of a scene with detail.")


def checked_scenes(footage: Footage | None) -> dict[str, StereoPair]:
    """The scenes that a check uses, by name: some of the footage, as recorded, or else the sample pair.

    Flat frames are left out. Bicubic gets them exactly right, so one of them would outweigh all other scores.
    """
    if footage is None:
        return {"the sample pair": sample_pair()}
    for every in (CHECK_EVERY, 1):  # in a short set, every fifth pair may be flat
        pairs = footage.recorded(lambda i: i % every == 0)  # noqa: B023
        if scenes := dict(islice(((name, pair) for name, pair in pairs if not is_flat(pair)), MAX_CHECKED)):
            return scenes
    raise all_flat(footage)


def crops(pair: StereoPair, size: Size, pixels: int = MIN_PIXELS) -> Iterator[StereoPair]:
    """Seeded crops of `size`, the first from the centre, enough to hold about `pixels`."""
    return (fill(pair.crop(x, y, *size), size) for x, y in _corners(pair.size, size, pixels))


def samples(
    scene: StereoPair, spec: GraphSpec, rig: RigFiles, pixels: int = MIN_PIXELS, *, unshrunk: bool = False
) -> Iterator[Sample]:
    """From one raw pair: first shrunk crops, which can be scored, then with `unshrunk` crops of the frame itself.

    A graph with grids gets the rig's, or without one the probe's.
    """
    size, scale, probe = spec.size, spec.scale, spec.probe_inputs()
    plan = Rig.of(rig).plan(scene.size)
    if plan.warp:
        geometry, seen = plan.warp
        scene = resized(scene, seen)
        hr = trimmed(scene, multiple=scale)
        lr = shrink(hr, scale)
        for patch in _patches(shrunk(geometry, scale), lr.size, size, pixels):
            inputs = probe | patch.grids(scale)._asdict() if spec.grids else probe
            yield Sample(patch.cut(lr), rectified(patch.cut(hr, scale), inputs), inputs)
        for patch in _patches(geometry, seen, size, pixels) if unshrunk else ():
            yield Sample(patch.cut(scene), None, probe | patch.grids(scale)._asdict() if spec.grids else probe)
        return

    def bent(pair: StereoPair) -> StereoPair:
        return _sampled(pair, probe_grids(pair.size, 1)[RESTORE_GRID], cv2.INTER_LANCZOS4) if spec.grids else pair

    scene = plan.apply(scene)
    for hr in map(bent, crops(trimmed(scene), Size(size.width * scale, size.height * scale), pixels * scale**2)):
        yield Sample(shrink(hr, scale), rectified(hr, probe), probe)
    for lr in crops(scene, size, pixels) if unshrunk else ():
        yield Sample(bent(lr), None, probe)


def rectified(pair: StereoPair, inputs: Inputs, interpolation: int = cv2.INTER_LANCZOS4) -> StereoPair:
    """A raw pair of the output's size, in the output's frame."""
    return _sampled(pair, inputs[OUTPUT_GRID], interpolation) if OUTPUT_GRID in inputs else pair


def _sampled(pair: StereoPair, grid: Floats, interpolation: int) -> StereoPair:
    return remapped(pair, list(((grid + 1) * np.array(pair.size, np.float32) - 1) / 2), interpolation)


def _patches(geometry: Geometry, raw: Size, size: Size, pixels: int) -> Iterator[Patch]:
    part = Size(*map(min, geometry.size, size))
    return (Patch.of(geometry.cropped(x, y, *part), raw, size) for x, y in _corners(geometry.size, size, pixels))


def _corners(whole: Size, size: Size, pixels: int) -> Iterator[tuple[int, int]]:
    spare_x, spare_y = (max(have - want, 0) for have, want in zip(whole, size, strict=True))
    count = min(math.ceil(pixels / math.prod(size)), MAX_CROPS, (spare_x + 1) * (spare_y + 1))
    rng = np.random.default_rng(0)
    for i in range(count):
        x, y = (int(rng.integers(spare + 1)) if i else spare // 2 for spare in (spare_x, spare_y))
        yield x, y
