"""The pictures that the preview serves."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import cv2
import numpy as np

from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.rig.plan import Plan, Warp, resized
from diffssr.runtime.framed import Order

# "exact" is for a still. "quick" is as large, for a moving picture. "half" is for a screen that shows no more.
Detail = Literal["exact", "quick", "half"]

DISPARITY_WIDTH = 480  # enough to judge a rig by, at a cost that does not grow
ENCODINGS = {".jpg": (cv2.IMWRITE_JPEG_QUALITY, 85), ".png": ()}
# Applied to the raw views, this undoes the mean blur of a bilinear remap after a x2 enlargement.
SHARPENING = np.array([-0.025, 1.05, -0.025], np.float32)


class Sheet:
    """Draws our pair above the bicubic one, so that a viewer always compares one moment. For one thread at a time."""

    def __init__(self) -> None:
        # The large arrays are reused, since fresh memory of their size costs more than filling it.
        self._image = np.zeros(0, np.uint8)
        self._enlarged: Any = None
        self._rectified: list[Any] = [None, None]
        self._maps: list[tuple[Any, Any]] = []
        self._mapped: tuple[Warp, Size] | None = None

    def draw(self, ours: StereoPair, raw: StereoPair, plan: Plan, order: Order | None, detail: Detail) -> Pixels:
        """Grey or BGR, and valid until the next call. Without an `order` there is no model, and no bicubic pair."""
        scale = ours.size.width // plan.size.width
        if detail == "half":
            ours = resized(ours, Size(*(max(side // 2, 1) for side in ours.size)))
        width, height = ours.size
        rows = 2 if order else 1
        shape = (rows * height, 2 * width, 3)[: 2 if ours.channels == 1 else 3]
        if self._image.shape != shape:
            self._image = np.empty(shape, np.uint8)
        cells = [cell for row in np.split(self._image, rows) for cell in np.split(row, 2, axis=1)]
        views = [*ours.views]
        if order:
            raw = raw.greyed() if ours.channels == 1 else raw
            if order == "after" and plan.warp:
                views += self._enlarged_first(raw, plan.warp, scale, ours.size, detail)
            else:
                enlarged = plan.apply(raw, cv2.INTER_CUBIC).map(partial(_enlarged, scale=scale))
                views += resized(enlarged, ours.size).views
        for view, cell in zip(views, cells, strict=True):
            if cell.ndim == 2:
                cell[:] = view
            else:
                cv2.cvtColor(view, cv2.COLOR_GRAY2BGR if view.ndim == 2 else cv2.COLOR_RGB2BGR, dst=cell)
        return self._image

    def _enlarged_first(self, raw: StereoPair, warp: Warp, scale: int, size: Size, detail: Detail) -> list[Any]:
        """OpenCV's bicubic, as a user without a model would make it, and then rectified as the model's output is."""
        if self._mapped is None or self._mapped[0] is not warp or self._mapped[1] != size:
            self._maps = _enlarged_maps(warp, size, scale)
            self._mapped = warp, size
        # A cubic remap costs three times a bilinear one, which looks the same in a moving JPEG.
        interpolation = cv2.INTER_CUBIC if detail == "exact" or scale == 1 else cv2.INTER_LINEAR
        for eye, view in enumerate(resized(raw, warp.seen).views):
            wide: Any = view if view.ndim == 2 else cv2.cvtColor(view, cv2.COLOR_RGB2RGBA)  # four channels are faster
            if detail == "quick" and scale == 2:
                wide = cv2.sepFilter2D(wide, -1, SHARPENING, SHARPENING)
            self._enlarged = _enlarged(wide, scale, self._enlarged)
            self._rectified[eye] = cv2.remap(
                self._enlarged, *self._maps[eye], interpolation, self._rectified[eye], cv2.BORDER_REPLICATE
            )
        return self._rectified


def _enlarged_maps(warp: Warp, size: Size, scale: int) -> list[tuple[Any, Any]]:
    """For each pixel of an output of `size`, its x and y in the raw view enlarged by `scale`."""
    maps = (camera.maps(size) for camera in warp.geometry.scaled(size).cameras)
    return [((x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5) for x, y in maps]


def _enlarged(view: Pixels, scale: int, reused: Any = None) -> Any:
    return cv2.resize(view, None, reused, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


def encoded(bgr: Pixels, suffix: str) -> bytes:
    return cv2.imencode(suffix, bgr, ENCODINGS[suffix])[1].tobytes()


def disparity(pair: StereoPair) -> tuple[Pixels, float]:
    """The left view's disparity in BGR, black where nothing matches along the row, and the share that matches."""
    width = min(pair.size.width, DISPARITY_WIDTH)
    pair = resized(pair.greyed(), Size(width, max(pair.size.height * width // pair.size.width, 1)))
    most = 16 * (width // 64 + 1)
    # Padded, as the matcher leaves out its first `most` columns.
    left, right = (np.pad(view, ((0, 0), (most + 8, 0))) for view in pair.greyed().views)
    matcher = cv2.StereoSGBM.create(
        0, most, 5, 200, 800, disp12MaxDiff=1, uniquenessRatio=15, speckleWindowSize=200, speckleRange=1
    )
    found = matcher.compute(left, right)[:, -width:] / 16
    levels = (255 * np.sqrt(found.clip(0) / most)).astype(np.uint8)  # the root spreads the far scene over more colours
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)
    return np.where((found >= 0)[..., None], colours, 0).astype(np.uint8), float(np.mean(found >= 0))
