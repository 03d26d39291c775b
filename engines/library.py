"""Which TensorRT is installed, and what it would build for."""

from __future__ import annotations

import importlib
import importlib.util
import platform
import re
from importlib import metadata

from diffssr.core.errors import DiffssrError
from diffssr.engines import cuda, system
from diffssr.formats.engine import Target

PLAIN, RTX = "tensorrt", "tensorrt_rtx"
OLDEST = (10, 3)
RTX_SM = (75, 80, 86, 89, 120, 121)
EXTRAS = {PLAIN: "trt", RTX: "rtx"}


def install_remedy() -> str:
    if system.l4t_release():
        return "Run `sudo apt install nvidia-jetpack`, and use a venv made with --system-site-packages."
    gpu = cuda.find_gpu()
    twin = "-cu12" if gpu and gpu.cuda < 13 else ""
    return f"Run `pip install '.[trt{twin}]'` or `pip install '.[rtx{twin}]'` in the diffssr checkout."


def installed(library: str) -> bool:
    return importlib.util.find_spec(library) is not None


def version(library: str) -> str:
    try:
        found = str(importlib.import_module(library).__version__)
    except ImportError as error:
        dla = "Run `sudo apt install nvidia-l4t-dla-compiler`: TensorRT links to it even where there is no DLA."
        remedy = dla if "libnvdla_compiler" in str(error) else install_remedy()
        raise DiffssrError(f"{library} does not load ({error}). {remedy}") from error
    if library == PLAIN and tuple(map(int, re.findall(r"\d+", found)[:2])) < OLDEST:
        raise DiffssrError(
            f"TensorRT {found} is too old for these strongly typed, opset 19 graphs: 8.x even misreads them silently. "
            "Install TensorRT 10.3 or later, which on a Jetson is JetPack 6.1 or later."
        )
    return found


def check_driver(library: str) -> None:
    """pip's TensorRT is built for CUDA 13 unless its -cu12 twin was asked for."""
    gpu = cuda.find_gpu()
    parts = (f"{library}_cu13{part}" for part in ("", "_libs", "_bindings"))
    if gpu and gpu.cuda < 13 and (wheels := [name for name in parts if any(metadata.distributions(name=name))]):
        raise DiffssrError(
            f"This {library} is built for CUDA 13, which needs driver r580, and the {gpu.name}'s driver has CUDA "
            f"{gpu.cuda}. Upgrade the driver, or run `pip uninstall {library} {' '.join(wheels)}` and then "
            f"`pip install '.[{EXTRAS[library]}-cu12]'` in the diffssr checkout."
        )


def local_target(library: str | None = None) -> Target:
    """This machine's GPU with its TensorRT. The error says which of the two is missing."""
    try:
        gpu = cuda.first_gpu()
    except cuda.NoGpuError as error:
        if error.remedy:
            raise
        raise DiffssrError(
            "There is no NVIDIA GPU here to run or tune an engine. Do this on the device, "
            "or compile for a desktop GPU with `diffssr build GRAPH --sm 86`."
        ) from None
    usable = [name for name in (PLAIN, RTX) if installed(name) and (name == PLAIN or gpu.sm in RTX_SM)]
    if library is None and not usable:
        raise DiffssrError(f"No TensorRT that supports the {gpu.name} is installed. {install_remedy()}")
    library = library or usable[0]
    check_driver(library)
    return Target(library, version(library), _platform(), gpu.sm, gpu.name)


def absent_target(sm: int) -> Target:
    """A desktop GPU that need not be here, which only TensorRT-RTX can compile for."""
    if sm not in RTX_SM:
        raise DiffssrError(
            f"--sm {sm} is not one of TensorRT-RTX's targets ({', '.join(map(str, RTX_SM))}). "
            "For a Jetson or a data-centre GPU, build on that machine without --sm."
        )
    if not installed(RTX):
        raise DiffssrError(
            "--sm needs TensorRT-RTX, the `rtx` extra. Run `pip install '.[rtx]'` in the diffssr checkout."
        )
    return Target(RTX, version(RTX), _platform(), sm, None)


def why_no_engine() -> str | None:
    """None if engines can run here, else the cause."""
    try:
        cuda.first_gpu()
        local_target()
    except DiffssrError as error:
        return str(error).rstrip(".")
    return None


def _platform() -> str:
    return f"{platform.system()}-{platform.machine()}".lower()
