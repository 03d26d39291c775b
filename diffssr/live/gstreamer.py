"""GStreamer pipelines, as OpenCV reads from them and gst-launch writes to them. Only numbers are ever put into one."""

from __future__ import annotations

import re
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import cv2

from diffssr.core.errors import DiffssrError, redacted
from diffssr.core.pair import Size
from diffssr.live.settings import Capture

CSI_SIZE = Size(640, 360)
REMEDY = (
    "Run `pip uninstall opencv-python opencv-python-headless`, then use the system's OpenCV (JetPack's, or "
    "`sudo apt install python3-opencv`) from a venv made with --system-site-packages."
)
REMEDIES = {
    "nvarguscamerasrc": "CSI cameras need a Jetson, and `sudo apt install nvidia-l4t-gstreamer`.",
    "nvv4l2h264enc": "Without a hardware encoder, which an Orin Nano lacks, use x264enc.",
}
TO_APPSINK = "videoconvert ! video/x-raw,format=BGR ! appsink sync=false max-buffers=1"
WORD = r'(?:"(?:\\.|[^"\\])*"|\\.|\S)+'


def available() -> bool:
    return bool(re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()))


def prepare(pipeline: str) -> None:
    """Check that OpenCV can read from a pipeline at all."""
    if not available():
        raise DiffssrError(
            f"This OpenCV has no GStreamer, which CSI cameras and pipelines need: pip's has none. {REMEDY}"
        )
    check_elements(pipeline)  # OpenCV can wait for ever on a pipeline that lacks one
    if redacted(pipeline) != pipeline:  # OpenCV's own warnings would quote the password
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def check_elements(pipeline: str) -> None:
    elements = re.findall(r"(?:^|!)\s*([a-z]\w*)(?=[\s!]|$)", re.sub(r'"[^"]*"', "", pipeline))
    for name in elements if shutil.which("gst-inspect-1.0") else ():
        # By default --exists also wants GStreamer's own version of a plugin, which NVIDIA's do not have.
        command = ["gst-inspect-1.0", "--exists", "--atleast-version=0.0", name]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            remedy = REMEDIES.get(name, "Check its spelling, or install its plugin.")
            raise DiffssrError(f"GStreamer has no `{name}` element here. {remedy}")


def files(pipeline: str) -> tuple[Path, ...]:
    """What its `location` properties name."""
    return tuple(Path(re.sub(r'\\(.)|"', r"\1", word)) for word in re.findall(rf"\blocation=({WORD})", pipeline))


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


def output_command(pipeline: str, size: Size, rate: Fraction) -> list[str]:
    """Feeds a pipeline RGB frames from standard input. OpenCV's writer would hide a failure, such as a full disk."""
    stride = 3 * size.width
    source = (
        f"fdsrc blocksize={stride * size.height} ! rawvideoparse format=rgb width={size.width} height={size.height} "
        f"plane-strides=<{stride}> frame-size={stride * size.height} framerate={rate.numerator}/{rate.denominator}"
    )
    rest = re.sub(r"^\s*appsrc[^!]*!", "", pipeline)
    return ["gst-launch-1.0", "--quiet", "--", *re.findall(WORD, f"{source} ! videoconvert ! {rest}")]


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
