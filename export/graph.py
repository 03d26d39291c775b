"""A static ONNX graph under construction: every tensor's shape and type is known as it is made."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from diffssr.formats.graph import IR_VERSION, OPSET

MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def info(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), self.shape)


class Graph:
    """Collects nodes. Constants take the type of the tensor they meet, so the graph is strongly typed."""

    def __init__(self, *, split_attention: bool = True) -> None:
        self.split_attention = split_attention
        self.largest = 0  # elements in any one tensor
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._scope = ""
        self._names: Counter[str] = Counter()

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Name the tensors made inside after the model's part, so that messages can point at it."""
        outer, self._scope = self._scope, f"{self._scope}{name}/"
        yield
        self._scope = outer

    def _name(self, kind: str) -> str:
        name = self._scope + kind
        self._names[name] += 1
        return f"{name}_{self._names[name]}"

    def constant(self, array: ArrayLike, dtype: DTypeLike = np.int64) -> Value:
        with np.errstate(over="ignore"):  # the finished graph is searched for infinities, by name
            data = np.asarray(array).astype(dtype)
        self._constants.append(numpy_helper.from_array(data, self._name("constant")))
        return Value(self._constants[-1].name, data.shape, data.dtype)

    def op(self, kind: str, *inputs: Value | None, shape: Sequence[int] | None = None, **attributes: Any) -> Value:
        """Add a node. Its output is shaped like its first input unless `shape` says otherwise."""
        first, name = inputs[0], self._name(kind)
        assert first is not None
        self._nodes.append(helper.make_node(kind, [v.name if v else "" for v in inputs], [name], name, **attributes))
        dtype = helper.tensor_dtype_to_np_dtype(attributes["to"]) if kind == "Cast" else first.dtype
        value = Value(name, first.shape if shape is None else tuple(shape), dtype)
        self.largest = max(self.largest, math.prod(value.shape))
        return value

    def model(self, source: Value, result: Value, result_name: str) -> onnx.ModelProto:
        assert self._nodes[-1].output[0] == result.name
        self._nodes[-1].output[0] = result_name
        output = Value(result_name, result.shape, result.dtype)
        graph = helper.make_graph(self._nodes, "diffssr", [source.info()], [output.info()], self._constants)
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])

    # Moving data

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, *shape: int) -> Value:
        shape = tuple(math.prod(x.shape) // -math.prod(shape) if n == -1 else n for n in shape)
        return self.op("Reshape", x, self.constant(shape), shape=shape)

    def transpose(self, x: Value, *order: int) -> Value:
        return self.op("Transpose", x, shape=[x.shape[i] for i in order], perm=order)

    def slice(self, x: Value, axis: int, start: int, stop: int) -> Value:
        if stop - start == x.shape[axis]:
            return x
        bounds = (self.constant([n]) for n in (start, stop, axis))
        return self.op("Slice", x, *bounds, shape=_with(x.shape, axis, stop - start))

    def reverse(self, x: Value, axis: int) -> Value:
        return self.op("Slice", x, *(self.constant([n]) for n in (-1, -x.shape[axis] - 1, axis, -1)))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        shape = _with(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.op("Concat", *parts, shape=shape, axis=axis)

    def take(self, x: Value, axis: int, index: ArrayLike) -> Value:
        """Pick entries along one axis: padding, rolling and swapping the views are all this."""
        index = np.asarray(index)
        if np.array_equal(index, np.arange(x.shape[axis])):
            return x
        shape = _with(x.shape, axis, len(index))
        return self.op("Gather", x, self.constant(index, np.int32), shape=shape, axis=axis)

    # Arithmetic

    def _binary(self, kind: str, x: Value, y: Value | ArrayLike) -> Value:
        y = y if isinstance(y, Value) else self.constant(y, x.dtype)
        return self.op(kind, x, y, shape=np.broadcast_shapes(x.shape, y.shape))

    def add(self, x: Value, y: Value | ArrayLike) -> Value:
        return self._binary("Add", x, y)

    def mul(self, x: Value, y: Value | ArrayLike) -> Value:
        return self._binary("Mul", x, y)

    def matmul(self, x: Value, y: Value) -> Value:
        return self.op(
            "MatMul", x, y, shape=(*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
        )

    def linear(self, x: Value, weight: NDArray[Any], bias: NDArray[Any] | None = None) -> Value:
        """[..., in] times a weight [out, in] gives [tokens, out]: only at rank 2 does the bias fuse."""
        y = self.matmul(self.reshape(x, -1, x.shape[-1]), self.constant(weight.T, x.dtype))
        return y if bias is None else self.add(y, bias)

    def conv(self, x: Value, weight: NDArray[Any], bias: NDArray[Any] | None = None) -> Value:
        """An NCHW convolution, zero-padded to keep the size."""
        kernel = weight.shape[-1]
        constants = (self.constant(array, x.dtype) for array in (weight, bias) if array is not None)
        shape = _with(x.shape, 1, len(weight))
        return self.op("Conv", x, *constants, shape=shape, kernel_shape=[kernel] * 2, pads=[kernel // 2] * 4)

    def unit_rms(self, x: Value, eps: float) -> Value:
        """Divide by the root mean square of the last axis, in FP32: FP16 squares overflow past 256."""
        wide = self.cast(x, np.float32)
        mean = self.op("ReduceMean", self.mul(wide, wide), self.constant([-1]), shape=_with(x.shape, -1, 1))
        return self.cast(self.op("Div", wide, self.op("Sqrt", self.add(mean, eps))), x.dtype)

    def layer_norm(self, x: Value, weight: ArrayLike, bias: ArrayLike, eps: float) -> Value:
        """Over the last axis. The operator keeps its statistics in FP32 whatever the input's type."""
        return self.op(
            "LayerNormalization", x, self.constant(weight, x.dtype), self.constant(bias, x.dtype), epsilon=eps
        )

    def attention(self, q: Value, k: Value, v: Value, bias: NDArray[Any] | None = None) -> Value:
        """softmax(Q K^T + bias) V on [token, group, width], with a bias [head, query, key]; heads vary fastest.

        TensorRT fuses this when the three are equally wide, by a multiple of 8 from 16 to 256. Its kernel
        reads tokens outermost, so this layout needs no copy. The scale belongs in Q's weights.
        """
        parts = [self.transpose(q, 1, 0, 2), self.transpose(k, 1, 2, 0), self.transpose(v, 1, 0, 2)]
        if bias is not None:  # which fuses only at rank 4
            parts = [self.reshape(part, -1, len(bias), *part.shape[1:]) for part in parts]
        scores = self.matmul(parts[0], parts[1])
        if bias is not None:
            scores = self.add(scores, bias[None])
        attended = self.matmul(self.op("Softmax", scores, axis=-1), parts[2])
        return self.transpose(self.reshape(attended, -1, q.shape[0], q.shape[2]), 1, 0, 2)


def _with(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    changed = list(shape)
    changed[axis] = length
    return tuple(changed)
