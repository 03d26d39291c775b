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
from diffssr.evaluation.metrics import pair_psnr
from diffssr.model.network import Network
from diffssr.train.loss import upscale
from diffssr.train.raw import Offsets
from diffssr.train.store import Scene

LARGEST, CROP, ZOOM, CAPTION = Size(640, 448), Size(128, 96), 2, 24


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
        width, height = CROP.width * ZOOM, CROP.height * ZOOM
        sheet = np.full((CAPTION + len(self.hr) * (height + 2), len(captions) * (width + 2), 3), 255, np.uint8)
        for row, (hr, bicubic) in enumerate(zip(self.hr, self.bicubic(), strict=True)):
            lost = cv2.absdiff(hr.left, bicubic.left).mean(-1)
            x, y = cv2.minMaxLoc(cv2.blur(lost, CROP, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT))[3]
            for column, pairs in enumerate(captions.values()):
                crop = pairs[row].crop(x, y, *CROP).left.repeat(ZOOM, 0).repeat(ZOOM, 1)
                sheet[CAPTION + row * (height + 2) :, column * (width + 2) :][: len(crop), : crop.shape[1]] = crop
        for column, caption in enumerate(captions):
            cv2.putText(sheet, caption, (column * (width + 2) + 4, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0))
        with atomic_write(path) as draft:
            Image.fromarray(sheet).save(draft)
