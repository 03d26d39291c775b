"""A TensorRT engine behind the Runner interface, with nothing allocated or launched twice."""

from __future__ import annotations

import ctypes
import importlib
import logging
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.files import sha256
from diffssr.engines import cuda, library
from diffssr.engines.cuda import call
from diffssr.formats.engine import EngineInfo
from diffssr.formats.graph import INPUT, OUTPUT
from diffssr.formats.inputs import Inputs
from diffssr.graphs.contract import GraphRunner

log = logging.getLogger(__name__)

REBUILD = "Run `diffssr build` on this machine, or use a bundle, which rebuilds by itself."


def read_engine(path: Path) -> EngineInfo:
    """An engine's manifest, once the file is known to be whole."""
    info = EngineInfo.load(path)
    if sha256(path) != info.sha256:
        cause = "is cut short or altered" if path.stat().st_size else "is empty"
        raise DiffssrError(f"{path} {cause}. It was built for {info.target}. {REBUILD}")
    return info


def check_fit(path: Path, info: EngineInfo) -> None:
    built = info.target
    if built.library not in (library.PLAIN, library.RTX) or not library.installed(built.library):
        raise DiffssrError(f"{path} was built for {built}, which is not installed. {REBUILD}")
    if cuda.find_gpu() is None:
        raise DiffssrError(f"{path} was built for {built}, and there is no GPU here. Give its .onnx to run on the CPU.")
    here = library.local_target(built.library)
    if (built.version, built.platform, built.sm) != (here.version, here.platform, here.sm):
        raise DiffssrError(f"{path} was built for {built}, and this is {here}. {REBUILD}")


class TensorRtRunner(GraphRunner):
    """One call at a time, from any thread. It waits without the GIL, so other threads capture and encode meanwhile."""

    def __init__(self, path: Path) -> None:
        info = read_engine(path)
        check_fit(path, info)
        super().__init__(info.graph, f"{info.target.library.replace('_', '-')}-{info.graph.precision}")
        self._cuda: cuda.PrimaryContext | None = cuda.PrimaryContext()
        self._owned = ExitStack()
        try:
            with self._cuda.current():
                self._open(path, info)
        except BaseException:
            self.close()
            raise

    def _open(self, path: Path, info: EngineInfo) -> None:
        trt = importlib.import_module(info.target.library)
        self._owned.callback(self._drop_engine)
        self._logger = trt.Logger(trt.Logger.ERROR)
        # Not Polygraphy's loader: that lets an engine file run host code.
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        self._execution = self._engine and self._engine.create_execution_context()
        if not self._execution:
            raise DiffssrError(f"TensorRT cannot load {path}, built for {info.target}; its reason is above. {REBUILD}")
        self._stream = call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._owned.callback(call, "cuStreamDestroy", self._stream)
        self._input, self._device_input = self._buffers(trt, INPUT, self.spec.shape())
        self._output, self._device_output = self._buffers(trt, OUTPUT, self.spec.shape(self.scale))
        self._input.fill(0)
        self._upload()
        self._enqueue()  # TensorRT finishes setting up in its first run, which must not be captured
        call("cuStreamSynchronize", self._stream)
        self._graph = self._capture()

    def _buffers(self, trt: Any, name: str, shape: tuple[int, ...]) -> tuple[NDArray[Any], Any]:
        """A pinned array, and device memory bound to the engine's tensor."""
        dtype, kind = (
            (np.dtype(np.uint8), trt.uint8) if self.spec.io == "uint8" else (np.dtype(np.float32), trt.float32)
        )
        if tuple(self._engine.get_tensor_shape(name)) != shape or self._engine.get_tensor_dtype(name) != kind:
            raise DiffssrError(f"The engine's `{name}` is not {dtype} {list(shape)}, as its manifest says. {REBUILD}")
        size = math.prod(shape) * dtype.itemsize
        host = call("cuMemAllocHost", size)
        self._owned.callback(call, "cuMemFreeHost", host)
        device = call("cuMemAlloc", size)  # aligned to 256 bytes, as TensorRT requires
        self._owned.callback(call, "cuMemFree", device)
        if not self._execution.set_tensor_address(name, int(device)):
            raise DiffssrError(f"TensorRT refused the address of `{name}`. {REBUILD}")
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(host))).view(dtype).reshape(shape), device

    def _capture(self) -> Any:
        """The engine's kernels as one CUDA graph, or None if they cannot be captured."""
        # Thread-local, so that the user's other threads may go on calling CUDA.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            with ExitStack() as recorded:
                call("cuStreamBeginCapture", self._stream, mode)
                try:
                    self._enqueue()
                finally:
                    graph = call("cuStreamEndCapture", self._stream)
                    recorded.callback(call, "cuGraphDestroy", graph)
                executable = call("cuGraphInstantiate", graph, 0)
        except DiffssrError as error:
            log.info("No CUDA graph, so kernels are launched one by one: %s", error)
            return None
        self._owned.callback(call, "cuGraphExecDestroy", executable)
        return executable

    def _upload(self) -> None:
        call("cuMemcpyHtoDAsync", self._device_input, self._input.ctypes.data, self._input.nbytes, self._stream)

    def _enqueue(self) -> None:
        if not self._execution.execute_async_v3(int(self._stream)):
            raise CheckError(f"TensorRT could not run the engine; its reason is above. {REBUILD}")

    def run(self, *, copies: bool = True) -> None:
        """Run on the pinned input. Without `copies`, on whatever the device already holds, for timing."""
        if self._cuda is None:
            raise DiffssrError("This runner is closed. Open the model again.")
        with self._cuda.current():
            if copies:
                self._upload()
            if self._graph is None:
                self._enqueue()
            else:
                call("cuGraphLaunch", self._graph, self._stream)
            if copies:
                call(
                    "cuMemcpyDtoHAsync",
                    self._output.ctypes.data,
                    self._device_output,
                    self._output.nbytes,
                    self._stream,
                )
            call("cuStreamSynchronize", self._stream)

    def bind(self, inputs: Inputs) -> None:
        if inputs:
            raise DiffssrError("This engine takes the pair alone.")

    def infer(self, tensor: NDArray[Any]) -> NDArray[Any]:
        if self._cuda is not None:  # else the memory is gone, and `run` says so
            np.copyto(self._input, tensor)
        self.run()
        return self._output.copy()

    def _drop_engine(self) -> None:
        self._execution = None
        self._engine = None
        self._runtime = None  # last: it must outlive its engines

    def close(self) -> None:
        context, self._cuda = self._cuda, None
        if context is not None:
            try:
                with context.current():
                    self._owned.close()
            finally:
                context.release()
