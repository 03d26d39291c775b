"""`open_stream` and `calibrate_rig`: a source, a rig and a model joined."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.core.pair import Size
from diffssr.core.runner import Runner
from diffssr.data.capture import Capture
from diffssr.formats.artifacts import Model
from diffssr.live.opening import may_have_a_rig, open_source, takes_a_size
from diffssr.live.output import warn_of_idle_timeout
from diffssr.live.preview import Preview
from diffssr.live.recordings import OwnFrames, RecordingSource
from diffssr.live.sources import Source
from diffssr.live.stream import Stream
from diffssr.live.upscaler import GivenUpscaler, ModelChoice, NamedUpscaler, as_runner
from diffssr.rig import checkerboard
from diffssr.rig.alignment import fitted
from diffssr.rig.framing import RoiLike, SizeLike
from diffssr.rig.rectifier import RigFiles
from diffssr.rig.rig import Rig
from diffssr.rig.tiles import MAX_DISPARITY
from diffssr.runtime.load import Backend, Order, Running


def open_stream(
    source: PathLike | Source | OwnFrames,
    right: PathLike | None = None,
    *,
    model: Model | Runner | None = None,
    rig: RigFiles = (),
    capture: Capture | None = None,
    live: bool = False,
    raw: bool = False,
    resize: SizeLike | None = None,
    tile: bool = False,
    budget_ms: float | None = None,
    baseline_mm: float | None = None,
    backend: Backend = "auto",
    variant: str | None = None,
    strip: int | None = None,
    max_disparity: int = MAX_DISPARITY,
    roi: RoiLike | None = None,
    rectify: Order = "after",
    denoise: float | None = None,
    topics: tuple[str, str] | None = None,
    preview: str | None = None,
    on_start: Callable[[Stream], object] | None = None,
) -> Stream:
    """Start upscaling a source. A camera gives its newest pair, and files drop nothing.

    This returns once the first pair has come and the model is ready. Iterate over the result for `Frame`s.

    Args:
        source: `csi`, `usb`, `usb:N`, a URL, a GStreamer pipeline, a video, a bag, a folder of pairs, or an iterable
            of your own: each item a `StereoPair`, `(pair, time)` or `(pair, left_time, right_time)`, where a float
            is seconds and an int is nanoseconds.
        right: The right eye, if `source` is the left eye alone.
        model: As in `load_runner`, or a Runner, which the stream closes. By default `cam-x2`, or `lite-x2` if
            that is too slow for a live source on this machine.
        rig: Rig files or a Rectifier. By default that of the Runner, or else the source's own, or else a bundle's.
        capture: The camera's settings, and the layout of the views.
        live: Treat your own pairs as a camera's, so that a slow model skips some.
        raw: Pass the pairs through untouched, with no model and no rig.
        resize: Scale the views to this size before the model.
        tile: Let a live source that is larger than a stored graph go through it in tiles.
        budget_ms: The most that the model may take over a pair, if that is less than the camera allows.
        baseline_mm: The distance between the cameras, if the rig's unit is unclear.
        backend: As in `load_runner`.
        variant: As in `load_runner`.
        strip: As in `load_runner`.
        max_disparity: As in `load_runner`.
        roi: The part of the rectified views to upscale, as `"X,Y,W,H"` or a tuple.
        rectify: `after` the network, which keeps the most detail, or `before` it.
        denoise: The noise that a camera model removes, as a sigma in levels. By default it is estimated.
        topics: A bag's left and right image topics, if it has several choices.
        preview: A HOST:PORT at which to serve a page, from now until the stream is closed.
        on_start: Called with the stream before any wait, so that another thread can follow its `status()`.
    """
    with ExitStack() as failing:
        if given := as_runner(model):
            failing.callback(given.close)
        # The page comes first, so that it shows whatever fails after it.
        serving = failing.enter_context(ExitStack())
        page = serving.enter_context(Preview(preview)) if preview else None

        choice = ModelChoice(model, Running(backend, variant, max_disparity, rectify, denoise), strip, tile, budget_ms)
        asked = Rig.of(rig).framed(roi, resize)
        if raw:
            _refuse_with_raw(choice, asked, baseline_mm)
        upscaler = None if raw else GivenUpscaler(given, choice) if given else NamedUpscaler(choice)
        capture = capture or Capture()
        if isinstance(upscaler, NamedUpscaler) and takes_a_size(source):
            capture = upscaler.capture(capture, asked)
        # A source's own rig comes before a bundle's, which then serves only if the source turns out to have none.
        if upscaler and (given or not may_have_a_rig(source)):
            asked = upscaler.rig(asked)
        frames = open_source(
            source, right, capture, live=live, raw=raw, topics=topics, rig=asked, baseline_mm=baseline_mm
        )
        name = upscaler.name(frames) if upscaler else None
        stream = Stream(frames, asked if raw else _rig_of(frames, asked), name, raw=raw)
        failing.enter_context(stream)
        if page:
            page.stream = stream
            stream.owned.push(serving.pop_all())
        if on_start:
            on_start(stream)

        first = stream.connect()
        if upscaler:
            settled = Rig.of(upscaler.rig(_rig_of(frames, asked)), baseline_mm=baseline_mm)
            # The reader has fitted a recording's rig, unless that came only now, from a bundle.
            if not (isinstance(frames, RecordingSource) and frames.recording.rig.has_cameras):
                settled = fitted(settled, first.pair)
            stream.run(first, settled, partial(upscaler.open, frames, settled, first.pair))
        else:
            stream.run(first, asked, None)
        failing.pop_all()
    return stream


def _rig_of(source: Source, asked: Rig) -> Rig:
    """A source that has a rig was told of the one that was asked for, and has chosen between them."""
    return Rig.of(source.rig).framed(asked.roi, asked.resize) if source.rig else asked


def _refuse_with_raw(choice: ModelChoice, rig: Rig, baseline_mm: float | None) -> None:
    values = {
        "--model": choice.model,
        "--rig": rig.cameras,
        "--baseline": baseline_mm,
        "--resize": rig.resize,
        "--roi": rig.roi,
    }
    if given := [flag for flag, value in values.items() if value is not None] + choice.given_flags():
        raise DiffssrError(f"--raw records untouched pairs. Leave out {' and '.join(given)}.")


def calibrate_rig(
    source: PathLike,
    right: PathLike | None = None,
    *,
    board: str | tuple[int, int],
    square_mm: float,
    output: PathLike,
    views: int = 25,
    capture: Capture | None = None,
    topics: tuple[str, str] | None = None,
) -> checkerboard.BoardCalibration:
    """Write an OpenCV rig file, in metres, from a source that shows a checkerboard.

    Args:
        source: As in `open_stream`.
        right: The right eye, if `source` is the left eye alone.
        board: The checkerboard's inner corners, as `"9x6"` or a tuple.
        square_mm: The side of one square.
        output: The file to write.
        views: Stop after this many distinct poses of the board.
        capture: The camera's settings, and the layout of the views.
        topics: A bag's left and right image topics, if it has several choices.
    """
    corners = Size.of(board)
    with open_stream(source, right, capture=capture, raw=True, topics=topics) as stream:
        refuse_overwrite(output, *stream.source.files)
        warn_of_idle_timeout(stream.source)
        return checkerboard.calibrate((frame.pair for frame in stream), corners, square_mm, Path(output), views)
