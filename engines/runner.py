"""A TensorRT engine behind the Runner interface, with nothing allocated or launched twice."""

from __future__ import annotations

import importlib
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from diffssr.core.errors import DiffssrError
from diffssr.core.files import sha256
from diffssr.core.pair import StereoPair
from diffssr.engines import cuda, library, system
from diffssr.engines.cuda import call
from diffssr.engines.slot import CLOSED, Slot, Streams, device_memory
from diffssr.evaluation.timing import timed_overlapped, warm_clocks
from diffssr.formats.engine import EngineInfo, Memory
from diffssr.formats.graph import INPUT, OUTPUT
from diffssr.formats.inputs import NOISE, Inputs
from diffssr.graphs.contract import GraphRunner

log = logging.getLogger(__name__)

REBUILD = "Run `diffssr build` on this machine, or use a bundle, which rebuilds by itself."


def read_engine(path: Path) -> EngineInfo:
    """An engine's manifest, once the file is known to be whole. Timings from another power mode are left out."""
    info = EngineInfo.load(path)
    if sha256(path) != info.sha256:
        cause = "is cut short or altered" if path.stat().st_size else "is empty"
        raise DiffssrError(f"{path} {cause}. It was built for {info.target}. {REBUILD}")
    if info.power_mode != (mode := system.power_mode()):
        return replace(info, latency_ms=None, memory=None, power_mode=mode)
    return info


def check_fit(path: Path, info: EngineInfo) -> None:
    built = info.target
    if built.library not in (library.PLAIN, library.RTX) or not library.installed(built.library):
        raise DiffssrError(f"{path} was built for {built}, which is not installed. {REBUILD}")
    try:
        cuda.first_gpu()
    except cuda.NoGpuError as error:
        remedy = error.remedy or "With no GPU, give its .onnx, which runs on the CPU."
        raise DiffssrError(f"{path} was built for {built}, and {error.cause}. {remedy}") from None
    here = library.local_target(built.library)
    if (built.version, built.platform, built.sm) != (here.version, here.platform, here.sm):
        raise DiffssrError(f"{path} was built for {built}, and this is {here}. {REBUILD}")


class TensorRtRunner(GraphRunner):
    """Two pairs may be under way, from any threads. It waits without the GIL, so others capture and encode meanwhile.

    `memory` is by default the faster way on a Jetson, and copies elsewhere.
    """

    def __init__(self, path: Path, memory: Memory | None = None) -> None:
        info = read_engine(path)
        check_fit(path, info)
        super().__init__(info.graph, f"{info.target.library.replace('_', '-')}-{info.graph.precision}")
        self.memory: Memory = memory or info.memory or _faster_memory(path, info)
        self.latency_ms = info.latency_ms  # as timed at first use
        self._closed = False
        self._lock, self._owned = threading.Lock(), ExitStack()
        try:
            with self._using():
                self._open(path, info)
        except BaseException:
            self.close()
            raise

    def launch(self, tensor: NDArray[Any]) -> Callable[[], NDArray[Any]]:
        """With two pairs under way already, this first waits for the older, and keeps its result for its caller."""
        self._require(INPUT, tensor)
        with self._using():
            flight = self._slots[0].submit({INPUT: tensor, **self._noise})
            self._slots.reverse()
        return flight.wait

    def infer(self, tensor: NDArray[Any]) -> NDArray[Any]:
        return self.launch(tensor)()

    def bind(self, inputs: Inputs) -> None:
        """Pairs under way keep the old values. The noise level travels with each pair; grids wait for the GPU."""
        for name, tensor in inputs.items():
            self._require(name, tensor)
        with self._using():
            self._set(inputs)

    def rerun(self) -> None:
        """Compute again on what the GPU holds, to time it with no copies."""
        with self._using():
            self._slots[-1].rerun()

    def noise_pair(self) -> StereoPair:
        """Random views of its size, to time it with."""
        width, height = self.spec.size
        return StereoPair(*np.random.default_rng(0).integers(0, 256, (2, height, width, 3), np.uint8))

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                with cuda.context():
                    self._owned.close()

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise DiffssrError(CLOSED)
            with cuda.context():
                yield

    def _open(self, path: Path, info: EngineInfo) -> None:
        trt, owned = importlib.import_module(info.target.library), self._owned
        unloadable = f"TensorRT cannot load {path}, built for {info.target}; its reason is above. {REBUILD}"
        owned.callback(self._drop_engine)
        self._logger = trt.Logger(trt.Logger.ERROR)
        # Not Polygraphy's loader: that lets an engine file run host code.
        self._runtime = trt.Runtime(self._logger)
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        if not self._engine:
            raise DiffssrError(unloadable)
        dtype, extras = np.uint8 if self.spec.io == "uint8" else np.float32, self.spec.default_inputs()
        views = {INPUT: np.zeros(self.spec.shape(), dtype), OUTPUT: np.zeros(self.spec.shape(self.scale), dtype)}
        self._layout = {name: (tensor.dtype, tensor.shape) for name, tensor in (views | extras).items()}
        for name, (kind, shape) in self._layout.items():
            found = self._engine.get_tensor_dtype(name), self._engine.get_tensor_shape(name)
            if found[0] != getattr(trt, kind.name) or found[1] != shape:
                raise DiffssrError(
                    f"The engine's `{name}` is not {kind} {list(shape)}, as its manifest says. {REBUILD}"
                )
        self._streams = Streams(*(_stream(owned) for _ in Streams._fields))
        self._resident = {name: device_memory(extras[name].nbytes, owned) for name in extras if name != NOISE}
        self._noise: Inputs = {}
        self._set(extras)
        # The slots compute on one stream, in turn, so one block of activations serves both.
        size = self._engine.device_memory_size_v2
        activations = device_memory(size, owned)
        self._slots: list[Slot] = []
        for _ in range(2):
            execution = self._engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
            if not execution:
                raise DiffssrError(unloadable)
            execution.set_device_memory(int(activations), size)
            tensors, mapped = views | self._noise, self.memory == "mapped"
            self._slots.append(Slot(self._streams, execution, tensors, self._resident, mapped=mapped, owned=owned))

    def _require(self, name: str, tensor: NDArray[Any]) -> None:
        if name == OUTPUT or self._layout.get(name) != (tensor.dtype, tensor.shape):
            takes = (f"`{key}` {kind} {list(shape)}" for key, (kind, shape) in self._layout.items() if key != OUTPUT)
            raise DiffssrError(
                f"This engine takes {', '.join(takes)}, not `{name}` {tensor.dtype} {list(tensor.shape)}."
            )

    def _set(self, inputs: Inputs) -> None:
        for name, tensor in inputs.items():
            if name == NOISE:
                self._noise = {name: tensor.copy()}
                continue
            dense = np.ascontiguousarray(tensor)
            # On the compute stream, behind the pairs under way.
            call("cuMemcpyHtoDAsync", self._resident[name], dense.ctypes.data, dense.nbytes, self._streams.compute)
            call("cuStreamSynchronize", self._streams.compute)

    def _drop_engine(self) -> None:
        self._engine = None
        self._runtime = None  # last: it must outlive its engines


def _stream(owned: ExitStack) -> Any:
    stream = call("cuStreamCreate", driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
    owned.callback(call, "cuStreamDestroy", stream)
    return stream


def _faster_memory(path: Path, info: EngineInfo) -> Memory:
    """A Jetson's GPU can read the CPU's memory in place, but on an Orin without its cache: only a timing decides."""
    if not cuda.first_gpu().integrated:
        return "copies"

    def trial(memory: Memory) -> tuple[float, NDArray[Any]]:
        with TensorRtRunner(path, memory) as runner:
            tensor = runner.encode(runner.noise_pair())
            warm_clocks(runner.rerun)
            return timed_overlapped(partial(runner.launch, tensor), runs=30, seconds=2)[1], runner.infer(tensor)

    (copied, expected), (mapped, got) = trial("copies"), trial("mapped")
    memory: Memory = "mapped" if mapped > copied and np.array_equal(got, expected) else "copies"
    log.info("Pairs a second: %.1f with copies, %.1f with mapped memory. Keeping: %s.", copied, mapped, memory)
    with suppress(DiffssrError):  # in a read-only folder it is timed at each start
        replace(info, memory=memory).save(path)
    return memory
