from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import diffssr
from diffssr.cli import network as n
from diffssr.cli import options as o
from diffssr.cli.output import emit
from diffssr.live.settings import WhiteBalance
from diffssr.runtime.tiling import MAX_DISPARITY

if TYPE_CHECKING:
    from diffssr.live.stream import Stream

EXAMPLE = "diffssr stream usb --rig rig.yml --preview -o run.mp4"
PREVIEW = "127.0.0.1:8080"
OUTPUT = "Output"

StreamModel = Annotated[
    str | None,
    o.option("MODEL", f"{o.MODEL_HELP} By default cam-x2 for a camera, else rt-x2.", o.MODEL, "--model", "-m"),
]
Tile = Annotated[bool, o.flag("--tile", "Tile a camera that is larger than a stored bundle or engine.", o.MODEL)]
Resize = Annotated[str | None, o.option("WxH", "Scale the views to this size before the model.", o.GEOMETRY)]
Balance = Annotated[
    WhiteBalance | None,
    o.option(
        "NAME",
        "One fixed white balance for both CSI eyes, such as fluorescent. With --exposure it is daylight unless given.",
        o.CAMERA,
    ),
]
Sink = Annotated[
    str | None, o.option("SINK", "A video, an .mcap, a folder or a GStreamer pipeline.", OUTPUT, "--output", "-o")
]
Preview = Annotated[bool, o.flag("--preview", f"Serve a page that shows the stream, at {PREVIEW}.", OUTPUT)]
PreviewAt = Annotated[str | None, o.option("HOST:PORT", "Serve that page here instead.", OUTPUT)]
Frames = Annotated[int | None, o.option("N", "Stop after this many pairs.", OUTPUT)]
Raw = Annotated[bool, o.flag("--raw", "Record the pairs untouched, for `rig` or for training.", OUTPUT)]
CameraInfo = Annotated[Path | None, o.option("DIR", "The folder for the output's camera_info files.", OUTPUT)]
KeepTopics = Annotated[bool, o.flag("--keep-topics", "From a bag to an .mcap, copy the other topics too.", OUTPUT)]


def command(
    source: o.Source,
    right: o.Right = None,
    output: Sink = None,
    preview: Preview = False,
    preview_at: PreviewAt = None,
    frames: Frames = None,
    raw: Raw = False,
    camera_info: CameraInfo = None,
    keep_topics: KeepTopics = False,
    rig: o.Rig = None,
    baseline: o.Baseline = None,
    rectify: o.Rectify = "after",
    roi: o.Roi = None,
    resize: Resize = None,
    top_bottom: o.TopBottom = False,
    swap: o.Swap = False,
    topics: o.Topics = None,
    capture_size: o.CaptureSize = None,
    fps: o.Fps = None,
    sensor_mode: o.SensorMode = None,
    flip: o.Flip = 0,
    exposure: o.Exposure = None,
    gain: o.Gain = None,
    white_balance: Balance = None,
    max_skew: o.MaxSkew = None,
    timeout: o.Timeout = 20,
    model: StreamModel = None,
    denoise: o.Denoise = None,
    backend: o.Backend = "auto",
    variant: o.Variant = None,
    tile: Tile = False,
    max_disparity: o.MaxDisparity = MAX_DISPARITY,
    strip: o.Strip = None,
    net_layout: n.NetLayout = None,
    net_scale: n.NetScale = None,
    net_multiple: n.NetMultiple = None,
    net_range: n.NetRange = None,
    as_json: o.Json = False,
) -> None:
    """Upscale a live stereo camera, or a recording."""
    from diffssr.live.run import NO_GEOMETRY, check_outputs

    def check(stream: Stream) -> None:
        check_outputs(stream.source, output, frames=frames, keep_topics=keep_topics)
        if camera_info and not (rig or (stream.source.rig and stream.source.rig.has_rig)):
            raise diffssr.DiffssrError(NO_GEOMETRY)

    capture = diffssr.Capture(
        size=capture_size, fps=fps, sensor_mode=sensor_mode, flip=flip, exposure_ms=exposure, gain=gain,
        white_balance=white_balance, top_bottom=top_bottom, swap=swap, max_skew_ms=max_skew, timeout=timeout,
    )  # fmt: skip
    with diffssr.open_stream(
        source, right, model=n.wrapped(model, net_layout, net_scale, net_multiple, net_range), rig=rig or (),
        capture=capture, raw=raw, resize=resize, tile=tile, baseline_mm=baseline, backend=backend, variant=variant,
        strip=strip, max_disparity=max_disparity, roi=roi, rectify=rectify, denoise=denoise, topics=topics,
        preview=preview_at or (PREVIEW if preview else None), on_start=check,
    ) as stream:  # fmt: skip
        summary = diffssr.run_stream(stream, output, frames=frames, camera_info=camera_info, keep_topics=keep_topics)
    pairs = "1 pair" if summary.frames == 1 else f"{summary.frames} pairs"
    emit(as_json, summary, f"{pairs} with {summary.backend}: {summary.line()}.")
