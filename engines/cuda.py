"""The CUDA driver, through cuda-bindings. The driver API needs no CUDA toolkit on the machine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver

from diffssr.core.errors import DiffssrError


class CudaError(DiffssrError):
    pass


class KernelError(CudaError):
    """An engine's own work faulted. Every later call in the process fails too."""


def caused_by_kernel(error: BaseException | None) -> bool:
    """The clean-up after a fault raises errors of its own."""
    return error is not None and (isinstance(error, KernelError) or caused_by_kernel(error.__context__))


def call(name: str, *arguments: Any) -> Any:
    """Call the driver, which returns its status ahead of any results."""
    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        ran = name in ("cuGraphLaunch", "cuStreamSynchronize") and status != driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        kind = KernelError if ran else CudaError
        raise kind(f"{name} failed with {status.name}. Close other GPU programs, and run `diffssr doctor`.")
    return results[0] if len(results) == 1 else results


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int
    memory: int
    integrated: bool  # a Jetson's GPU shares the system's memory


def find_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES shows."""
    try:
        call("cuInit", 0)
        device = call("cuDeviceGet", 0)
    except (CudaError, RuntimeError, OSError):  # the last two when no driver is installed
        return None
    major, minor, integrated = (
        call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "INTEGRATED")
    )
    name = call("cuDeviceGetName", 128, device).split(b"\0")[0].decode()
    return Gpu(name, 10 * major + minor, call("cuDeviceTotalMem", device), bool(integrated))


class PrimaryContext:
    """The context that TensorRT, PyTorch and the CUDA runtime share, so a user's own engines can run beside ours."""

    def __init__(self) -> None:
        call("cuInit", 0)
        self._device = call("cuDeviceGet", 0)
        self._context = call("cuDevicePrimaryCtxRetain", self._device)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make it this thread's context for a while, then leave the thread as it was."""
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def release(self) -> None:
        call("cuDevicePrimaryCtxRelease", self._device)
