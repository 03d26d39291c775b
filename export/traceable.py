"""Exact stand-ins for what PyTorch runs and its exporter cannot trace. They apply only while tracing."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

GET_DATA, SET_DATA = Tensor.data.__get__, Tensor.data.__set__  # type: ignore[attr-defined]


class Traceable(torch.overrides.TorchFunctionMode):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self._network = network

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (func in (GET_DATA, SET_DATA) or _is_in_place(func)) and args and self._is_weight(args[0], func):
            # Networks such as SPAN fold their branches into one weight at each call. The trial call has done that.
            return args[0]
        if func is Tensor.__setitem__ and _is_number_through_mask(*args[1:]):
            # This would trace to NonZero, whose size depends on the picture.
            x, mask, value = args
            return x.masked_fill_(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), value)
        if func is F.adaptive_max_pool2d:
            return _adaptive_max_pool(*args, **kwargs)
        return func(*args, **kwargs)

    def _is_weight(self, tensor: Any, func: Any) -> bool:
        """A parameter or a slice of one. The exporter follows what is written into a buffer, but for its `data`."""
        if isinstance(tensor, nn.Parameter) or isinstance(getattr(tensor, "_base", None), nn.Parameter):
            return True
        return func == SET_DATA and any(tensor is buffer for buffer in self._network.buffers())


def _is_in_place(func: Any) -> bool:
    name = getattr(func, "__name__", "")
    return name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def _is_number_through_mask(index: Any, value: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool and isinstance(value, (int, float))


def _adaptive_max_pool(x: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
    """ONNX pools only by windows of one size, so uneven ones are gathered, one axis at a time."""
    wanted = (output_size,) * 2 if isinstance(output_size, int) else output_size
    counts = [count or side for count, side in zip(wanted, x.shape[-2:], strict=True)]
    if not any(side % count for side, count in zip(x.shape[-2:], counts, strict=True)):
        return F.adaptive_max_pool2d(x, counts)
    for axis, count in zip((x.ndim - 2, x.ndim - 1), counts, strict=True):
        edges = np.arange(count + 1)[:, None] * x.shape[axis]
        starts, stops = edges[:-1] // count, -(-edges[1:] // count)
        windows = np.minimum(starts + np.arange((stops - starts).max()), stops - 1)  # a short one repeats its end
        x = x.index_select(axis, torch.as_tensor(windows.ravel())).unflatten(axis, windows.shape).amax(axis + 1)
    return x
