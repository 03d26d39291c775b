"""One camera's connection: CSI through Argus, USB and pipelines through OpenCV, and URLs through FFmpeg."""

from __future__ import annotations

import itertools
import logging
import re
import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from diffssr.core.errors import DiffssrError, redacted
from diffssr.core.pair import Size
from diffssr.data.capture import Capture
from diffssr.data.video_tags import frame_pixels
from diffssr.live import argus, gstreamer
from diffssr.live.frame import SECOND, Shot, clock_ns, from_monotonic_ns

log = logging.getLogger(__name__)

V4L2_MANUAL_EXPOSURE = 1
GREY_FORMATS = [int.from_bytes(name, "little") for name in (b"GREY", b"Y800", b"Y8  ")]
READ_SHARE = 4  # one read may take a quarter of the timeout, which leaves time to reconnect


@dataclass(frozen=True)
class Camera:
    name: str  # safe to show
    connect: Callable[[], Generator[Shot, None, None]]  # closing the generator releases the camera
    size: Size | None  # that was asked for
    flip: int = 0  # still to be done
    live: bool = True
    finite: bool = False
    files: tuple[Path, ...] = ()  # that it reads


def parse(source: str, capture: Capture, *, both_views: bool) -> Camera | None:
    """The camera that a source names, or None for a file or a folder."""
    size = capture.picture_size(both_views=both_views)
    if match := re.fullmatch(r"csi:([0-9]{1,3})", source):
        size = size or replace(capture, size=argus.DEFAULT_SIZE).picture_size(both_views=both_views)
        assert size is not None
        turned = Size(*size[::-1]) if capture.flip % 2 else size
        return Camera(source, argus.Sensor(int(match[1]), capture, size).connect, turned)
    if match := re.fullmatch(r"usb(?::([0-9]{1,3}))?|(/dev/(?:video|v4l/).*)", source):
        # Only Linux has V4L2 and device files. Elsewhere OpenCV knows cameras by number.
        device = match[2] or (f"/dev/video{match[1] or 0}" if sys.platform == "linux" else int(match[1] or 0))
        name = device if isinstance(device, str) else source
        return Camera(name, partial(_usb, device, name, capture, size), size, capture.flip)
    name = redacted(source)
    if re.match(r"[a-zA-Z][a-zA-Z0-9+]*://", source):
        return Camera(name, partial(_url, source, name, capture), size, capture.flip)
    if gstreamer.is_pipeline(source) and not _exists(source):
        if argus.ELEMENT in source:
            connect = partial(argus.shots, source, name, capture.timeout)
        else:
            gstreamer.prepare(source)
            connect = partial(_pipeline, gstreamer.for_capture(source), name, capture)
        live, finite = gstreamer.is_live(source), gstreamer.is_finite(source)
        return Camera(name, connect, size, capture.flip, live, finite, gstreamer.files(source))
    return None


def _exists(source: str) -> bool:
    return len(source.encode(errors="replace")) < 255 and Path(source).exists()


def _pipeline(pipeline: str, name: str, capture: Capture) -> Generator[Shot, None, None]:
    # Before 4.7 OpenCV refuses these, and a hung read ends only with the stream's own timeout.
    timed = tuple(map(int, re.findall(r"\d+", cv2.__version__)[:2])) >= (4, 7)
    limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, round(1e3 * capture.timeout)]
    limits += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, round(1e3 * capture.timeout / READ_SHARE)]
    device = cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER, limits if timed else [])
    try:
        if not device.isOpened():
            raise DiffssrError(f"Cannot open {name}. Try it with gst-launch-1.0.")
        if gstreamer.is_live(pipeline):
            yield from _shots(device, clock_ns)
        else:  # a file arrives as fast as it decodes
            rate = capture.fps or max(device.get(cv2.CAP_PROP_FPS), 0) or 30
            yield from _shots(device, (round(i * SECOND / rate) for i in itertools.count()).__next__)
    finally:
        device.release()


def _usb(address: str | int, name: str, capture: Capture, size: Size | None) -> Generator[Shot, None, None]:
    v4l2 = isinstance(address, str)
    if capture.exposure_ms and not v4l2:
        raise DiffssrError("--exposure needs Linux for a USB camera. Set it in the camera's own software.")
    if v4l2 and not _exists(name):  # OpenCV would first print that V4L2 cannot capture by name
        raise DiffssrError(f"Cannot open {name}: no such device. Plug it in, or see `v4l2-ctl --list-devices`.")
    device = cv2.VideoCapture(address, cv2.CAP_V4L2 if v4l2 else cv2.CAP_ANY)
    try:
        if not device.isOpened():
            allowed = "you are in the `video` group" if v4l2 else "the system's privacy settings let programs use it"
            raise DiffssrError(f"Cannot open {name}. Check that it is plugged in and free, and that {allowed}.")
        device.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # for full rate over USB 2; a ZED declines
        wanted = dict(zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), size or (), strict=False))
        for key, value in {**wanted, **({cv2.CAP_PROP_FPS: capture.fps} if capture.fps else {})}.items():
            device.set(key, value)
        if capture.fps and abs((fps := device.get(cv2.CAP_PROP_FPS)) - capture.fps) > 0.5:
            log.warning("%s runs at %g frames a second, not the %g asked for.", name, fps, capture.fps)
        if capture.exposure_ms and not (
            device.set(cv2.CAP_PROP_AUTO_EXPOSURE, V4L2_MANUAL_EXPOSURE)
            and device.set(cv2.CAP_PROP_EXPOSURE, round(10 * capture.exposure_ms))  # V4L2 counts 0.1 ms
        ):
            log.warning("%s refused a fixed exposure, and keeps its own.", name)
        if capture.gain is not None and not device.set(cv2.CAP_PROP_GAIN, capture.gain):
            log.warning("%s refused a fixed gain, and keeps its own.", name)

        def stamp() -> int:
            """The driver's own time of capture, where it is on the monotonic clock."""
            now, driver = clock_ns(), from_monotonic_ns(round(device.get(cv2.CAP_PROP_POS_MSEC) * 1e6))
            return driver if 0 <= now - driver < SECOND else now

        yield from _shots(device, stamp, grey=device.get(cv2.CAP_PROP_FOURCC) in GREY_FORMATS)
    finally:
        device.release()


def _shots(device: Any, stamp: Callable[[], int], *, grey: bool = False) -> Generator[Shot, None, None]:
    """`grey` says that the camera is, though OpenCV may repeat its one channel three times."""
    while device.grab():
        time = stamp()
        decoded, image = device.retrieve()
        if decoded:
            planar = image.ndim == 2 and len(image) > device.get(cv2.CAP_PROP_FRAME_HEIGHT) > 0  # NV12 or I420
            if image.dtype != np.uint8 or image.shape[2:] == (2,) or planar:
                raise DiffssrError(
                    "The camera's pixels are not 8-bit BGR or grey. End the pipeline before its appsink."
                )
            if image.ndim == 3:
                image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if grey else cv2.COLOR_BGR2RGB)
            yield Shot(image, time)


def _url(url: str, name: str, capture: Capture) -> Generator[Shot, None, None]:
    # Probing and reordering are what make an RTSP picture seconds old.
    options = {"rtsp_transport": "tcp", "flags": "low_delay", "analyzeduration": "200000", "max_delay": "100000"}
    try:
        with av.open(url, options=options, timeout=(capture.timeout / 2, capture.timeout / READ_SHARE)) as container:
            if not container.streams.video:
                raise DiffssrError(f"{name} carries no video. Check the URL.")
            for frame in container.decode(video=0):
                time = clock_ns()
                yield Shot(frame_pixels(frame), time)
    except av.FFmpegError as error:  # whose own text holds the URL
        raise DiffssrError(
            f"Cannot read {name}: {error.strerror}. Check the URL, its password and the network."
        ) from None
