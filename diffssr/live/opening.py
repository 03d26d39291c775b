"""From what the user names to a Source."""

from __future__ import annotations

import os
from pathlib import Path

from diffssr.core.errors import DiffssrError, redacted
from diffssr.core.files import PathLike
from diffssr.live import cameras
from diffssr.live.recordings import FolderSource, OwnFrames, OwnSource, VideoSource, refuse_camera_settings
from diffssr.live.ros_bags import BagSource
from diffssr.live.settings import Capture
from diffssr.live.sources import CameraSource, Source
from diffssr.rig.rectifier import Rectifier
from diffssr.ros.bags import is_bag


def open_source(
    source: PathLike | Source | OwnFrames,
    right: PathLike | None,
    capture: Capture,
    *,
    live: bool,
    raw: bool,
    topics: tuple[str, str] | None,
    rig: Rectifier,
    baseline_mm: float | None,
) -> Source:
    """A bag is told of the given rig, by which it chooses between raw and rectified topics."""
    if isinstance(source, Source):
        return source
    if isinstance(source, (str, os.PathLike)) and os.path.exists(source) and is_bag(source):
        if right is not None:
            raise DiffssrError(f"{source} holds both eyes. Give it alone, and choose its topics with --topics.")
        refuse_camera_settings(capture, os.fspath(source), but=("fps", "max_skew_ms"))
        return BagSource(source, capture, topics, rig, baseline_mm=baseline_mm, raw=raw)
    if topics is not None:
        raise DiffssrError("--topics chooses among a bag's topics, and this is no bag. Leave it out.")
    if not isinstance(source, (str, os.PathLike)):
        return OwnSource(source, capture, live=live)
    names: list[PathLike] = ["csi:0", "csi:1"] if (source, right) == ("csi", None) else [source, *filter(None, [right])]
    found = [cameras.parse(name, capture, both_views=len(names) == 1) for name in names if isinstance(name, str)]
    if len(opened := [camera for camera in found if camera]) == len(names):
        _refuse_idle_settings(opened, capture)
        return CameraSource(opened, capture)
    if opened:
        raise DiffssrError("One source is a camera and the other is a file. Give two of a kind.")
    for name in names:
        if not os.path.exists(name):
            raise DiffssrError(
                f"{redacted(os.fspath(name))} does not exist. "
                "Give a video, a bag, a folder, csi, usb:N, a URL or a pipeline."
            )
    paths = [Path(name) for name in names]
    return FolderSource(paths, capture) if paths[0].is_dir() else VideoSource(paths, capture)


def _refuse_idle_settings(found: list[cameras.Camera], capture: Capture) -> None:
    csi = any(camera.name.startswith("csi:") for camera in found)
    controlled = all(camera.name.startswith(("csi:", "/dev/", "usb")) for camera in found)
    paired = len(found) == 2 and any(camera.live for camera in found)
    for flag, value, applies, subject in (
        ("--sensor-mode", capture.sensor_mode, csi, "a CSI camera"),
        ("--white-balance", capture.white_balance, csi, "a CSI camera"),
        ("--exposure", capture.exposure_ms, controlled, "CSI and USB cameras"),
        ("--gain", capture.gain, controlled, "CSI and USB cameras"),
        ("--max-skew", capture.max_skew_ms, paired, "two live sources, one for each eye"),
    ):
        if value is not None and not applies:
            names = " and ".join(camera.name for camera in found)
            raise DiffssrError(f"{flag} is for {subject}, and does nothing for {names}. Leave it out.")
