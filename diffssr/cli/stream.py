from __future__ import annotations

from pathlib import Path
from typing import Annotated

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit

EXAMPLE = "diffssr stream usb --rig rig.yml --preview -o run.mp4"

StreamModel = Annotated[
    str | None,
    o.option("MODEL", f"{o.MODEL_HELP} By default the best camera model that keeps up.", o.MODEL, "--model", "-m"),
]
Sink = Annotated[
    str | None, o.option("SINK", "A video, an .mcap, a folder or a GStreamer pipeline.", o.OUTPUT, "--output", "-o")
]
Raw = Annotated[bool, o.flag("--raw", "Record the pairs untouched, to a folder or an .mcap.", o.OUTPUT)]
CameraInfo = Annotated[Path | None, o.option("DIR", "The folder for the output's camera_info files.", o.OUTPUT)]


def command(
    source: o.Source,
    right: o.Right = None,
    output: Sink = None,
    *,
    frames: o.Frames = None,
    qp: o.Qp = None,
    raw: Raw = False,
    camera_info: CameraInfo = None,
    keep_topics: o.KeepTopics = None,
    geometry: g.RigOptions,
    reading: g.InputOptions,
    camera: g.CameraOptions,
    model: StreamModel = None,
    running: g.RunOptions,
    live: g.LiveOptions,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Upscale a live stereo camera, or a recording."""
    from diffssr.live.output import Output
    from diffssr.live.sinks import is_pipeline_sink

    sending = Output(output, frames, qp, camera_info, keep_topics)
    options = reading.arguments(camera) | live.arguments() | vars(geometry) | vars(running)
    options |= {"model": network.wrap(model), "raw": raw, "on_start": sending.check}
    with diffssr.open_stream(source, right, **options) as stream:
        summary = diffssr.run_stream(stream, **vars(sending))
    raw_how = "handed to the pipeline, with no model" if output and is_pipeline_sink(output) else "untouched"
    how = f"with {summary.model} on {summary.backend}" if summary.model else raw_how
    pairs = "1 pair" if summary.frames == 1 else f"{summary.frames} pairs"
    emit(as_json, summary, f"{pairs} {how}: {summary.line()}.")
