"""From what the user names to a Source."""

from __future__ import annotations

import os
import re

from diffssr.core.errors import DiffssrError
from diffssr.core.files import PathLike
from diffssr.data.capture import Capture
from diffssr.data.reader import TopicRecording, open_recording
from diffssr.data.recording import Recording
from diffssr.live import cameras
from diffssr.live.recordings import OwnFrames, OwnSource, RecordingSource
from diffssr.live.ros_bags import BagSource
from diffssr.live.sources import CameraSource, Source
from diffssr.rig.rectifier import RigFiles
from diffssr.ros.parts import is_bag


def open_source(
    source: PathLike | Source | OwnFrames,
    right: PathLike | None,
    capture: Capture,
    *,
    live: bool,
    raw: bool,
    topics: tuple[str, str] | None,
    rig: RigFiles,
    baseline_mm: float | None,
) -> Source:
    """A bag is told of the given rig, by which it chooses between raw and rectified topics."""
    if isinstance(source, Source):
        return source
    if isinstance(source, (str, os.PathLike)):
        found = _cameras(source, right, capture)
        if not found:
            recording = open_recording(
                source, right, capture=capture, topics=topics, rig=rig, baseline_mm=baseline_mm, untouched=raw
            )
            return source_of(recording)
    if topics is not None:
        raise DiffssrError("--topics chooses among a bag's topics, and this is no bag. Leave it out.")
    if not isinstance(source, (str, os.PathLike)):
        return OwnSource(source, capture, live=live)
    _refuse_idle_settings(found, capture)
    return CameraSource(found, capture)


def may_have_a_rig(source: PathLike | Source | OwnFrames) -> bool:
    return isinstance(source, Source) or (isinstance(source, (str, os.PathLike)) and is_bag(source))


def takes_a_size(source: PathLike | Source | OwnFrames) -> bool:
    """Whether it is a CSI or USB camera, which can be asked for a size."""
    return isinstance(source, str) and bool(re.fullmatch(r"(csi|usb)(:\d+)?|/dev/(video|v4l/).*", source))


def source_of(recording: Recording) -> Source:
    return BagSource(recording) if isinstance(recording, TopicRecording) else RecordingSource(recording)


def _cameras(source: PathLike, right: PathLike | None, capture: Capture) -> list[cameras.Camera]:
    """Empty if the names are those of files."""
    names: list[PathLike] = ["csi:0", "csi:1"] if (source, right) == ("csi", None) else [source, *filter(None, [right])]
    parsed = (cameras.parse(name, capture, both_views=len(names) == 1) for name in names if isinstance(name, str))
    found = [camera for camera in parsed if camera]
    if found and len(found) < len(names):
        raise DiffssrError("One source is a camera and the other is a file. Give two of a kind.")
    for name in () if found else names:
        if not os.path.exists(name):
            raise DiffssrError(
                f"{name} does not exist. Give a video, a bag, a folder, csi, usb:N, a URL or a pipeline."
            )
    return found


def _refuse_idle_settings(found: list[cameras.Camera], capture: Capture) -> None:
    csi = any(camera.name.startswith("csi:") for camera in found)
    controlled = all(camera.name.startswith(("csi:", "/dev/", "usb")) for camera in found)
    paired = len(found) == 2 and any(camera.live for camera in found)
    used = {
        "size": True,
        "fps": True,
        "sensor_mode": csi,
        "white_balance": csi,
        "exposure_ms": controlled,
        "gain": controlled,
        "max_skew_ms": paired,
    }
    capture.refuse_idle(" and ".join(camera.name for camera in found), used)
