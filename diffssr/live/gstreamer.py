"""GStreamer pipelines, as OpenCV takes them. Only numbers are ever put into one."""

from __future__ import annotations

import re
import shutil
import subprocess
from fractions import Fraction

import cv2

from diffssr.errors import DiffssrError, redacted
from diffssr.images import Size
from diffssr.live.settings import Capture

CSI_SIZE = Size(640, 360)
MEND = (
    "Run `pip uninstall opencv-python opencv-python-headless`, then use the system's OpenCV (JetPack's, or "
    "`sudo apt install python3-opencv`) from a venv made with --system-site-packages."
)
REMEDIES = {
    "nvarguscamerasrc": "CSI cameras need a Jetson, and `sudo apt install nvidia-l4t-gstreamer`.",
    "nvv4l2h264enc": "Without a hardware encoder, which an Orin Nano lacks, use x264enc.",
}
TO_APPSINK = "videoconvert ! video/x-raw,format=BGR ! appsink sync=false max-buffers=1"


def available() -> bool:
    return bool(re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()))


def prepare(pipeline: str) -> None:
    """Check that a pipeline can be opened at all."""
    if not available():
        raise DiffssrError(
            f"This OpenCV has no GStreamer, which CSI cameras and pipelines need: pip's has none. {MEND}"
        )
    # OpenCV can wait for ever on a pipeline that lacks an element.
    elements = re.findall(r"(?:^|!)\s*([a-z]\w*)(?=[\s!]|$)", re.sub(r'"[^"]*"', "", pipeline))
    for name in elements if shutil.which("gst-inspect-1.0") else ():
        if subprocess.run(["gst-inspect-1.0", "--exists", name], capture_output=True, check=False).returncode:
            remedy = REMEDIES.get(name, "Check its spelling, or install its plugin.")
            raise DiffssrError(f"GStreamer has no `{name}` element here. {remedy}")
    if redacted(pipeline) != pipeline:  # OpenCV's own warnings would quote the password
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def is_pipeline(text: str) -> bool:
    return bool(re.match(r"\s*[a-z][a-z0-9]*(\s.*)?!", text, re.DOTALL))


def is_finite(pipeline: str) -> bool:
    """OpenCV cannot tell an end from a fault, so the pipeline's text decides."""
    return bool(re.search(r"filesrc\b|\bnum-buffers=|\buri=.?file:", pipeline))


def is_live(pipeline: str) -> bool:
    return not is_finite(pipeline) or bool(
        re.search(r"is-live=(true|1)|v4l2src|nvarguscamerasrc|rtspsrc|udpsrc", pipeline)
    )


def for_capture(pipeline: str) -> str:
    # A capture thread empties the sink at once, so that every drop happens where it is counted.
    return pipeline if re.search(r"!\s*appsink\b", pipeline) else f"{pipeline} ! {TO_APPSINK}"


def for_output(pipeline: str) -> str:
    return pipeline if pipeline.lstrip().startswith("appsrc") else f"appsrc ! videoconvert ! {pipeline}"


def csi(sensor: int, capture: Capture, size: Size) -> str:
    rate = Fraction(capture.fps or 30).limit_denominator(1001)
    source = f"nvarguscamerasrc sensor-id={sensor:d}"
    if capture.sensor_mode is not None:
        source += f" sensor-mode={capture.sensor_mode:d}"
    if capture.exposure_ms is not None:  # each sensor's own control loop would brighten the two differently
        nanoseconds = round(capture.exposure_ms * 1e6)
        source += f' exposuretimerange="{nanoseconds} {nanoseconds}" ispdigitalgainrange="1 1"'
    if capture.exposure_ms is not None or capture.gain is not None:
        source += f' gainrange="{capture.gain or 1:g} {capture.gain or 1:g}"'
    return (
        f"{source} ! video/x-raw(memory:NVMM),width={size.width},height={size.height},format=NV12,"
        f"framerate={rate.numerator}/{rate.denominator} ! nvvidconv flip-method={capture.flip:d} ! "
        f"video/x-raw,format=BGRx ! {TO_APPSINK}"
    )
