from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit
from diffssr.runtime.tiling import MAX_DISPARITY

PREVIEW = "127.0.0.1:8080"


def command(
    source: o.Source,
    right: o.Right = None,
    model: Annotated[
        str | None, Option("--model", "-m", help=f"{o.MODEL_HELP} By default cam-x2 for a camera, else rt-x2.")
    ] = None,
    rig: o.Rig = None,
    output: Annotated[str | None, Option("--output", "-o", help="A video, a folder or a GStreamer pipeline.")] = None,
    preview: Annotated[bool, Option("--preview", help="Serve a page that shows the stream.")] = False,
    preview_at: Annotated[
        str | None, Option(metavar="HOST:PORT", help=f"Where to serve it; by default {PREVIEW}.")
    ] = None,
    frames: Annotated[int | None, Option(min=1, help="Stop after this many pairs.")] = None,
    raw: Annotated[bool, Option("--raw", help="Record the pairs untouched, for `rig` or for training.")] = False,
    resize: Annotated[str | None, Option(metavar="WxH", help="Scale the rectified views before the model.")] = None,
    tile: Annotated[bool, Option("--tile", help="Pad or tile a camera whose size is not the model's.")] = False,
    camera_info: Annotated[Path | None, Option(help="The folder for the output's camera_info files.")] = None,
    baseline: Annotated[float | None, Option(metavar="MM", help="The baseline, if the rig's unit is unclear.")] = None,
    top_bottom: o.TopBottom = False,
    swap: o.Swap = False,
    capture_size: o.CaptureSize = None,
    fps: o.Fps = None,
    sensor_mode: o.SensorMode = None,
    flip: o.Flip = 0,
    exposure: o.Exposure = None,
    gain: o.Gain = None,
    max_skew: o.MaxSkew = None,
    timeout: o.Timeout = 20,
    max_disparity: o.MaxDisparity = MAX_DISPARITY,
    backend: o.Backend = "auto",
    variant: o.Variant = None,
    strip: o.Strip = None,
    as_json: o.Json = False,
) -> None:
    """Upscale a live stereo camera, or a recording."""
    capture = diffssr.Capture(
        size=capture_size, fps=fps, sensor_mode=sensor_mode, flip=flip, exposure_ms=exposure, gain=gain,
        top_bottom=top_bottom, swap=swap, max_skew_ms=max_skew, timeout=timeout,
    )  # fmt: skip
    with diffssr.open_stream(
        source, right, model=model, rig=rig or (), capture=capture, raw=raw, resize=resize, tile=tile,
        baseline_mm=baseline, backend=backend, variant=variant, strip=strip, max_disparity=max_disparity,
    ) as stream:  # fmt: skip
        address = preview_at or (PREVIEW if preview else None)
        summary = diffssr.run_stream(stream, output, frames=frames, preview=address, camera_info=camera_info)
    emit(as_json, summary, f"{summary.frames} pairs with {summary.backend}: {summary.line()}.")
