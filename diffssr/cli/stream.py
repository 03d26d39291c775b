from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit

if TYPE_CHECKING:
    from diffssr.live.stream import Stream

EXAMPLE = "diffssr stream usb --rig rig.yml --preview -o run.mp4"

StreamModel = Annotated[
    str | None,
    o.option("MODEL", f"{o.MODEL_HELP} By default cam-x2 for a camera, else rt-x2.", o.MODEL, "--model", "-m"),
]
Sink = Annotated[
    str | None, o.option("SINK", "A video, an .mcap, a folder or a GStreamer pipeline.", o.OUTPUT, "--output", "-o")
]
Raw = Annotated[bool, o.flag("--raw", "Record the pairs untouched, for `rig` or for training.", o.OUTPUT)]
CameraInfo = Annotated[Path | None, o.option("DIR", "The folder for the output's camera_info files.", o.OUTPUT)]
KeepTopics = Annotated[
    bool | None,
    o.flag("--keep-topics/--no-keep-topics", "From a bag to an .mcap, the other topics are kept by default.", o.OUTPUT),
]


def command(
    source: o.Source,
    right: o.Right = None,
    output: Sink = None,
    *,
    frames: o.Frames = None,
    raw: Raw = False,
    camera_info: CameraInfo = None,
    keep_topics: KeepTopics = None,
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
    from diffssr.live.run import NO_GEOMETRY, check_outputs

    def check(stream: Stream) -> None:
        check_outputs(stream.source, output, frames=frames, keep_topics=keep_topics)
        if camera_info and not (geometry.rig or (stream.source.rig and stream.source.rig.has_rig)):
            raise diffssr.DiffssrError(NO_GEOMETRY)

    options = reading.arguments(camera) | live.arguments() | vars(geometry) | vars(running)
    with diffssr.open_stream(source, right, model=network.wrap(model), raw=raw, on_start=check, **options) as stream:
        summary = diffssr.run_stream(stream, output, frames=frames, camera_info=camera_info, keep_topics=keep_topics)
    pairs = "1 pair" if summary.frames == 1 else f"{summary.frames} pairs"
    emit(as_json, summary, f"{pairs} with {summary.backend}: {summary.line()}.")
