"""What this machine has, what it lacks, and what mends each lack."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import cv2

from diffssr.core.errors import DiffssrError
from diffssr.engines import cuda, library, system
from diffssr.live import gstreamer
from diffssr.model.weights import has_host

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
    """The board, JetPack, power mode, GPU, TensorRT, OpenCV, cameras and extras, each lack with its remedy."""
    cameras, has_gstreamer = _cameras(), gstreamer.available()
    csi = " For CSI, enable it with `sudo /opt/nvidia/jetson-io/jetson-io.py`." if system.l4t_release() else ""
    return [
        Finding(
            "Board", system.read("proc/device-tree/model") or f"{platform.system()} {platform.machine()}, not a Jetson"
        ),
        *_jetson(),
        _gpu(),
        _tensorrt(),
        Finding(
            "OpenCV",
            f"{cv2.__version__}, {'with' if has_gstreamer else 'without'} GStreamer",
            None if has_gstreamer else f"For source pipelines: {gstreamer.REMEDY}",
        ),
        Finding(
            "Cameras",
            ", ".join(cameras) or "none",
            None if cameras else f"Plug one in.{csi}",
        ),
        Finding("Host extra", "installed")
        if has_host()
        else Finding(
            "Host extra",
            "not installed",
            "To train or export: `pip install '.[host]'`. Shipped models and bundles run without it.",
        ),
    ]


def describe() -> dict[str, Any]:
    """To go with every measurement."""
    versions = {found.name: found.version for name in PACKAGES for found in metadata.distributions(name=name)}
    cpu = re.search(r"model name\s*: (.*)", system.read("proc/cpuinfo"))
    facts = {finding.name.lower(): finding.found for finding in diagnose() if finding.name != "Host extra"}
    return facts | {
        "cpu": f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        **versions,
    }


def _gpu() -> Finding:
    try:
        gpu = cuda.first_gpu()
    except cuda.NoGpuError as error:
        if error.remedy:
            return Finding("GPU", f"not usable: {error.cause}", error.remedy)
        driver = "For an NVIDIA GPU, install its driver (on Ubuntu, `sudo ubuntu-drivers install`)."
        return Finding("GPU", "none", f"{driver} Without one, graphs run on the CPU.")
    return Finding("GPU", f"{gpu.name}, sm {gpu.sm}, {gpu.memory / 2**30:.0f} GiB, a driver for CUDA {gpu.cuda}")


def _jetson() -> list[Finding]:
    if not (release := system.l4t_release()):
        return []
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
        *_clocks(),
        Finding("CSI tools", "installed")
        if shutil.which("gst-launch-1.0")
        else Finding("CSI tools", "none", "`sudo apt install gstreamer1.0-tools gstreamer1.0-plugins-good`."),
        _onnxruntime(),
    ]


def _clocks() -> list[Finding]:
    if not (clocks := system.gpu_clocks()):
        return []
    least, most = clocks
    if least == most:
        return [Finding("GPU clock", f"locked at {most} MHz")]
    remedy = (
        "Run `sudo jetson_clocks` after each boot, above all before an engine is built: TensorRT chooses kernels "
        "by timing them, and a clock that follows the load also adds latency."
    )
    return [Finding("GPU clock", f"follows the load, from {least} to {most} MHz", remedy)]


def _onnxruntime() -> Finding:
    """In a child, because some versions abort as they load where a power mode has switched cores off."""
    done = subprocess.run([sys.executable, "-c", "import onnxruntime"], capture_output=True, check=False)
    if not done.returncode:
        return Finding("ONNX Runtime", "loads")
    remedy = "Choose a power mode with every core on (`sudo nvpmodel -m N`), or run scripts/jetson/setup.sh again."
    return Finding("ONNX Runtime", "does not load, so a shipped model's engine cannot be checked", remedy)


def _tensorrt() -> Finding:
    try:
        found = [f"{name} {library.version(name)}" for name in (library.PLAIN, library.RTX) if library.installed(name)]
        if found and cuda.find_gpu():
            library.local_target()
    except DiffssrError as error:
        return Finding("TensorRT", "not usable", str(error))
    return Finding("TensorRT", ", ".join(found) or "none", None if found else library.install_remedy())


def _cameras() -> list[str]:
    folders = sorted((system.ROOT / "sys/class/video4linux").glob("video*"))
    return [f"/dev/{folder.name} ({system.read(str(folder / 'name'))})" for folder in folders]
