"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

WEIGHTS_HELP = "A shipped name such as rt-x2, a checkpoint, or your own network as FILE.py:NAME."
MODEL_HELP = "A shipped name such as rt-x2 or bicubic-x2, a checkpoint, FILE.py:NAME, an .onnx, an .engine or a bundle."
SOURCE_HELP = "csi, usb, usb:N, a URL, a GStreamer pipeline, a video, a bag or a folder of pairs."
# The panels of --help.
CAMERA, GEOMETRY, INPUT, MODEL = "Camera", "Rig and framing", "Input", "Model"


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
Data = Annotated[Path | None, option("PATH", "A folder of stereo pairs, a side-by-side video or a bag.")]
Sm = Annotated[int | None, option("N", "Compile for a desktop GPU that is not here, such as 86. Needs the rtx extra.")]
Method = Annotated[
    Literal["minmax", "percentile", "entropy"], option("minmax|percentile|entropy", "How INT8 ranges are chosen.")
]
Seconds = Annotated[float, option("S", "The most time that one measurement takes.")]

Model = Annotated[str, option("MODEL", MODEL_HELP, MODEL, "--model", "-m")]
Strip = Annotated[int | None, option("ROWS", "SSCAM's strip height, which the authors' files do not record.", MODEL)]
Backend = Annotated[
    Literal["auto", "pytorch", "onnxruntime", "tensorrt"],
    option("NAME", "What runs the model: auto, pytorch, onnxruntime or tensorrt.", MODEL),
]
Variant = Annotated[
    Literal["int8", "fp16", "unfused"] | None,
    option("int8|fp16|unfused", "Which graph to use. It then fails rather than falls back.", MODEL, "--precision"),
]
MaxDisparity = Annotated[int, option("PX", "The largest disparity in input pixels. Tiles overlap by it.", MODEL)]
Denoise = Annotated[
    float | None, option("SIGMA", "The noise to remove, in levels; 0 is none. By default it is estimated.", MODEL)
]

Rig = Annotated[
    list[Path] | None, option("FILE", "A rig file to rectify by. Give it twice for one file a camera.", GEOMETRY)
]
Baseline = Annotated[float | None, option("MM", "The baseline, if the rig's unit is unclear.", GEOMETRY)]
Rectify = Annotated[
    Literal["after", "before"], option("after|before", "Rectify after the network, or before it.", GEOMETRY)
]
Roi = Annotated[str | None, option("X,Y,W,H", "Upscale only this part of the rectified views.", GEOMETRY)]

TopBottom = Annotated[bool, flag("--top-bottom", "The views are one above the other.", INPUT)]
Swap = Annotated[bool, flag("--swap", "The right view comes first.", INPUT)]
Topics = Annotated[tuple[str, str] | None, option("LEFT RIGHT", "A bag's image topics, if it has several.", INPUT)]

CaptureSize = Annotated[str | None, option("WxH", "One view's size.", CAMERA)]
Fps = Annotated[float | None, option("RATE", "Frames a second.", CAMERA)]
SensorMode = Annotated[int | None, option("N", "A CSI sensor's mode.", CAMERA)]
Flip = Annotated[int, option("0..7", "As nvvidconv's flip-method: 2 is half a turn.", CAMERA)]
Exposure = Annotated[float | None, option("MS", "One fixed exposure for both eyes.", CAMERA)]
Gain = Annotated[float | None, option("X", "One fixed gain for both eyes.", CAMERA)]
MaxSkew = Annotated[float | None, option("MS", "Drop pairs further apart. By default half a frame.", CAMERA)]
Timeout = Annotated[float, option("S", "Give up after this many seconds without a pair.", CAMERA)]
