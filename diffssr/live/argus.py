"""A Jetson's CSI cameras, each read by a process of its own.

NVIDIA's element connects to its daemon once for the life of a process, prints to standard output, and gives the reason
for a failure only in what it prints.
"""

from __future__ import annotations

import logging
import math
import re
import signal
import socket
import struct
import subprocess
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import get_args

import cv2
import numpy as np

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.data.capture import Capture, WhiteBalance
from diffssr.live.frame import Shot, clock_ns
from diffssr.live.gstreamer import Launch

log = logging.getLogger(__name__)

ELEMENT, DEFAULT_SIZE, DEFAULT_FPS = "nvarguscamerasrc", Size(640, 360), 30
# The GStreamer Data Protocol sends the caps, and then each buffer with its time.
TO_SOCKET = "videoconvert ! video/x-raw,format=BGRx ! gdppay crc-header=false ! fdsink sync=false fd={}"
GDP_HEADER = struct.Struct(">4xHIQ44x")  # a packet's type, its payload's length and its timestamp
GDP_BUFFER, GDP_CAPS, NO_TIME = 1, 2, 2**64 - 1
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
    """What the element says as it starts."""

    modes: list[tuple[Size, int]] = field(default_factory=list)  # each with its highest rate
    mode: int = -1  # the one in use

    def listen(self, line: str) -> None:
        if match := re.search(r"(\d+) x (\d+) FR = (\d+)[.,](\d)", line):
            self.modes.append((Size(int(match[1]), int(match[2])), int(match[3]) + (match[4] >= "5")))
        elif match := re.search(r"Camera mode\s*= (\d+)", line):
            self.mode = int(match[1])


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
            launch = Launch(whole, listen=printed.listen, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        try:
            ours.settimeout(timeout * 3 / 4)  # so that this message comes before the stream's own
            with ours.makefile("rb") as stream, suppress(TimeoutError):
                for shot in _received(stream):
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


def _received(stream: BufferedIOBase) -> Iterator[Shot]:
    """Each picture, stamped with its buffer's time, which follows the sensor's clock and not our scheduling."""
    # A buffer's time counts from the start of its own pipeline. No picture arrives before it is taken, so the
    # one that arrived soonest after its time tells best when that start was.
    start_ns = NO_TIME
    shape = 0, 0, 4
    while len(header := stream.read(GDP_HEADER.size)) == GDP_HEADER.size:
        arrived_ns = clock_ns()
        kind, length, buffer_ns = GDP_HEADER.unpack(header)
        if len(payload := stream.read(length)) < length:
            return
        if kind == GDP_CAPS:
            sides = dict(re.findall(rb"\b(width|height)=\(int\)(\d+)", payload))
            shape = int(sides[b"height"]), int(sides[b"width"]), 4
        elif kind == GDP_BUFFER:
            if length != math.prod(shape):
                raise DiffssrError("The camera's pictures are not of the size that it states. Try another size.")
            image = cv2.cvtColor(np.frombuffer(payload, np.uint8).reshape(shape), cv2.COLOR_BGRA2RGB)
            if buffer_ns != NO_TIME:
                start_ns = min(start_ns, arrived_ns - buffer_ns)
            yield Shot(np.asarray(image, np.uint8), arrived_ns if buffer_ns == NO_TIME else start_ns + buffer_ns)


def _listed(printed: _Printed) -> str:
    modes = [f"{number} is {size} at up to {fps} fps" for number, (size, fps) in enumerate(printed.modes)]
    return f" Of its modes, {', '.join(modes)}." if modes else ""
