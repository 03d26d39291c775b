"""GStreamer pipelines, as text and as processes. Only numbers are ever put into one."""

from __future__ import annotations

import glob
import io
import os
import re
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import cv2

from diffssr.core.errors import DiffssrError, redacted

REMEDY = (
    "Run `pip uninstall opencv-python opencv-python-headless`, then use the system's OpenCV (JetPack's, or "
    "`sudo apt install python3-opencv`) from a venv made with --system-site-packages."
)
REMEDIES = {
    "nvarguscamerasrc": "CSI cameras need a Jetson, and `sudo apt install nvidia-l4t-gstreamer`.",
    "gdppay": "Run `sudo apt install gstreamer1.0-plugins-bad`.",
    "nvv4l2h264enc": "Without a hardware encoder, which an Orin Nano lacks, use x264enc.",
}
# Given the choice, videoconvert leaves a grey camera grey.
TO_APPSINK = "videoconvert ! video/x-raw,format={BGR,GRAY8} ! appsink sync=false max-buffers=1"
WORD = r'(?:"(?:\\.|[^"\\])*"|\\.|\S)+'
FILE_URI = r"(?i)file:(?://[^/]*)?([^?]*)"
# A property's value, or a URI in an element's place. They may overlap, as in a nested pipeline.
VALUE = rf"(?:=\s*|(?=\bfile:))(?=('[^']*'|{WORD}))"


def available() -> bool:
    return bool(re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()))


def prepare(pipeline: str) -> None:
    """Check that OpenCV can read from a pipeline at all."""
    if not available():
        raise DiffssrError(f"This OpenCV has no GStreamer, which a source pipeline needs: pip's has none. {REMEDY}")
    check_elements(pipeline)  # OpenCV can wait for ever on a pipeline that lacks one
    if redacted(pipeline) != pipeline:  # OpenCV's own warnings would quote the password
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def check_elements(pipeline: str) -> None:
    elements = re.findall(r"(?:^|!)\s*([a-z]\w*)(?=[\s!]|$)", re.sub(r'"[^"]*"', "", pipeline))
    for name in elements if shutil.which("gst-inspect-1.0") else ():
        # By default --exists also wants GStreamer's own version of a plugin, which NVIDIA's do not have.
        command = ["gst-inspect-1.0", "--exists", "--atleast-version=0.0", name]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            remedy = REMEDIES.get(name, "Check its spelling, or install its plugin. If it is a path, begin it with ./")
            raise DiffssrError(f"GStreamer has no `{name}` element here. {remedy}")


def files(pipeline: str) -> tuple[Path, ...]:
    """The existing files that it may open. Elements name theirs by many properties, so every value counts."""
    names = set()
    for value in re.findall(VALUE, pipeline, re.IGNORECASE) + re.findall(VALUE, _unescaped(pipeline), re.IGNORECASE):
        for name in (_unescaped(value), _unescaped(value).strip("\"'")):
            names.add(unquote(name_in_uri[1]) if (name_in_uri := re.match(FILE_URI, name)) else name)
    numbered = (path for name in names for path in _numbered(name))
    return tuple(map(Path, sorted(filter(os.path.isfile, {*names, *numbered}))))


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def _numbered(name: str) -> list[str]:
    """The files that a pattern such as `%05d.png` stands for."""
    parts = [part.replace("%%", "%") for part in re.split(r"%[\d.]*[diu]", name)]
    pattern = " *[0-9]+".join(map(re.escape, parts))
    return [path for path in glob.glob("*".join(map(glob.escape, parts))) if re.fullmatch(pattern, path)]


def is_pipeline(text: str) -> bool:
    return bool(re.match(r"\s*[a-z][a-z0-9]*(\s.*)?!", text, re.DOTALL))


def is_finite(pipeline: str) -> bool:
    """OpenCV cannot tell an end from a fault, so the pipeline's text decides."""
    return bool(re.search(r"filesrc\b|\bnum-buffers\s*=|\buri\s*=\s*.?file:", pipeline))


def is_live(pipeline: str) -> bool:
    return not is_finite(pipeline) or bool(
        re.search(r"is-live\s*=\s*(true|1)|v4l2src|nvarguscamerasrc|rtspsrc|udpsrc", pipeline)
    )


def for_capture(pipeline: str) -> str:
    # A capture thread empties the sink at once, so that every drop happens where it is counted.
    return pipeline if re.search(r"!\s*appsink\b", pipeline) else f"{pipeline} ! {TO_APPSINK}"


class Launch:
    """A pipeline in a process of its own. What it prints is kept, and shown to `listen` line by line."""

    def __init__(self, pipeline: str, *options: str, listen: Callable[[str], object] = len, **popen: Any) -> None:
        if not shutil.which("gst-launch-1.0"):
            raise DiffssrError(
                "There is no gst-launch-1.0 to run the pipeline. Run `sudo apt install gstreamer1.0-tools`."
            )
        check_elements(pipeline)
        unbuffered = ["stdbuf", "-oL"] if shutil.which("stdbuf") else []
        self.process = subprocess.Popen(
            [*unbuffered, "gst-launch-1.0", "--no-fault", *options, "--", *re.findall(WORD, pipeline)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"LANGUAGE": "en"},
            start_new_session=True,  # which keeps Ctrl-C away: we end it ourselves, in good order
            restore_signals=False,  # with no SIGPIPE it does so too if we are killed
            **popen,
        )
        self._faults: deque[str] = deque(maxlen=20)
        self._reader = threading.Thread(target=self._read, args=(listen,), daemon=True)
        self._reader.start()

    def _read(self, listen: Callable[[str], object]) -> None:
        assert self.process.stdout
        with io.TextIOWrapper(self.process.stdout, errors="replace") as lines:
            for line in lines:
                listen(line)
                if re.match(r"ERROR|WARNING|Error generated|ARGUS_ERROR|\(Argus\) Error", line):
                    self._faults.append(line.strip())

    def wait(self, seconds: float) -> bool:
        """Whether it ends by itself in that time. If not, it is killed."""
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        finally:
            self.process.kill()
            self.process.wait()
        return True

    def faults(self) -> list[str]:
        """Its errors and warnings, once it has ended."""
        self._reader.join(1)
        return list(self._faults)
