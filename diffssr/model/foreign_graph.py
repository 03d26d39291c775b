"""Someone else's ONNX graph as a module. It runs in ONNX Runtime, and traces to a placeholder for the graph."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.graphs.runner import open_session

DOMAIN, PLACEHOLDER = "diffssr", "ForeignGraph"
DTYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16}


class ForeignGraph(nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            self.model = onnx.load(path, "protobuf")
            self._session = open_session(self.model)
        except Exception as error:  # neither library's errors share a base
            raise DiffssrError(
                f"ONNX Runtime cannot open {path}: {' '.join(str(error).split())[:300].rstrip('.')}. "
                "Keep its external data beside it, and export it with standard operators."
            ) from error
        self.digest = hashlib.sha256(self.model.SerializeToString()).digest()
        self.inputs = inputs = self._session.get_inputs()
        if len(inputs) not in (1, 2) or any(i.type not in DTYPES or len(i.shape) not in (0, 4) for i in inputs):
            raise DiffssrError(
                f"{path} takes {', '.join(f'{i.name}: {i.type} {i.shape}' for i in inputs)}. "
                "Export it to take float views as [N, 3, H, W] or [1, 6, H, W], and nothing else."
            )
        height, width = inputs[0].shape[2:] or (None, None)
        self.size = Size(width, height) if isinstance(width, int) and isinstance(height, int) else None
        self.outputs: dict[str, tuple[float, ...]] = {}  # each image's batch, channels and two scales, once it has run

    def forward(self, *views: Tensor) -> list[Tensor]:
        if len(views) != len(self.inputs):
            raise TypeError(f"it has {len(self.inputs)} input(s)")
        h, w = views[0].shape[2:]
        if torch.compiler.is_exporting() or views[0].is_meta:
            shapes = [[int(n), int(c), round(y * h), round(x * w)] for n, c, y, x in self.outputs.values()]
            dtypes = [torch.float32] * len(shapes)
            name = f"{DOMAIN}::{PLACEHOLDER}"
            return list(torch.onnx.ops.symbolic_multi_out(name, views, dtypes=dtypes, shapes=shapes, version=1))
        feed = {i.name: view.to("cpu", DTYPES[i.type]).numpy() for i, view in zip(self.inputs, views, strict=True)}
        results = zip(self._session.get_outputs(), self._session.run(None, feed), strict=True)
        images = {output.name: array for output, array in results if getattr(array, "ndim", 0) == 4}
        self.outputs = {name: (*a.shape[:2], a.shape[2] / h, a.shape[3] / w) for name, a in images.items()}
        return [torch.from_numpy(array).to(views[0]) for array in images.values()]

    def __deepcopy__(self, _: Any) -> ForeignGraph:
        return self  # a session cannot be copied, and has nothing that a copy would protect
