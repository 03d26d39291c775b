"""`open_stream`, `run_stream` and `calibrate_rig`: a source, a rig and a model joined."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

from diffssr.core.errors import DiffssrError, redacted
from diffssr.core.files import PathLike, refuse_overwrite
from diffssr.core.pair import Size, StereoPair
from diffssr.core.progress import progress
from diffssr.core.runner import Runner
from diffssr.formats.shipped import CAMERA_MODEL, DEFAULT_MODEL
from diffssr.live import cameras
from diffssr.live.frame import Frame
from diffssr.live.preview import Preview
from diffssr.live.recordings import FolderSource, OwnSource, VideoSource
from diffssr.live.settings import Capture
from diffssr.live.sinks import is_pipeline_sink, open_sink, unused
from diffssr.live.sources import CameraSource, Source
from diffssr.live.status import Summary
from diffssr.live.stream import Stream
from diffssr.rig import checkerboard
from diffssr.rig.rectifier import Rectifier, RigFiles
from diffssr.rig.robotics import write_camera_info
from diffssr.runtime.load import Backend, fixed_sizes, load_runner
from diffssr.runtime.tiling import MAX_DISPARITY

log = logging.getLogger(__name__)


def open_stream(
    source: PathLike | Source | Iterable[StereoPair],
    right: PathLike | None = None,
    *,
    model: PathLike | Runner | None = None,
    rig: RigFiles = (),
    capture: Capture | None = None,
    live: bool = False,
    raw: bool = False,
    resize: str | tuple[int, int] | None = None,
    tile: bool = False,
    baseline_mm: float | None = None,
    backend: Backend = "auto",
    variant: str | None = None,
    strip: int | None = None,
    max_disparity: int = MAX_DISPARITY,
) -> Stream:
    """Start upscaling a source. The model is `cam-x2` for a camera and `rt-x2` otherwise, unless given.

    `source` is `csi`, `usb`, `usb:N`, a URL, a GStreamer pipeline, a video, a folder of pairs or your own pairs;
    with `right` it is the left eye alone. A camera gives its newest pair and files drop nothing; `live` treats your
    own pairs as a camera's. `raw` passes pairs through untouched. The stream closes a Runner that it is given.
    """
    if raw and (rig or resize or model):
        raise DiffssrError("--raw records untouched pairs. Leave out --rig, --resize and --model.")
    rectifier, size = Rectifier(rig, baseline_mm=baseline_mm), None if resize is None else Size.of(resize)
    frames = _source(source, right, capture or Capture(), live=live)
    chosen = model or (CAMERA_MODEL if frames.live else DEFAULT_MODEL)
    sizes = fixed_sizes(chosen) if isinstance(chosen, (str, os.PathLike)) and not raw else []

    def open_runner(size: Size) -> Runner:
        if not isinstance(chosen, (str, os.PathLike)):
            return chosen
        if frames.live and sizes and size not in sizes and not tile:
            raise DiffssrError(
                f"The camera's views are {size}, and {chosen} is ready for {', '.join(map(str, sizes))}. "
                f"Scale them with --resize {sizes[0]}, pad or tile them with --tile (slower), or run "
                f"`diffssr deploy --size {size}` on a PC and give that bundle as --model."
            )
        return load_runner(
            chosen, backend=backend, size=size, strip=strip, variant=variant, max_disparity=max_disparity
        )

    stream = Stream(frames, None if raw else str(chosen))
    with ExitStack() as failing:
        failing.push(stream)
        first = stream.connect()
        rectifier = rectifier if rectifier.files or raw else frames.rig or rectifier
        shape = size or rectifier(first.pair).size
        stream.run(first, rectifier, None if raw else lambda: _Before(open_runner(shape), rectifier, size))
        failing.pop_all()
    return stream


class _Before(Runner):  # TRANSITION
    def __init__(self, inner: Runner, rectifier: Rectifier, resize: Size | None) -> None:
        self.inner, self.rectifier, self.resize = inner, rectifier, resize
        self.scale, self.size, self.backend, self.close = inner.scale, None, inner.backend, inner.close  # type: ignore[method-assign]

    def __call__(self, pair: StereoPair) -> StereoPair:
        import cv2

        lr = self.rectifier(pair)
        if self.resize:
            lr = StereoPair(*(cv2.resize(v, self.resize, interpolation=cv2.INTER_AREA) for v in (lr.left, lr.right)))  # type: ignore[arg-type]
        return self.inner(lr).greyed() if lr.is_grey() else self.inner(lr)


def run_stream(
    stream: Stream,
    output: PathLike | None = None,
    *,
    frames: int | None = None,
    preview: str | None = None,
    camera_info: PathLike | None = None,
) -> Summary:
    """Send a stream to a video, a folder of images or a GStreamer pipeline, until it ends or `frames` are out.

    `preview` is a HOST:PORT to serve a page at. With a rig, the output's `camera_info` files go into that folder,
    or beside the output. Ctrl-C ends a live stream normally.
    """
    source = stream.source
    if frames is not None and frames < 1:
        raise DiffssrError("--frames must be 1 or more.")
    if frames is not None:
        source.audio = None  # it would play on past the last frame
    output = unused(os.fspath(output), source) if output else None
    with ExitStack() as opened:
        write = opened.enter_context(open_sink(output, source)) if output else None
        page = opened.enter_context(closing(Preview(preview, stream.summary))) if preview else None
        total = min(filter(None, (frames, source.count)), default=None)
        bar = opened.enter_context(progress(islice(stream, frames), "streaming", "pair", total))
        try:
            for i, frame in enumerate(bar):
                if write:
                    write(frame)
                if page:
                    page.show(frame)
                if i == 0:
                    _describe_cameras(frame, camera_info, output, stream.rectifier.files)
                if source.live and i % 10 == 0 and not bar.disable:
                    bar.set_postfix_str(stream.status().line(), refresh=False)
        except KeyboardInterrupt:
            if not source.live:
                raise
    summary = stream.summary()
    if summary.unpaired:
        log.warning("%d pictures had no partner within --max-skew, and were left out.", summary.unpaired)
    return summary


def calibrate_rig(
    source: PathLike,
    right: PathLike | None = None,
    *,
    board: str | tuple[int, int],
    square_mm: float,
    output: PathLike,
    views: int = 25,
    capture: Capture | None = None,
) -> checkerboard.BoardCalibration:
    """Write an OpenCV rig file, in metres, from a source that shows a checkerboard of `board` inner corners."""
    corners = Size.of(board)
    with open_stream(source, right, capture=capture, raw=True) as stream:
        refuse_overwrite(output, *stream.source.files)
        return checkerboard.calibrate((frame.pair for frame in stream), corners, square_mm, Path(output), views)


def _describe_cameras(frame: Frame, folder: PathLike | None, output: str | None, rig: list[Path]) -> None:
    if frame.projections is None and folder is not None:
        raise DiffssrError(
            "--camera-info needs the cameras' geometry. Give --rig, and --baseline if its unit is unclear."
        )
    if folder is None and output and not is_pipeline_sink(output):
        folder = Path(output) if Path(output).is_dir() else Path(output).with_suffix(".camera_info")
    if folder is None:
        return
    if frame.projections is None:
        if Path(folder, "left.yaml").exists():
            log.warning("%s is from an earlier run, and does not describe %s. Delete it.", folder, output)
    else:
        for eye in ("left", "right"):
            refuse_overwrite(Path(folder, f"{eye}.yaml"), *rig)
        write_camera_info(Path(folder), frame.projections, frame.pair.size)


def _source(
    source: PathLike | Source | Iterable[StereoPair], right: PathLike | None, capture: Capture, *, live: bool
) -> Source:
    if isinstance(source, Source):
        return source
    if not isinstance(source, (str, os.PathLike)):
        return OwnSource(source, capture, live=live)
    names: list[PathLike] = ["csi:0", "csi:1"] if (source, right) == ("csi", None) else [source, *filter(None, [right])]
    found = [cameras.parse(name, capture, both_views=len(names) == 1) for name in names if isinstance(name, str)]
    if len(opened := [camera for camera in found if camera]) == len(names):
        return CameraSource(opened, capture)
    if opened:
        raise DiffssrError("One source is a camera and the other is a file. Give two of a kind.")
    for name in names:
        if not os.path.exists(name):
            raise DiffssrError(
                f"{redacted(os.fspath(name))} does not exist. Give a video, a folder, csi, usb:N, a URL or a pipeline."
            )
    paths = [Path(name) for name in names]
    return FolderSource(paths, capture) if paths[0].is_dir() else VideoSource(paths, capture)
