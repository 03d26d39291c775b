"""Single options that several commands share. Those that go together are in `groups`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

WEIGHTS_HELP = "A shipped name such as rt-x2, a checkpoint, or your own network as FILE.py:NAME."
MODEL_HELP = "A shipped name such as rt-x2 or bicubic-x2, a checkpoint, FILE.py:NAME, an .onnx, an .engine or a bundle."
SOURCE_HELP = "csi, usb, usb:N, a URL, a GStreamer pipeline, a video, a bag or a folder of pairs."
# The panels of --help.
CAMERA, GEOMETRY, INPUT, MODEL = "Camera", "Rig and framing", "Input", "Model"
NETWORK, OUTPUT = "Your own network", "Output"


def option(metavar: str, text: str, panel: str | None = None, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def flag(name: str, text: str, panel: str | None = None) -> Any:
    return Option(name, help=text, rich_help_panel=panel)


Weights = Annotated[str, Argument(metavar="MODEL", help=WEIGHTS_HELP)]
Source = Annotated[str, Argument(metavar="SOURCE", help=SOURCE_HELP)]
Right = Annotated[str | None, Argument(metavar="RIGHT", help="The right eye, if the first is the left eye alone.")]
Size = Annotated[str, option("WxH", "One view's input size, width first.")]
Output = Annotated[Path, option("PATH", "Where to write.", None, "--output", "-o")]
Json = Annotated[bool, flag("--json", "Print one JSON object on standard output.")]
Data = Annotated[Path | None, option("PATH", "A folder of stereo pairs, a video of both views or a bag.")]
Sm = Annotated[int | None, option("N", "Compile for a desktop GPU that is not here, such as 86. Needs the rtx extra.")]
Method = Annotated[
    Literal["minmax", "percentile", "entropy"], option("minmax|percentile|entropy", "How INT8 ranges are chosen.")
]
Seconds = Annotated[float, option("S", "The most time that one measurement takes.")]

Model = Annotated[str, option("MODEL", MODEL_HELP, MODEL, "--model", "-m")]
Strip = Annotated[int | None, option("ROWS", "SSCAM's strip height, which the authors' files do not record.", MODEL)]
Variant = Annotated[
    Literal["int8", "fp16", "unfused"] | None,
    option("int8|fp16|unfused", "Which graph to use. It then fails rather than falls back.", MODEL, "--precision"),
]
Denoise = Annotated[
    float | None, option("SIGMA", "The noise to remove, in levels; 0 is none. By default it is estimated.", MODEL)
]

Rig = Annotated[
    list[Path] | None, option("FILE", "A rig file to rectify by. Give it twice for one file a camera.", GEOMETRY)
]
Rectify = Annotated[
    Literal["after", "before"], option("after|before", "Rectify after the network, or before it.", GEOMETRY)
]
Roi = Annotated[str | None, option("X,Y,W,H", "Upscale only this part of the rectified views.", GEOMETRY)]
Qp = Annotated[
    int | None, option("0..51", "A video's H.264 quantiser. Higher is smaller, with less detail. By default 6.", OUTPUT)
]
KeepTopics = Annotated[
    bool | None,
    flag("--keep-topics/--no-keep-topics", "From a bag to an .mcap, the other topics are kept by default.", OUTPUT),
]
Frames = Annotated[int | None, option("N", "Stop after this many pairs.", OUTPUT)]
