"""A Jetson's CSI cameras, each read by a process of its own.

NVIDIA's element connects to its daemon once for the life of a process, prints to standard output, and gives the reason
for a failure only in what it prints.
"""

from __future__ import annotations

import logging
import re
import signal
import socket
import subprocess
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import get_args

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.live.frame import Shot, clock_ns
from diffssr.live.gstreamer import Launch
from diffssr.live.settings import Capture, WhiteBalance

log = logging.getLogger(__name__)

ELEMENT, DEFAULT_SIZE, DEFAULT_FPS = "nvarguscamerasrc", Size(640, 360), 30
# The muxer puts each picture's length ahead of it.
TO_SOCKET = "videoconvert ! video/x-raw,format=BGRx ! multipartmux name=pictures ! fdsink sync=false fd={}"
APPSINK = r"(?:video/x-raw[^!]*\bBGR\b[^!]*!\s*)?appsink\b(?:\s+[\w-]+\s*=\s*\S+)*"
MAX_SQUEEZE, RELEASE_SECONDS = 1.03, 3
RESTART = "`sudo systemctl restart nvargus-daemon`"
REMEDIES = {
    "No cameras available|Invalid camera device": (
        "With the power off, check the ribbon cable. Enable the sensor with `sudo /opt/nvidia/jetson-io/jetson-io.py`. "
        f"If it worked before, run {RESTART}."
    ),
    "Invalid sensor mode|Frame Rate specified": "Choose a --sensor-mode and an --fps that it has.",
    "CaptureSession": f"Close any other program that uses it, or run {RESTART}.",
    "": f"Check the ribbon cable, and run {RESTART}.",
}


@dataclass
class _Printed:
    """What the element and gst-launch say as they start."""

    modes: list[tuple[Size, int]] = field(default_factory=list)  # each with its highest rate
    mode: int = -1  # the one in use
    size: Size = DEFAULT_SIZE  # of the pictures, once `sized` is set
    sized: threading.Event = field(default_factory=threading.Event)

    def listen(self, line: str) -> None:
        if match := re.search(r"(\d+) x (\d+) FR = (\d+)[.,](\d)", line):
            self.modes.append((Size(int(match[1]), int(match[2])), int(match[3]) + (match[4] >= "5")))
        elif match := re.search(r"Camera mode\s*= (\d+)", line):
            self.mode = int(match[1])
        elif re.search(r":pictures\.\w+:sink.*caps = ", line):
            sides = dict(re.findall(r"\b(width|height)=\(int\)(\d+)", line))
            if len(sides) == 2:
                self.size = Size(int(sides["width"]), int(sides["height"]))
                self.sized.set()


class Sensor:
    def __init__(self, number: int, capture: Capture, size: Size) -> None:
        self._number, self._capture, self._size, self._name = number, capture, size, f"csi:{number}"
        self._fps = max(round(capture.fps or DEFAULT_FPS), 1)  # the element would cut 29.97 to 29
        self._mode, self._settled = capture.sensor_mode, False
        if capture.fps not in (None, self._fps):
            log.warning("%s takes whole rates only, and runs at %d frames a second.", self._name, self._fps)
        if capture.exposure_ms is not None and capture.gain is None:
            log.info("%s still sets its own gain. Give --gain too, for the same brightness in both eyes.", self._name)

    def pipeline(self) -> str:
        capture, size, source = self._capture, self._size, f"{ELEMENT} sensor-id={self._number:d}"
        if self._mode is not None:
            source += f" sensor-mode={self._mode:d}"
        if capture.exposure_ms is not None:
            nanoseconds = round(capture.exposure_ms * 1e6)
            source += f' exposuretimerange="{nanoseconds} {nanoseconds}"'
        if capture.gain is not None:
            source += f' gainrange="{capture.gain:g} {capture.gain:g}" ispdigitalgainrange="1 1"'
        # Each sensor's own control loop would tint the two differently, and the element has no shared one.
        if white := capture.white_balance or (capture.exposure_ms and "daylight"):
            source += f" wbmode={get_args(WhiteBalance).index(white) + 1}"  # the element's order, after "off"
        return (
            f"{source} ! video/x-raw(memory:NVMM),width={size.width},height={size.height},format=NV12,"
            f"framerate={self._fps}/1 ! nvvidconv flip-method={capture.flip:d} ! video/x-raw,format=BGRx"
        )

    def connect(self) -> Generator[Shot, None, None]:
        printed = _Printed()
        with closing(shots(self.pipeline(), self._name, self._capture.timeout, printed)) as pictures:
            for shot in pictures:
                if not self._settled and self._changed_mode(printed):
                    break
                yield shot
            else:
                return
        yield from self.connect()

    def _changed_mode(self, printed: _Printed) -> bool:
        """The element takes the narrowest mode that is large enough, whatever its shape, and scales it to our size."""
        self._settled, wanted = True, self._size

        def has_shape(size: Size) -> bool:
            return 1 / MAX_SQUEEZE < size.width * wanted.height / (size.height * wanted.width) < MAX_SQUEEZE

        if not 0 <= printed.mode < len(printed.modes) or has_shape(taken := printed.modes[printed.mode][0]):
            return False
        cause = f"{self._name} would squeeze mode {printed.mode} ({taken}) into {wanted}"
        fitting = [
            (size, number)
            for number, (size, fps) in enumerate(printed.modes)
            if has_shape(size) and size.width >= wanted.width and fps >= self._fps
        ]
        if self._mode is not None or not fitting:
            remedy = "Choose a --capture-size, --sensor-mode and --fps that go together."
            log.warning("%s. %s%s", cause.replace("would squeeze", "squeezes"), remedy, _listed(printed))
            return False
        size, self._mode = min(fitting)
        remedy = f"A rig that was made in the other mode needs --sensor-mode {printed.mode}."
        log.warning("%s, so it uses mode %d (%s). %s", cause, self._mode, size, remedy)
        return True


def shots(pipeline: str, name: str, timeout: float, printed: _Printed | None = None) -> Generator[Shot, None, None]:
    """The pictures of a pipeline that holds the element. Closing the generator releases the camera."""
    printed, count, (ours, theirs) = printed or _Printed(), 0, socket.socketpair()
    with ours:
        with theirs:
            end = TO_SOCKET.format(theirs.fileno())
            whole, had_appsink = re.subn(APPSINK, end, pipeline)
            whole = whole if had_appsink else f"{pipeline} ! {end}"
            launch = Launch(whole, "-v", listen=printed.listen, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        try:
            ours.settimeout(timeout * 3 / 4)  # so that this message comes before the stream's own
            with ours.makefile("rb") as stream, suppress(TimeoutError):
                while shot := _next_shot(stream, printed):
                    count += 1
                    ours.settimeout(timeout / 4)
                    yield shot
        finally:
            launch.process.send_signal(signal.SIGINT)  # if it is killed, the daemon may keep the camera locked
            launch.wait(RELEASE_SECONDS)
    faults = launch.faults()
    if faults or not count:
        # What it knows of is the cause, and what follows that is only its effect.
        known = ((fault, REMEDIES[key]) for key in REMEDIES for fault in faults if re.search(key, fault))
        cause, remedy = next(known, ("it gave no picture", REMEDIES[""]))
        cause = re.sub(r"^.*Error generated\..*?:\s*\d+ ", "", cause)
        raise DiffssrError(f"Cannot read {name}: {cause.rstrip('.')}. {remedy}{_listed(printed)}")


def _next_shot(stream: BufferedIOBase, printed: _Printed) -> Shot | None:
    """None at the end."""
    for line in stream:
        if line.startswith(b"Content-Length:"):
            ns, length = clock_ns(), int(line.partition(b":")[2])
            stream.readline()
            if len(data := stream.read(length)) < length:
                break
            if not printed.sized.wait(RELEASE_SECONDS) or length != 4 * printed.size.width * printed.size.height:
                raise DiffssrError("The camera's pictures are not of the size that it states. Try another size.")
            image = np.frombuffer(data, np.uint8).reshape(*printed.size[::-1], 4)
            return Shot(np.asarray(cv2.cvtColor(image, cv2.COLOR_BGRA2RGB), np.uint8), ns)
    return None


def _listed(printed: _Printed) -> str:
    modes = [f"{number} is {size} at up to {fps} fps" for number, (size, fps) in enumerate(printed.modes)]
    return f" Of its modes, {', '.join(modes)}." if modes else ""
