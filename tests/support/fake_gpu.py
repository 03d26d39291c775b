"""A stand-in for the CUDA driver and TensorRT. It proves our own logic, and nothing about a GPU.

An "engine" is the ONNX file's bytes, run by ONNX Runtime. As on a real stream, nothing happens before a synchronise.
"""

import ctypes
import importlib.machinery
import sys
import time
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
from cuda.bindings import driver

from diffssr.engines import builder, cuda
from diffssr.graphs.lowering import lowered
from diffssr.graphs.runner import open_session


class FakeGpu:
    def __init__(self, monkeypatch):
        self.name, self.sm, self.free_memory = "Fake Orin", 87, 8 * 10**9
        self.wrong, self.slow, self.can_capture = set(), set(), True  # `wrong` and `slow` hold variants
        self.faulty = set()  # variants whose kernels fault
        self.calls, self.builds, self.arguments = Counter(), [], {}
        self.memory, self.queue, self.recording, self.depth, self.alive = {}, [], None, 0, Counter()
        self.trt = ModuleType("tensorrt")
        self.trt.__spec__ = importlib.machinery.ModuleSpec("tensorrt", None)
        vars(self.trt).update(__version__="10.3.0", uint8=2, float32=1, Logger=Logger, Runtime=self.runtime)
        monkeypatch.setitem(sys.modules, "tensorrt", self.trt)
        monkeypatch.setattr(cuda, "driver", self)
        monkeypatch.setattr(builder, "compile_graph", self.compile)

    def compile(self, graph, engine, target, timing_cache=None, workspace=None):
        self.builds.append((graph.stem, timing_cache and timing_cache.read_bytes()))
        engine.write_bytes(graph.stem.encode() + b"\n" + graph.read_bytes())
        if timing_cache:
            timing_cache.write_bytes(timing_cache.read_bytes() + b"t")
        return ""

    def runtime(self, logger):
        return SimpleNamespace(deserialize_cuda_engine=lambda data: Engine(self, *data.split(b"\n", 1)))

    def submit(self, work):
        assert self.depth, "no context is current"
        (self.queue if self.recording is None else self.recording).append(work)

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(driver, name)

        def call(*arguments):
            self.calls[name] += 1
            self.arguments[name] = arguments
            result = self.handle(name, *arguments)
            return (result,) if isinstance(result, driver.CUresult) else (driver.CUresult.CUDA_SUCCESS, *result)

        return call

    def handle(self, name, *a):
        if name in ("cuMemAlloc", "cuMemAllocHost"):
            block = np.zeros(a[0], np.uint8)
            self.memory[block.ctypes.data] = block
            return [block.ctypes.data]
        if name in ("cuMemFree", "cuMemFreeHost"):
            del self.memory[a[0]]
        elif name in ("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"):
            assert len(self.memory[a[0]]) == len(self.memory[a[1]]) == a[2]
            self.submit(lambda: ctypes.memmove(*a[:3]))
        elif name == "cuStreamSynchronize":
            if FAULT in [self.queue.pop(0)() for _ in list(self.queue)]:
                return driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
        elif name == "cuStreamBeginCapture":
            self.recording = []
        elif name == "cuStreamEndCapture":
            graph, self.recording = self.recording, None
            if not self.can_capture:
                return driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
            self.alive["graph"] += 1
            return [graph]
        elif name == "cuGraphInstantiate":
            self.alive["executable"] += 1
            return [list(a[0])]
        elif name == "cuGraphLaunch":
            self.queue += a[0]
        elif name in ("cuCtxPushCurrent", "cuCtxPopCurrent"):
            self.depth += 1 if "Push" in name else -1
        elif name == "cuDeviceGetAttribute":
            return [{"MAJOR": self.sm // 10, "MINOR": self.sm % 10}.get(a[0].name[-5:], 0)]
        elif name in OWNERSHIP:
            self.alive.update(OWNERSHIP[name])
        answers = {"cuDeviceGetName": [self.name.encode() + b"\0 "], "cuMemGetInfo": [self.free_memory, 8 * 10**9]}
        return answers.get(name, [1])

    def leaks(self):
        return len(self.memory) + self.depth + sum(map(abs, self.alive.values()))


FAULT = object()
OWNERSHIP = {
    "cuDevicePrimaryCtxRetain": {"context": 1},
    "cuDevicePrimaryCtxRelease": {"context": -1},
    "cuStreamCreate": {"stream": 1},
    "cuStreamDestroy": {"stream": -1},
    "cuGraphDestroy": {"graph": -1},
    "cuGraphExecDestroy": {"executable": -1},
}


class Logger:
    ERROR = 1

    def __init__(self, severity):
        pass


class Engine:
    """An engine and its execution context in one."""

    def __init__(self, gpu, variant, data):
        model = onnx.load_model_from_string(data)
        self.gpu, self.variant, self.addresses = gpu, variant.decode(), {}
        self.tensors = {value.name: value.type.tensor_type for value in (*model.graph.input, *model.graph.output)}
        self.session, self.known = open_session(lowered(model, round_fp16=True)), {}

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return [d.dim_value for d in self.tensors[name].shape.dim]

    def get_tensor_dtype(self, name):
        return self.tensors[name].elem_type

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def view(self, name):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.get_tensor_dtype(name))
        return self.gpu.memory[self.addresses[name]].view(dtype).reshape(self.get_tensor_shape(name))

    def execute_async_v3(self, stream):
        self.gpu.calls["execute_async_v3"] += 1
        self.gpu.submit(self.execute)
        return True

    def execute(self):
        if self.variant in self.gpu.faulty:
            return FAULT
        source = self.view("stereo")
        if (key := source.tobytes()) not in self.known:  # so that `slow` alone decides the timings
            self.known[key] = self.session.run(None, {"stereo": source})[0]
        time.sleep(0.03 if self.variant in self.gpu.slow else 0)
        self.view("upscaled")[:] = self.known[key][::-1] if self.variant in self.gpu.wrong else self.known[key]
        return None
