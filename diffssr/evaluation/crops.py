"""Crops to look at, side by side."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from diffssr.core.pair import Pixels, Size

CAPTION, GAP = 28, 4


def busiest(view: Pixels, size: Size) -> tuple[int, int]:
    """The corner of the crop of `size` that has the most fine detail."""
    grey = view.astype(np.float32).mean(-1)
    # The root keeps a few bright edges from outweighing a textured area.
    return heaviest(np.sqrt(np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 1.5))), size)


def heaviest(weights: NDArray[Any], size: Size) -> tuple[int, int]:
    """The corner of the crop of `size` in which the [H, W] `weights` add up to most."""
    x, y = cv2.minMaxLoc(cv2.blur(weights, size, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT))[3]
    return min(x, max(weights.shape[1] - size.width, 0)), min(y, max(weights.shape[0] - size.height, 0))


def sheet(columns: dict[str, list[Pixels]], cell: Size) -> Pixels:
    """A captioned column of crops for each name. Each crop is magnified to `cell` without smoothing."""
    across, down = cell.width + GAP, cell.height + GAP
    rows = max(map(len, columns.values()))
    image = Image.new("RGB", (len(columns) * across - GAP, CAPTION + rows * down - GAP), "white")
    for column, (caption, crops) in enumerate(columns.items()):
        ImageDraw.Draw(image).text((column * across + 2, 3), caption, "black", ImageFont.load_default(18))
        for row, crop in enumerate(crops):
            magnified = Image.fromarray(crop).resize(cell, Image.Resampling.NEAREST)
            image.paste(magnified, (column * across, CAPTION + row * down))
    return np.array(image)
