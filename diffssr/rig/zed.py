"""A ZED's factory file, SN*.conf."""

from __future__ import annotations

import configparser
from collections.abc import Mapping

import cv2
import numpy as np

from diffssr.core.pair import Size
from diffssr.rig.geometry import Lens, Rig, RigError, from_pose, intrinsics, numbers

MODES = {
    Size(2208, 1242): "2k",
    Size(1920, 1200): "fhd1200",
    Size(1920, 1080): "fhd",
    Size(1280, 720): "hd",
    Size(960, 600): "svga",
    Size(672, 376): "vga",
}


def read(text: str, size: Size) -> Rig:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string("\n".join(line.strip() for line in text.lower().splitlines()))
    sizes = {known: mode for known, mode in MODES.items() if f"left_cam_{mode}" in parser}
    if size not in sizes:
        raise RigError(
            f"it has sections for {', '.join(map(str, sizes))}, and the views are {size}: capture at one of those"
        )
    mode, stereo = sizes[size], parser["stereo"]

    def values(*keys: str) -> list[str]:
        """Newer files drop the mode from some keys. A key that is not there must not read as 0."""
        return [stereo[f"{key}_{mode}" if f"{key}_{mode}" in stereo else key] for key in keys]

    # The oldest files give the baseline alone.
    offsets = values("ty", "tz") if any(key.startswith(("ty", "tz")) for key in stereo) else ["0", "0"]
    shift = numbers([stereo["baseline"], *offsets]) * (-1, 1, 1) / 1000
    rotation = np.asarray(cv2.Rodrigues(numbers(values("rx", "cv", "rz")))[0])
    lenses = [
        _lens(parser[f"{eye}_cam_{mode}"], parser[f"{eye}_disto" if f"{eye}_disto" in parser else f"{eye}_cam_{mode}"])
        for eye in ("left", "right")
    ]
    return from_pose(lenses[0], lenses[1], rotation, shift, size)


def _lens(camera: Mapping[str, str], distortion: Mapping[str, str]) -> Lens:
    fisheye = "k4" in distortion and "p1" not in distortion and "p2" not in distortion
    rest = ("k3", "k4") if fisheye else ("p1", "p2", "k3", "k4", "k5", "k6")
    coefficients = numbers([distortion["k1"], distortion["k2"], *(distortion.get(key, "0") for key in rest)])
    return Lens(intrinsics(*numbers([camera[key] for key in ("fx", "fy", "cx", "cy")])), coefficients, fisheye)
