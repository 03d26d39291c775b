"""Whether a run was worth it: scores and crops of the scenes that it did not train on."""

from __future__ import annotations

import zlib
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import torch
from PIL import Image

from diffssr.core.files import atomic_write
from diffssr.core.pair import Size, StereoPair, to_float, to_pixels
from diffssr.data.degradation import Degradation
from diffssr.data.noise import estimate
from diffssr.data.resize import resize_pair
from diffssr.evaluation.crops import heaviest, sheet
from diffssr.evaluation.metrics import pair_psnr
from diffssr.model.network import Network
from diffssr.train.loss import upscale
from diffssr.train.raw import Offsets
from diffssr.train.store import Scene

LARGEST = Size(640, 448)  # of the part of a scene that is scored
CROP = Size(128, 96)
ZOOM = 2


class HeldOut:
    """The middle of each scene. `degraded` gives each a fixed draw of a camera's faults."""

    def __init__(self, scenes: list[Scene], scale: int, *, degraded: bool) -> None:
        self.hr: list[StereoPair] = []
        self._inputs: list[tuple[StereoPair, Offsets | None]] = []
        for scene in scenes:
            size = Size(*(min(have // 4 * 4, most) for have, most in zip(scene.size, LARGEST, strict=True)))
            x, y = ((have - taken) // 2 for have, taken in zip(scene.size, size, strict=True))
            pair, offsets = StereoPair(*scene.pixels()["rgb"]).crop(x, y, *size), None
            if scene.raw:
                views, offsets = scene.raw.crop((x - x % scale,) * 2, y - y % scale, size, scale)
                pair = StereoPair(*views)
            rng = np.random.default_rng(zlib.crc32(scene.name.encode(errors="replace")))
            lr, hr = (replace(Degradation.draw(rng), rows=0) if degraded else Degradation()).apply(pair, scale, rng)
            self.hr.append(hr)
            self._inputs.append((lr, offsets))

    def bicubic(self) -> list[StereoPair]:
        return [resize_pair(lr, hr.size) for (lr, _), hr in zip(self._inputs, self.hr, strict=True)]

    @torch.no_grad()
    def upscaled(self, network: Network) -> list[StereoPair]:
        outputs, device = [], next(network.parameters()).device
        for lr, offsets in self._inputs:
            arrays = to_float(lr.stacked()), np.full(2, estimate(lr), np.float32), offsets
            views, noise, rows = (None if array is None else torch.as_tensor(array, device=device) for array in arrays)
            assert views is not None and noise is not None
            outputs.append(StereoPair(*to_pixels(upscale(network, views, noise, rows).cpu().numpy())))
        return outputs

    def psnr(self, outputs: list[StereoPair] | None) -> float | None:
        return fmean(map(pair_psnr, outputs, self.hr)) if outputs else None

    def write_crops(self, path: Path, columns: dict[str, list[StereoPair]]) -> None:
        """One row a scene, cut from the left view where bicubic loses most. The ground truth is the last column."""
        captions = {f"{name}, {self.psnr(pairs):.2f} dB": pairs for name, pairs in columns.items()}
        captions["ground truth"] = self.hr
        losses = (
            cv2.absdiff(hr.left, bicubic.left).mean(-1) for hr, bicubic in zip(self.hr, self.bicubic(), strict=True)
        )
        corners = [heaviest(lost, CROP) for lost in losses]
        size = Size(*map(min, CROP, *(hr.size for hr in self.hr)))
        crops = {
            caption: [pair.crop(*corner, *size).left for pair, corner in zip(pairs, corners, strict=True)]
            for caption, pairs in captions.items()
        }
        with atomic_write(path) as draft:
            Image.fromarray(sheet(crops, Size(size.width * ZOOM, size.height * ZOOM))).save(draft)
