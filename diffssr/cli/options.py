"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

MODEL_HELP = "A shipped name such as rt-x2 or bicubic-x2, a checkpoint, an .onnx, an .engine or a bundle."
SOURCE_HELP = "csi, usb, usb:N, a URL, a GStreamer pipeline, a video or a folder of pairs."
CAMERA = "Camera"

Weights = Annotated[str, Argument(help="A shipped name such as rt-x2, or a checkpoint.")]
Model = Annotated[str, Option("--model", "-m", help=MODEL_HELP)]
Source = Annotated[str, Argument(help=SOURCE_HELP)]
Right = Annotated[str | None, Argument(help="The right eye, if the first argument is the left eye alone.")]
Size = Annotated[str, Option(metavar="WxH", help="One view's input size, width first.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Strip = Annotated[int | None, Option(help="SSCAM's strip height, which the authors' checkpoints do not record.")]
Data = Annotated[Path | None, Option(help="A folder of stereo pairs, or a side-by-side video.")]
Rig = Annotated[list[Path] | None, Option(help="A rig file to rectify by. Give it twice for one file a camera.")]
Sm = Annotated[int | None, Option(help="Compile for a desktop GPU that is not here, such as 86. Needs the rtx extra.")]
Method = Annotated[Literal["minmax", "percentile", "entropy"], Option(help="How INT8 ranges are chosen.")]
Backend = Annotated[Literal["auto", "pytorch", "onnxruntime", "tensorrt"], Option(help="What runs the model.")]
Variant = Annotated[
    Literal["int8", "fp16", "unfused"] | None,
    Option("--precision", help="Which of a bundle's graphs to use. It then fails rather than falls back."),
]
MaxDisparity = Annotated[int, Option(help="The largest disparity in input pixels. Tiles overlap by it.")]
Seconds = Annotated[float, Option(help="The most time that one measurement takes.")]
TopBottom = Annotated[bool, Option("--top-bottom", help="The views are one above the other.")]
Swap = Annotated[bool, Option("--swap", help="The right view comes first.")]

CaptureSize = Annotated[str | None, Option(metavar="WxH", help="One view's size.", rich_help_panel=CAMERA)]
Fps = Annotated[float | None, Option(help="Frames a second.", rich_help_panel=CAMERA)]
SensorMode = Annotated[int | None, Option(help="A CSI sensor's mode.", rich_help_panel=CAMERA)]
Flip = Annotated[int, Option(help="As nvvidconv's flip-method: 2 is half a turn.", rich_help_panel=CAMERA)]
Exposure = Annotated[
    float | None, Option(metavar="MS", help="One fixed exposure for both eyes.", rich_help_panel=CAMERA)
]
Gain = Annotated[float | None, Option(help="One fixed gain for both eyes.", rich_help_panel=CAMERA)]
MaxSkew = Annotated[
    float | None,
    Option(metavar="MS", help="Drop pairs further apart. By default half a frame.", rich_help_panel=CAMERA),
]
Timeout = Annotated[float, Option(help="Give up after this many seconds without a pair.", rich_help_panel=CAMERA)]
