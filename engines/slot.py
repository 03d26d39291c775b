"""All that one pair needs on its way through the GPU. A runner has two, so that copies overlap compute."""

from __future__ import annotations

import ctypes
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.engines.cuda import call, context
from diffssr.formats.graph import OUTPUT

log = logging.getLogger(__name__)

CLOSED = "This runner is closed. Open the model again."
# A thread that waits on such an event sleeps. Otherwise it would spin, and take a core from the codecs.
EVENT_FLAGS = int(driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC) | int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)


class Streams(NamedTuple):
    upload: Any
    compute: Any
    download: Any


def device_memory(size: int, owned: ExitStack) -> Any:
    address = call("cuMemAlloc", max(size, 1))  # aligned to 256 bytes, as TensorRT requires
    owned.callback(call, "cuMemFree", address)
    return address


class Flight:
    """A pair under way. Any thread may wait for it, any number of times."""

    def __init__(self, collect: Callable[[], NDArray[Any]] | None) -> None:
        self._collect, self._lock = collect, threading.Lock()
        self._result: NDArray[Any] | None = None

    def wait(self) -> NDArray[Any]:
        with self._lock:
            if self._result is None:
                if self._collect is None:
                    raise DiffssrError(CLOSED)
                self._result = self._collect()
            return self._result

    def abandon(self) -> None:
        with self._lock:
            self._collect = None


class Slot:
    """Buffers, events, and an execution context of its own, since a CUDA graph freezes the context's addresses.

    `tensors` are the first values of those that travel with each pair, and `resident` the addresses of the rest.
    """

    def __init__(
        self,
        streams: Streams,
        execution: Any,
        tensors: Mapping[str, NDArray[Any]],
        resident: Mapping[str, Any],
        *,
        mapped: bool,
        owned: ExitStack,
    ) -> None:
        self._streams, self._execution, self._mapped = streams, execution, mapped
        self._host: dict[str, NDArray[Any]] = {}
        self._device: dict[str, Any] = {}
        self._flight: Flight | None = None
        self._graph = None
        for name, tensor in tensors.items():
            self._allocate(name, tensor, owned)
        for name, address in {**self._device, **resident}.items():
            if not execution.set_tensor_address(name, int(address)):
                raise DiffssrError(f"TensorRT refused the address of `{name}`; its reason is above.")
        self._uploaded, self._computed, self._downloaded = (_event(owned) for _ in range(3))
        owned.callback(self._stop)
        # TensorRT finishes setting up in its first run, which must not be captured.
        self.submit({name: tensor for name, tensor in tensors.items() if name != OUTPUT}).wait()
        self._graph = self._capture(owned)

    def submit(self, inputs: Mapping[str, NDArray[Any]]) -> Flight:
        if self._flight:
            self._flight.wait()  # the buffers are the last pair's until its result is taken out
        upload, compute, download = self._streams
        for name, tensor in inputs.items():
            np.copyto(self._host[name], tensor)
        if self._mapped:
            self._compute()
        else:
            for name in inputs:
                call("cuMemcpyHtoDAsync", self._device[name], *_span(self._host[name]), upload)
            call("cuEventRecord", self._uploaded, upload)
            call("cuStreamWaitEvent", compute, self._uploaded, 0)
            self._compute()
            call("cuStreamWaitEvent", download, self._computed, 0)
            address, size = _span(self._host[OUTPUT])
            call("cuMemcpyDtoHAsync", address, self._device[OUTPUT], size, download)
            call("cuEventRecord", self._downloaded, download)
        self._flight = Flight(self._collect)
        return self._flight

    def rerun(self) -> None:
        """Compute again on what the buffers hold, with no copies."""
        if self._flight:
            self._flight.wait()
        self._compute()
        call("cuEventSynchronize", self._computed)

    def _collect(self) -> NDArray[Any]:
        with context():
            call("cuEventSynchronize", self._computed if self._mapped else self._downloaded)
        return self._host[OUTPUT].copy()

    def _compute(self) -> None:
        if self._graph is None:
            self._enqueue()
        else:
            call("cuGraphLaunch", self._graph, self._streams.compute)
        call("cuEventRecord", self._computed, self._streams.compute)

    def _enqueue(self) -> None:
        if not self._execution.execute_async_v3(int(self._streams.compute)):
            raise CheckError("TensorRT could not run the engine; its reason is above. Run `diffssr doctor`.")

    def _allocate(self, name: str, like: NDArray[Any], owned: ExitStack) -> None:
        host = call("cuMemHostAlloc", like.nbytes, driver.CU_MEMHOSTALLOC_DEVICEMAP if self._mapped else 0)
        owned.callback(call, "cuMemFreeHost", host)
        pinned = (ctypes.c_uint8 * like.nbytes).from_address(int(host))
        self._host[name] = np.ctypeslib.as_array(pinned).view(like.dtype).reshape(like.shape)
        self._device[name] = (
            call("cuMemHostGetDevicePointer", host, 0) if self._mapped else device_memory(like.nbytes, owned)
        )

    def _capture(self, owned: ExitStack) -> Any:
        """The engine's kernels as one CUDA graph, or None if they cannot be captured."""
        # Thread-local, so that the user's other threads may go on calling CUDA.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            with ExitStack() as recorded:
                call("cuStreamBeginCapture", self._streams.compute, mode)
                try:
                    self._enqueue()
                finally:
                    graph = call("cuStreamEndCapture", self._streams.compute)
                    recorded.callback(call, "cuGraphDestroy", graph)
                executable = call("cuGraphInstantiate", graph, 0)
        except DiffssrError as error:
            log.info("No CUDA graph, so kernels are launched one by one: %s", error)
            return None
        owned.callback(call, "cuGraphExecDestroy", executable)  # the driver frees one in flight once it is done
        return executable

    def _stop(self) -> None:
        """Before anything is freed: no thread reads the buffers any more, and nor does the GPU."""
        if self._flight:
            self._flight.abandon()
        try:
            for stream in self._streams:
                call("cuStreamSynchronize", stream)
        finally:
            self._execution = None


def _event(owned: ExitStack) -> Any:
    event = call("cuEventCreate", EVENT_FLAGS)
    owned.callback(call, "cuEventDestroy", event)
    return event


def _span(array: NDArray[Any]) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes
