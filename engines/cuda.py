"""The CUDA driver, through cuda-bindings. The driver API needs no CUDA toolkit on the machine."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver

from diffssr.core.errors import DiffssrError
from diffssr.engines import system

NO_GPU = "there is no NVIDIA GPU"
WAITS = ("cuGraphLaunch", "cuStreamSynchronize", "cuEventSynchronize")
REBOOT = "Reboot: the driver's library and its kernel module are of different versions, as after an upgrade."
INIT_REMEDIES = {
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": REBOOT,
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE": REBOOT,
    "CUDA_ERROR_STUB_LIBRARY": "Take the CUDA toolkit's `stubs` folder out of LD_LIBRARY_PATH.",
    "CUDA_ERROR_OUT_OF_MEMORY": "Close other programs.",
}
JETSON_REMEDY = (
    "A user needs two groups for it: `sudo usermod -aG video,render $USER`, then log in again. "
    "A container needs `docker run --runtime nvidia`. If CUDA is missing, `sudo apt install nvidia-jetpack`."
)


class CudaError(DiffssrError):
    pass


class KernelError(CudaError):
    """An engine's own work faulted. Every later call in the process fails too."""


class NoGpuError(CudaError):
    """`cause` is a clause. There is no `remedy` where the machine simply has no GPU."""

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(f"{cause}. {remedy}" if remedy else cause)
        self.cause, self.remedy = cause, remedy


def caused_by_kernel(error: BaseException | None) -> bool:
    """The clean-up after a fault raises errors of its own."""
    return error is not None and (isinstance(error, KernelError) or caused_by_kernel(error.__context__))


def call(name: str, *arguments: Any) -> Any:
    """Call the driver, which returns its status ahead of any results."""
    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        ran = name in WAITS and status != driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        kind = KernelError if ran else CudaError
        raise kind(f"{name} failed with {status.name}. Close other GPU programs, and run `diffssr doctor`.")
    return results[0] if len(results) == 1 else results


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int
    memory: int
    integrated: bool  # a Jetson's GPU shares the system's memory
    cuda: int  # the newest major version of CUDA that its driver runs


def first_gpu() -> Gpu:
    """The first that CUDA_VISIBLE_DEVICES shows."""
    _initialise()
    device = call("cuDeviceGet", 0)
    major, minor, integrated = (
        call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "INTEGRATED")
    )
    name = call("cuDeviceGetName", 128, device).split(b"\0")[0].decode()
    memory = call("cuDeviceTotalMem", device)
    return Gpu(name, 10 * major + minor, memory, bool(integrated), call("cuDriverGetVersion") // 1000)


def find_gpu() -> Gpu | None:
    try:
        return first_gpu()
    except NoGpuError:
        return None


def _initialise() -> None:
    try:
        status = driver.cuInit(0)[0].name
    except (RuntimeError, OSError):
        status = None  # the driver's library is not installed
    if status == "CUDA_SUCCESS":
        return
    if status == "CUDA_ERROR_NO_DEVICE" and (shown := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        raise NoGpuError(f"CUDA_VISIBLE_DEVICES={shown!r} shows no GPU", "Unset it, or set it to 0.")
    cause = f"CUDA does not start ({status or 'libcuda is missing'})"
    if status in INIT_REMEDIES:
        raise NoGpuError(cause, INIT_REMEDIES[status])
    if system.l4t_release():
        raise NoGpuError(cause, JETSON_REMEDY)
    if status in (None, "CUDA_ERROR_NO_DEVICE"):
        raise NoGpuError(NO_GPU)
    raise NoGpuError(cause, "See what `nvidia-smi` says, and reboot or install the driver again.")


def available_memory() -> int:
    if first_gpu().integrated:  # CUDA counts the page cache as used, though it would be given up
        return 1024 * int(system.read("proc/meminfo").partition("MemAvailable:")[2].split()[0])
    with context():
        return int(call("cuMemGetInfo")[0])


@contextmanager
def context() -> Iterator[None]:
    """Make the primary context this thread's for a while, then leave the thread as it was.

    TensorRT, PyTorch and the CUDA runtime share that context, so a user's own engines can run beside ours.
    """
    call("cuCtxPushCurrent", primary_context())
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


@functools.cache
def primary_context() -> Any:
    """It is never released. The last release would destroy it, along with what TensorRT keeps in it between engines."""
    _initialise()
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))
