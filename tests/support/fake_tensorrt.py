"""TensorRT for the stand-in GPU. An "engine" is a name and an ONNX file's bytes, which ONNX Runtime runs."""

import importlib.machinery
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx

from diffssr.graphs.lowering import lowered
from diffssr.graphs.runner import open_session


class Logger:
    ERROR = 1

    def __init__(self, severity=None):
        pass


def module(gpu):
    def constants(*names):
        return SimpleNamespace(**{name: name for name in names})

    trt = ModuleType("tensorrt")
    trt.__spec__ = importlib.machinery.ModuleSpec("tensorrt", None)
    vars(trt).update(
        vars(constants("uint8", "int8", "int32", "float16", "float32")),
        __version__="10.3.0",
        Logger=Logger,
        ILogger=Logger,
        IOutputAllocator=object,
        ICudaEngine=Engine,
        Runtime=lambda _: SimpleNamespace(deserialize_cuda_engine=lambda data: Engine(gpu, *data.split(b"\n", 1))),
        init_libnvinfer_plugins=lambda *_: True,
        ExecutionContextAllocationStrategy=constants("USER_MANAGED"),
        LayerInformationFormat=constants("ONELINE"),
        TensorIOMode=constants("INPUT", "OUTPUT"),
        TensorFormat=constants("LINEAR", "HWC", "CHW16"),
    )
    return trt


class Engine:
    def __init__(self, gpu, variant, data):
        self.gpu, self.variant, self.model = gpu, variant.decode(), onnx.load_model_from_string(data)
        self.device_memory_size_v2 = gpu.activations.get(self.variant, 1024)
        graph = self.model.graph
        self.inputs = [value.name for value in graph.input]
        self.tensors = {value.name: value.type.tensor_type for value in (*graph.input, *graph.output)}
        self.num_io_tensors, self.session, self.known = len(self.tensors), None, {}

    def create_execution_context(self, strategy=None):
        return Execution(self, needs_memory=strategy == "USER_MANAGED")

    def create_engine_inspector(self):
        kernel = "__myl_MaxSubExpSumDiv" if self.variant in self.gpu.unfused else "_gemm_mha_v2"
        softmaxes = sum(node.op_type == "Softmax" for node in self.model.graph.node)
        layers = (f"Name: {kernel}_myl0_{i}, LayerType: kgen, TacticName: {kernel}_0x1\n" for i in range(softmaxes))
        return SimpleNamespace(get_engine_information=lambda _: "Layers:\n" + "".join(layers))

    def get_tensor_name(self, index):
        return list(self.tensors)[index]

    def get_tensor_mode(self, name):
        return "INPUT" if name in self.inputs else "OUTPUT"

    def get_tensor_shape(self, name):
        return tuple(d.dim_value for d in self.tensors[name].shape.dim)

    def get_tensor_dtype(self, name):
        return onnx.helper.tensor_dtype_to_np_dtype(self.tensors[name].elem_type).name

    def get_tensor_format(self, name):
        return "LINEAR"

    def is_shape_inference_io(self, name):
        return False

    def compute(self, feed):
        if (key := b"".join(tensor.tobytes() for tensor in feed.values())) not in self.known:  # timings repeat one
            self.session = self.session or open_session(lowered(self.model, round_fp16=True))
            self.known[key] = self.session.run(None, feed)[0]
        return self.known[key][::-1] if self.variant in self.gpu.wrong else self.known[key]


class Execution:
    active_optimization_profile = 0

    def __init__(self, engine, needs_memory):
        self.engine, self.gpu, self.needs_memory, self.addresses = engine, engine.gpu, needs_memory, {}
        self.get_tensor_shape, self.get_tensor_address = engine.get_tensor_shape, self.addresses.get

    def set_device_memory(self, address, size):
        self.needs_memory = not len(self.gpu.memory[address]) >= size >= self.engine.device_memory_size_v2

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        shape = self.get_tensor_shape(name)
        allocator.notify_shape(name, shape)
        size = np.empty(shape, self.engine.get_tensor_dtype(name)).nbytes
        return self.set_tensor_address(name, allocator.reallocate_output(name, None, size, 256))

    def execute_async_v3(self, stream):
        if self.needs_memory or set(self.addresses) != set(self.engine.tensors):
            return False
        addresses = dict(self.addresses)  # a captured graph keeps these
        with self.gpu.lock:
            self.gpu.calls["execute_async_v3"] += 1
            self.gpu.submit(stream, lambda: self.execute(addresses))
        return True

    def execute(self, addresses):
        engine, gpu = self.engine, self.gpu
        views = {
            name: gpu.memory[address].view(engine.get_tensor_dtype(name)).reshape(engine.get_tensor_shape(name))
            for name, address in addresses.items()
        }
        gpu.faulted |= engine.variant in gpu.faulty
        gpu.spend(engine.variant)
        if addresses["upscaled"] in gpu.mappable:
            gpu.spend("mapped")
        views["upscaled"][:] = engine.compute({name: views[name] for name in engine.inputs})
