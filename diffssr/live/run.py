"""`open_stream`, `run_stream` and `calibrate_rig`: a source, a rig and a model joined."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import cast

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.core.pair import Size
from diffssr.core.progress import progress
from diffssr.core.runner import Runner
from diffssr.formats.artifacts import Model, name_of
from diffssr.formats.shipped import DEFAULT_MODEL
from diffssr.live.frame import Frame
from diffssr.live.opening import open_source
from diffssr.live.preview import Preview
from diffssr.live.recordings import OwnFrames
from diffssr.live.settings import Capture
from diffssr.live.sinks import is_pipeline_sink, open_sink
from diffssr.live.sources import CameraSource, Source
from diffssr.live.status import Summary
from diffssr.live.stream import Stream
from diffssr.rig import camera_info as info_files
from diffssr.rig import checkerboard
from diffssr.rig.grids import raw_geometry, work_size
from diffssr.rig.rectifier import Rectifier, RigFiles, RoiLike, SizeLike
from diffssr.runtime.framed import FramedRunner, wrap
from diffssr.runtime.load import Backend, Order, load_runner
from diffssr.runtime.models import resolve
from diffssr.runtime.tiling import MAX_DISPARITY

log = logging.getLogger(__name__)

NO_GEOMETRY = "--camera-info needs the cameras' geometry. Give --rig, and --baseline if its unit is unclear."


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
        model: As in `load_runner`, or a Runner, which the stream closes. By default `cam-x2` for a live source and
            `rt-x2` otherwise.
        rig: Rig files or a Rectifier. By default that of the Runner, or else the source's own, as a bag has.
        capture: The camera's settings, and the layout of the views.
        live: Treat your own pairs as a camera's, so that a slow model skips some.
        raw: Pass the pairs through untouched, with no model and no rig.
        resize: Scale the views to this size before the model.
        tile: Let a live source that is larger than a stored graph go through it in tiles.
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
    given = cast(Runner, model) if hasattr(model, "backend") and hasattr(model, "close") else None
    with ExitStack() as failing:
        unclaimed = failing.enter_context(ExitStack())
        if given:
            unclaimed.callback(given.close)
        asked = Rectifier.of(rig).framed(roi, resize)
        if raw:
            refused = {
                "--model": model is not None, "--rig": asked.has_rig, "--resize": asked.resize, "--roi": asked.roi,
                "--rectify": rectify != "after", "--denoise": denoise is not None,
            }  # fmt: skip
            if used := [flag for flag, is_used in refused.items() if is_used]:
                raise DiffssrError(f"--raw records untouched pairs. Leave out {' and '.join(used)}.")
            idle = {  # which a release took beside --raw
                "--baseline": baseline_mm is not None, "--backend": backend != "auto", "--precision": variant,
                "--strip": strip is not None, "--max-disparity": max_disparity != MAX_DISPARITY,
            }  # fmt: skip
            for flag in filter(idle.get, idle):
                log.warning("%s changes nothing with --raw.", flag)
            baseline_mm = None
        if given and denoise is not None:
            raise DiffssrError("A Runner that is already open has its own noise level. Set `denoise` when opening it.")
        if isinstance(given, FramedRunner):
            asked = _combined(asked, given.rectifier)
        frames = open_source(
            source, right, capture or Capture(), live=live, raw=raw, topics=topics, rig=asked, baseline_mm=baseline_mm
        )
        chosen = cast(Model, DEFAULT_MODEL if model is None else model)
        stored = None if given else resolve(chosen).spec
        if tile and not (stored and frames.live):
            log.warning("--tile changes nothing here: it is for a live source with a stored bundle, graph or engine.")
        stream = failing.enter_context(Stream(frames, None if raw else name_of(chosen)))
        if preview:
            stream.owned.enter_context(Preview(preview, stream))
        if on_start:
            on_start(stream)
        first = stream.connect()
        rectifier = frames.rig.framed(asked.roi, asked.resize) if frames.rig and not raw else asked
        rectifier = Rectifier.of(rectifier, baseline_mm=baseline_mm)
        if stored and frames.live and not tile:
            _check_fit(chosen, stored.size, rectifier, first.pair.size, rectify)

        def open_runner() -> FramedRunner:
            if given:
                runner = wrap(given, rectifier, rectify)
                unclaimed.pop_all()
                return runner
            return load_runner(
                chosen, backend=backend, size=first.pair.size, strip=strip, variant=variant,
                max_disparity=max_disparity, rig=rectifier, rectify=rectify, denoise=denoise,
            )  # fmt: skip

        stream.run(first, rectifier, None if raw else open_runner)
        failing.pop_all()
    return stream


def _combined(asked: Rectifier, other: Rectifier) -> Rectifier:
    """The rig, the region and the size that were asked for, and the other's where none was."""
    return (asked if asked.has_rig else other).framed(asked.roi or other.roi, asked.resize or other.resize)


def _check_fit(model: Model, fixed: Size, rectifier: Rectifier, raw: Size, order: Order) -> None:
    """Before an engine is built: tiles would cost a camera its rate with no word."""
    size = rectifier.size_for(raw)
    geometry = raw_geometry(rectifier, raw) if order == "after" else None
    work = work_size(*geometry) if geometry else size  # a lens may spread the views over more raw pixels
    remedy = f"Give a shipped model, which takes any size, or a bundle from `diffssr deploy --size {work}`."
    if size.width > fixed.width or size.height > fixed.height:
        raise DiffssrError(
            f"The views are {size}, and {model} was made for {fixed}. {remedy} "
            "Or upscale only a part with --roi, or all of it more slowly with --tile."
        )
    if work.width > fixed.width or work.height > fixed.height:
        log.warning(
            "The %s views come from %s raw pixels, and %s was made for %s, so each pair takes several passes. %s "
            "Or take one, and lose detail, with --rectify before.",
            size, work, model, fixed, remedy,
        )  # fmt: skip
    elif work != fixed:
        log.warning("The views are %s, and cost as much as the %s that %s was made for. %s", size, fixed, model, remedy)


def check_outputs(source: Source, output: PathLike | None, *, frames: int | None, keep_topics: bool | None) -> None:
    """What `run_stream` refuses, for a caller that would rather know before an engine has been built."""
    if frames is not None and frames < 1:
        raise DiffssrError("--frames must be 1 or more.")
    if keep_topics and not output:
        raise DiffssrError("--keep-topics copies topics from a bag to an .mcap. Give that as -o, or leave it out.")
    if output:
        open_sink(output, source, keep_topics=keep_topics)  # which writes nothing until it is entered


def warn_of_idle_timeout(source: Source, output: PathLike | None = None) -> None:
    waits = source.live or isinstance(source, CameraSource) or (output and is_pipeline_sink(output))
    if source.capture.timeout != Capture.timeout and not waits:
        log.warning("--timeout changes nothing for %s: it is for a live source or a pipeline.", source.name)


def run_stream(
    stream: Stream,
    output: PathLike | None = None,
    *,
    frames: int | None = None,
    preview: str | None = None,
    camera_info: PathLike | None = None,
    keep_topics: bool | None = None,
) -> Summary:
    """Send a stream to an output until it ends. Ctrl-C ends a live stream normally.

    Args:
        stream: From `open_stream`.
        output: A video, an .mcap, a folder of images or a GStreamer pipeline. With none, the frames are only counted.
        frames: Stop after this many pairs.
        preview: A HOST:PORT at which to serve a page meanwhile.
        camera_info: The folder for the output's `camera_info` files, which need a rig. By default beside the output.
        keep_topics: From a bag to an .mcap the other topics are copied too, unless this is False.
    """
    source = stream.source
    check_outputs(source, output, frames=frames, keep_topics=keep_topics)
    warn_of_idle_timeout(source, output)
    if frames is not None:
        source.audio, frames = None, min(frames, sys.maxsize)  # audio would play on past the last frame
    with ExitStack() as opened:
        if preview:
            opened.enter_context(Preview(preview, stream))
        sink = opened.enter_context(open_sink(output, source, keep_topics=keep_topics)) if output else None
        total = min(filter(None, (frames, source.count)), default=None)
        bar = opened.enter_context(progress(islice(stream, frames), "streaming", "pair", total))
        folder = Path(camera_info) if camera_info is not None else sink.camera_info if sink else None
        sizes: list[Size] = []
        try:
            for i, frame in enumerate(bar):
                if sink:
                    sink.write(frame)
                if folder and (size := frame.pair.size) not in sizes:
                    if not sizes:
                        _describe_cameras(frame, folder, stream.rig_files, asked=camera_info is not None)
                    elif frame.projections:
                        log.warning(info_files.OTHER_SIZE, folder, sizes[0], size)
                    sizes.append(size)
                if source.live and i % 10 == 0 and not bar.disable:
                    bar.set_postfix_str(stream.status().line(), refresh=False)
        except KeyboardInterrupt as interrupt:
            if not source.live:
                raise
            stream.close(interrupt)
    summary = stream.summary()
    if summary.unpaired:
        log.warning("%d pictures had no partner within --max-skew, and were left out.", summary.unpaired)
    return summary


def _describe_cameras(frame: Frame, folder: Path, rig: list[Path], *, asked: bool) -> None:
    if frame.projections is not None:
        for name in info_files.FILES:
            refuse_overwrite(folder / name, *rig)
        info_files.write_camera_info(folder, frame.projections, frame.pair.size, frame.rotations)
    elif asked:
        raise DiffssrError(NO_GEOMETRY)
    elif (folder / info_files.FILES[0]).exists():
        log.warning("%s is from an earlier run, and does not describe this output. Delete it.", folder)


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
