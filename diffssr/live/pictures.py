"""The pictures that the preview serves."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from diffssr.core.pair import Pixels, Size, StereoPair
from diffssr.rig.plan import Plan, Warp, resized
from diffssr.runtime.framed import Order

DISPARITY_WIDTH = 480  # enough to judge a rig by, at a cost that does not grow
ENCODINGS = {".jpg": (cv2.IMWRITE_JPEG_QUALITY, 85), ".png": ()}
# Applied to the raw views, this undoes the mean blur of a bilinear remap after a x2 enlargement.
SHARPENING = np.array([-0.025, 1.05, -0.025], np.float32)


class Sheet:
    """Draws our pair above the bicubic one, so that a viewer always compares one moment. For one thread at a time."""

    def __init__(self) -> None:
        self._image = np.zeros(0, np.uint8)  # reused, since fresh memory of this size costs as much as filling it
        self._maps: list[tuple[Any, Any]] = []
        self._mapped: tuple[Plan, Size] | None = None

    def draw(self, ours: StereoPair, raw: StereoPair, plan: Plan, order: Order | None, *, exact: bool) -> Pixels:
        """Grey or BGR, and valid until the next call. Without an `order` there is no model, and no bicubic pair."""
        width, height = ours.size
        rows = 2 if order else 1
        shape = (rows * height, 2 * width, 3)[: 2 if ours.channels == 1 else 3]
        if self._image.shape != shape:
            self._image = np.empty(shape, np.uint8)
        cells = [cell for row in np.split(self._image, rows) for cell in np.split(row, 2, axis=1)]
        views = [*ours.views]
        if order:
            raw = raw.greyed() if ours.channels == 1 else raw
            views += self._bicubic(raw, plan, order, ours.size, exact)
        for view, cell in zip(views, cells, strict=True):
            if cell.ndim == 2:
                cell[:] = view
            else:
                cv2.cvtColor(view, cv2.COLOR_GRAY2BGR if view.ndim == 2 else cv2.COLOR_RGB2BGR, dst=cell)
        return self._image

    def _bicubic(self, raw: StereoPair, plan: Plan, order: Order, size: Size, exact: bool) -> list[Any]:
        """OpenCV's enlargement, as a user without a model would make it, rectified in the model's order."""
        if order == "before" or plan.warp is None:
            small = plan.apply(raw, cv2.INTER_CUBIC)
            return [cv2.resize(view, size, interpolation=cv2.INTER_CUBIC) for view in small.views]
        scale = size.width // plan.size.width
        if self._mapped != (plan, size):
            self._maps = _enlarged_maps(plan.warp, size, scale)
            self._mapped = plan, size
        # A cubic remap costs three times a bilinear one, which looks the same in a moving JPEG.
        quick = not exact and scale > 1
        views = zip(resized(raw, plan.warp.seen).views, self._maps, strict=True)
        return [_enlarged(view, maps, scale, quick) for view, maps in views]


def _enlarged_maps(warp: Warp, size: Size, scale: int) -> list[tuple[Any, Any]]:
    """For each pixel of an output of `size`, its x and y in the raw view enlarged by `scale`."""
    maps = (camera.maps(size) for camera in warp.geometry.scaled(size).cameras)
    return [((x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5) for x, y in maps]


def _enlarged(view: Any, maps: tuple[Any, Any], scale: int, quick: bool) -> Any:
    if view.ndim == 3:  # OpenCV resamples four channels faster than three
        view = cv2.cvtColor(view, cv2.COLOR_RGB2RGBA)
    if quick and scale == 2:
        view = cv2.sepFilter2D(view, -1, SHARPENING, SHARPENING)
    view = cv2.resize(view, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    return cv2.remap(view, *maps, cv2.INTER_LINEAR if quick else cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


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
