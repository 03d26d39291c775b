"""`load_runner`: a name or a path to a Runner, on the best backend that this machine has."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import get_args

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.formats import shipped
from diffssr.formats.artifacts import Model
from diffssr.rig.framing import RoiLike, SizeLike
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.rig.tiles import MAX_DISPARITY
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.framed import Order as Order
from diffssr.runtime.models import resolve
from diffssr.runtime.opened import Form
from diffssr.runtime.resolved import Backend as Backend
from diffssr.runtime.resolved import ResolvedModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Running:
    """How a model runs. Each field is an argument of `load_runner`."""

    backend: Backend = "auto"
    variant: str | None = None
    max_disparity: int = MAX_DISPARITY
    rectify: Order = "after"
    denoise: float | None = None

    def __post_init__(self) -> None:
        for value, choices, what in ((self.backend, Backend, "a backend"), (self.rectify, Order, "a time to rectify")):
            if value not in get_args(choices):
                raise DiffssrError(f"{value} is not {what}. Give one of {', '.join(get_args(choices))}.")
        if self.max_disparity < 0:
            raise DiffssrError("--max-disparity cannot be negative. Give the largest disparity in input pixels.")


def load_runner(
    model: Model = shipped.DEFAULT_MODEL,
    *,
    backend: Backend = "auto",
    size: SizeLike | None = None,
    strip: int | None = None,
    variant: str | None = None,
    max_disparity: int = MAX_DISPARITY,
    rig: RigFiles = (),
    rectify: Order = "after",
    roi: RoiLike | None = None,
    denoise: float | None = None,
) -> FramedRunner:
    """Open a model as a Runner that takes pairs of any size. A grey pair stays grey.

    Args:
        model: A shipped name, a checkpoint, `FILE.py:NAME`, an `nn.Module`, an .onnx, an .engine or a bundle.
        backend: What runs it. `auto` takes TensorRT where it can, and says so where it cannot.
        size: The size that most pairs will have, before any rig. Its engine is then built and checked before this
            returns, and not at the first pair.
        strip: SSCAM's strip height, which the authors' files do not record.
        variant: `int8`, `fp16` or `unfused`: the graph to use, which then fails rather than falls back.
        max_disparity: The largest disparity, in input pixels. Tiles overlap by it.
        rig: Rig files or a Rectifier. The runner then takes raw pairs and gives rectified ones. By default a
            bundle's own rig serves, and so does its region.
        rectify: `after` the network, which then sees the sensor's own pixels, or `before` it.
        roi: The part of the rectified views to upscale, as `"X,Y,W,H"` or a tuple.
        denoise: The noise that a camera model removes, as a sigma in levels. By default it is estimated: from
            each pair in a call, and steadily over the frames that are given to `start`.
    """
    running = Running(backend, variant, max_disparity, rectify, denoise)
    raw = None if size is None else Size.of(size)
    found = resolve(model, strip)
    return open_runner(found, found.completed(Rig.of(rig).framed(roi)), running, raw)


def open_runner(
    model: ResolvedModel, rig: Rig, running: Running, raw: Size | None = None, *, grey: bool = False
) -> FramedRunner:
    """Where a model and a rig meet. It is made ready for raw pairs of the size `raw`, with one channel if `grey`."""
    if running.rectify == "before" and not rig.has_cameras:
        raise DiffssrError("--rectify says when a rig is applied, and there is none. Give --rig, or leave it out.")
    if raw:
        rig.plan(raw)  # a rig or a region that does not fit is refused before anything is built
    opened = model.open(running.backend, running.variant)
    with ExitStack() as unless_ready:
        unless_ready.callback(opened.close)
        runner = FramedRunner(opened, rig, running.rectify, running.denoise, running.max_disparity)
        if raw and (passes := runner.passes(raw, grey=grey)) > 1:
            log.info("A pair of %s goes through in %d tiles.", raw, passes)
        elif not raw and opened.is_fixed and opened.largest:
            is_warped = rig.has_cameras and running.rectify == "after"
            opened.at(Form(opened.largest, grids=is_warped and opened.takes_grids))
        unless_ready.pop_all()
    return runner
