"""What this machine has, what it lacks, and what mends each lack."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2

from diffssr.core.errors import DiffssrError
from diffssr.engines import cuda, library
from diffssr.live import gstreamer
from diffssr.model.weights import has_host

ROOT = Path("/")
# The first L4T release of each JetPack, newest first.
JETPACKS = (
    ((39, 2), "7.2"),
    ((38, 0), "7.0 or 7.1"),
    ((36, 4), "6.1 or 6.2"),
    ((36, 0), "6.0"),
    ((34, 0), "5"),
    ((0, 0), "4"),
)
PACKAGES = ("diffssr", "numpy", "polygraphy", "cuda-bindings", "av", "torch", "onnx", "onnxruntime")


@dataclass(frozen=True)
class Finding:
    name: str
    found: str
    remedy: str | None = None  # set for a lack


def diagnose() -> list[Finding]:
    """The board, JetPack, power mode, GPU, TensorRT, OpenCV, cameras and extras."""
    gpu, cameras, has_gstreamer = cuda.find_gpu(), _cameras(), gstreamer.available()
    driver = (
        "For an NVIDIA GPU, install its driver (`sudo ubuntu-drivers install`). Without one, graphs run on the CPU."
    )
    return [
        Finding("Board", _read("proc/device-tree/model") or f"{platform.system()} {platform.machine()}, not a Jetson"),
        *_jetson(),
        Finding("GPU", f"{gpu.name}, sm {gpu.sm}, {gpu.memory / 2**30:.0f} GiB")
        if gpu
        else Finding("GPU", "none", driver),
        _tensorrt(),
        Finding(
            "OpenCV",
            f"{cv2.__version__}, {'with' if has_gstreamer else 'without'} GStreamer",
            None if has_gstreamer else f"For CSI cameras and pipelines: {gstreamer.REMEDY}",
        ),
        Finding(
            "Cameras",
            ", ".join(cameras) or "none",
            None if cameras else "Plug one in. For CSI, enable it with `sudo /opt/nvidia/jetson-io/jetson-io.py`.",
        ),
        Finding("Host extra", "installed")
        if has_host()
        else Finding(
            "Host extra",
            "not installed",
            "To train, export or run on the CPU: `pip install '.[host]'`. A device needs none of it.",
        ),
    ]


def describe() -> dict[str, Any]:
    """To go with every measurement."""
    versions = {found.name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}
    cpu = re.search(r"model name\s*: (.*)", _read("proc/cpuinfo"))
    facts = {finding.name.lower(): finding.found for finding in diagnose() if finding.name != "Host extra"}
    return facts | {
        "cpu": f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        **versions,
    }


def _read(path: str) -> str:
    return (ROOT / path).read_text(errors="replace").strip("\0\n") if (ROOT / path).is_file() else ""


def _jetson() -> list[Finding]:
    match = re.search(r"R(\d+).*REVISION: (\d+)", _read("etc/nv_tegra_release"))
    if not match:
        return []
    release = int(match[1]), int(match[2])
    jetpack = next(name for first, name in JETPACKS if release >= first)
    old = "Flash JetPack 6.1 or later (`sdkmanager`): its TensorRT 10.3 is the oldest that runs these graphs."
    query = (
        subprocess.run(["nvpmodel", "-q"], capture_output=True, text=True, check=False).stdout
        if shutil.which("nvpmodel")
        else ""
    )
    mode = next(iter(re.findall(r"Power Mode: (.*)", query)), "unknown")
    slow = "The mode changes speed fourfold: `sudo nvpmodel -m N`, with N of MAXN from /etc/nvpmodel.conf."
    return [
        Finding("JetPack", f"{jetpack} (L4T {release[0]}.{release[1]})", old if release < (36, 4) else None),
        Finding("Power mode", mode, None if "MAXN" in mode else slow),
    ]


def _tensorrt() -> Finding:
    try:
        found = [f"{name} {library.version(name)}" for name in (library.PLAIN, library.RTX) if library.installed(name)]
        if found and cuda.find_gpu():
            library.local_target()
    except DiffssrError as error:
        return Finding("TensorRT", "not usable", str(error))
    return Finding("TensorRT", ", ".join(found) or "none", None if found else library.INSTALL)


def _cameras() -> list[str]:
    folders = sorted((ROOT / "sys/class/video4linux").glob("video*"))
    return [f"/dev/{folder.name} ({_read(str(folder / 'name'))})" for folder in folders]
