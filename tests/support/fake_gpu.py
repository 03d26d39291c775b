"""A stand-in for the CUDA driver. It proves our own logic, and nothing about a GPU.

Work on a stream is put off until the host waits for it, and then only what that wait depends on is done: a missing
wait, or an input overwritten too early, gives a wrong picture. With `eager` all work is done at once, which shows an
output overwritten before it was read.
"""

import ctypes
import functools
import sys
import threading
import time
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

from diffssr.engines import builder, cuda, polygraphy_job
from diffssr.evaluation import timing
from tests.support import fake_tensorrt

Status = driver.CUresult


class FakeGpu:
    def __init__(self, monkeypatch):
        self.name, self.sm, self.free_memory = "Fake Orin", 87, 8 * 10**9
        self.integrated, self.driver_version, self.init_status = False, 13000, Status.CUDA_SUCCESS
        self.eager, self.can_capture, self.build_log = False, True, ""
        self.activations = {}  # in bytes, by variant
        # Each holds variants, which are graphs' file stems. `slow` may also hold "copies" or "mapped".
        self.wrong, self.faulty, self.unfused = set(), set(), set()
        self.slow = {"int8"}  # so that the choice of precision is not left to chance
        self.calls, self.builds, self.arguments = Counter(), [], {}
        self.memory, self.mappable, self.alive = {}, set(), Counter()
        self.streams, self.events, self.recording = {}, {}, {}
        self.delay, self.faulted, self.contexts, self.lock = 0, False, Counter(), threading.RLock()
        self.trt = fake_tensorrt.module(self)
        monkeypatch.setitem(sys.modules, "tensorrt", self.trt)
        monkeypatch.setattr(cuda, "driver", Driver(self))
        monkeypatch.setattr(cuda, "primary_context", functools.cache(cuda.primary_context.__wrapped__))
        monkeypatch.setattr(builder, "compile_graph", self.compile)
        monkeypatch.setattr(timing, "perf_counter", lambda: time.perf_counter() + self.delay)
        monkeypatch.setattr(polygraphy_job, "CHILD", polygraphy_job.CHILD.replace("job.main", CHILD))

    def compile(self, graph, engine, target, timing_cache=None, workspace=None):
        self.builds.append((graph.stem, timing_cache and timing_cache.read_bytes()))
        engine.write_bytes(graph.stem.encode() + b"\n" + graph.read_bytes())
        if timing_cache:
            timing_cache.write_bytes(timing_cache.read_bytes() + b"t")
        return self.build_log

    def leaks(self):
        held = len(self.memory) + len(self.streams) + len(self.events)
        return held + sum(map(abs, [*self.alive.values(), *self.contexts.values()]))

    def spend(self, what):
        self.delay += 100 * (what in self.slow)  # seconds: far more than any real load adds

    def submit(self, stream, work):
        assert self.contexts[threading.get_ident()], "no context is current"
        self.recording.get(stream, self.streams[stream]).append(work)
        if self.eager:
            self.drain(stream)

    def drain(self, stream, until=None):
        """Do a stream's work, or only up to one piece of it."""
        queue = self.streams[stream]
        while queue and (until is None or until in queue):
            queue.popleft()()

    def reach(self, mark):
        if mark:  # waiting for an event that was never recorded returns at once
            self.drain(*mark)

    def outcome(self):
        faulted, self.faulted = self.faulted, False
        return Status.CUDA_ERROR_ILLEGAL_ADDRESS if faulted else None

    def handle(self, table, value):
        self.calls["handles"] += 1
        table[self.calls["handles"]] = value
        return self.calls["handles"]

    def cuInit(self, flags):
        return self.init_status

    def cuDriverGetVersion(self):
        return self.driver_version

    def cuDeviceGet(self, ordinal):
        return 0

    def cuDeviceGetName(self, length, device):
        return self.name.encode() + b"\0 "

    def cuDeviceGetAttribute(self, attribute, device):
        facts = {"MAJOR": self.sm // 10, "MINOR": self.sm % 10, "INTEGRATED": int(self.integrated)}
        return facts[attribute.name.rpartition("_")[2]]

    def cuDeviceTotalMem(self, device):
        return 8 * 10**9

    def cuMemGetInfo(self):
        return self.free_memory, 8 * 10**9

    def cuDevicePrimaryCtxRetain(self, device):
        return 1

    def cuCtxPushCurrent(self, context):
        self.contexts[threading.get_ident()] += 1

    def cuCtxPopCurrent(self):
        self.contexts[threading.get_ident()] -= 1

    def cuMemAlloc(self, size):
        block = np.full(size, 0x5A, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def cuMemHostAlloc(self, size, flags):
        address = self.cuMemAlloc(size)
        if flags & driver.CU_MEMHOSTALLOC_DEVICEMAP:
            self.mappable.add(address)
        return address

    def cuMemHostGetDevicePointer(self, address, flags):
        return address if address in self.mappable else Status.CUDA_ERROR_INVALID_VALUE

    def cuMemFree(self, address):
        assert not any(self.streams.values()), "memory is freed while the GPU has work"
        self.mappable.discard(address)
        del self.memory[address]

    cuMemFreeHost = cuMemFree

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        assert {len(self.memory[address]) for address in (target, source) if address in self.memory} == {size}
        self.submit(stream, lambda: (ctypes.memmove(target, source, size), self.spend("copies")))

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync

    def cuStreamCreate(self, flags):
        return self.handle(self.streams, deque())

    def cuStreamDestroy(self, stream):
        del self.streams[stream]

    def cuStreamSynchronize(self, stream):
        self.drain(stream)
        return self.outcome()

    def cuStreamWaitEvent(self, stream, event, flags):
        mark = self.events[event]  # its record as of now, not a later one
        self.submit(stream, lambda: self.reach(mark))

    def cuEventCreate(self, flags):
        return self.handle(self.events, None)

    def cuEventDestroy(self, event):
        del self.events[event]

    def cuEventRecord(self, event, stream):
        self.events[event] = mark = stream, lambda: None
        self.submit(*mark)

    def cuEventSynchronize(self, event):
        self.reach(self.events[event])
        return self.outcome()

    def cuStreamBeginCapture(self, stream, mode):
        self.recording[stream] = []

    def cuStreamEndCapture(self, stream):
        graph = self.recording.pop(stream)
        self.alive["graph"] += self.can_capture
        return graph if self.can_capture else Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED

    def cuGraphDestroy(self, graph):
        self.alive["graph"] -= 1

    def cuGraphInstantiate(self, graph, flags):
        self.alive["executable"] += 1
        return list(graph)

    def cuGraphExecDestroy(self, executable):
        self.alive["executable"] -= 1

    def cuGraphLaunch(self, executable, stream):
        for work in executable:
            self.submit(stream, work)


class Driver:
    """The shape of cuda-bindings: real constants, and calls that return their status first."""

    def __init__(self, gpu):
        self.gpu = gpu

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(driver, name)

        def call(*arguments):
            with self.gpu.lock:
                self.gpu.calls[name] += 1
                self.gpu.arguments[name] = arguments
                result = getattr(self.gpu, name)(*arguments)
            if isinstance(result, Status):
                return (result,)
            return Status.CUDA_SUCCESS, *(() if result is None else result if isinstance(result, tuple) else (result,))

        return call


CHILD = f"from {__name__} import under_polygraphy; under_polygraphy(); job.main"


def under_polygraphy():
    """In the child process: the stand-in behind the CUDA runtime that Polygraphy's own runner calls."""
    from polygraphy.cuda import cuda as polygraphy_cuda

    gpu = FakeGpu(pytest.MonkeyPatch())
    gpu.cuCtxPushCurrent(1)  # as the runtime does by itself

    def free(address):
        for stream in gpu.streams:  # cudaFree waits for the GPU
            gpu.drain(stream)
        gpu.memory.pop(address, None)

    polygraphy_cuda.G_CUDA = SimpleNamespace(
        create_stream=lambda: gpu.cuStreamCreate(0),
        destroy_stream=gpu.cuStreamDestroy,
        stream_synchronize=gpu.cuStreamSynchronize,
        malloc=gpu.cuMemAlloc,
        free=free,
        memcpy=lambda dst, src, nbytes, kind, stream_ptr: gpu.cuMemcpyHtoDAsync(dst, src, nbytes, stream_ptr),
    )
