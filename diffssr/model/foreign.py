"""Any stereo or single-image network as a `Network`."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.pair import Size
from diffssr.formats.artifacts import Foreign, factory_of
from diffssr.formats.graph import Origin
from diffssr.model import foreign_code, windows
from diffssr.model.checkpoint import Checkpoint
from diffssr.model.foreign_call import Convention, tensors_in, upscaled
from diffssr.model.foreign_graph import ForeignGraph
from diffssr.model.foreign_trial import convention_of, looks_like
from diffssr.model.network import Network

log = logging.getLogger(__name__)


class ForeignNet(Network):
    """It takes one pair at a time."""

    family, config_type = "foreign", Convention
    config: Convention
    fixed_size: Size | None = None

    def __init__(self, config: Convention, net: nn.Module, name: str) -> None:
        super().__init__(config)
        self.net, self.name = net, name
        if isinstance(net, ForeignGraph):
            self.backend = "onnxruntime-cpu"
            if net.size:
                self.fixed_size = self.largest_tile = self.proxy_size = net.size

    def forward(self, image: Tensor) -> Tensor:
        (h, w), config = image.shape[2:], self.config
        fixed = self.fixed_size
        if fixed and (w > fixed.width or h > fixed.height):
            raise DiffssrError(
                f"{self.name} takes at most {fixed}, not {w}x{h}. Give --size {fixed}: larger pictures are tiled."
            )
        for axis, multiple in zip((3, 2), fixed or (config.multiple,) * 2, strict=True):
            if image.shape[axis] % multiple:
                index = windows.padding_index(image.shape[axis], multiple)
                image = image.index_select(axis, torch.as_tensor(index, device=image.device))
        try:
            output = upscaled(self.net, image, config.layout, config.range)
            if output.shape[2] < h * config.scale or output.shape[3] < w * config.scale:
                raise ValueError(f"it gave {output.shape[3]}x{output.shape[2]}")
        except Exception as error:
            if torch.compiler.is_compiling() or isinstance(error, (MemoryError, torch.OutOfMemoryError)):
                raise  # the tracer explains its own failures
            raise DiffssrError(
                f"{self.name} failed on views of {image.shape[3]}x{image.shape[2]} with "
                f"{foreign_code.explained(error)}. If its sides must be a multiple of something, give --net-multiple."
            ) from error
        return output[:, :, : h * config.scale, : w * config.scale]

    def run(self, image: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        output = super().run(image, inputs)
        if torch.compiler.is_compiling() or output.is_meta:
            return output
        if isinstance(output, FakeTensor):
            raise DiffssrError(
                f"{self.name} caches tensors outside its modules, and tracing left placeholders there. "
                "Take the cache out, or keep it in an attribute of the module."
            )
        _require_finite(output, self.name)
        return output


def load(wanted: Foreign) -> Checkpoint:
    net, source = _opened(wanted.model)
    config, (_, picture, output) = convention_of(net, wanted)
    _require_finite(output, str(wanted))
    if not looks_like(output, picture):
        log.warning(
            "What %s gives does not look like what it was given. Check that its weights are loaded, "
            "that it takes and gives RGB, and that --net-range is its value for white.",
            wanted,
        )
    origin = Origin(source, _fingerprint(net, config, output), 0, convention=asdict(config))
    return Checkpoint(ForeignNet(config, net, str(wanted)).eval(), origin)


def _opened(model: object) -> tuple[nn.Module, str]:
    if not isinstance(model, (str, os.PathLike)):
        return foreign_code.copied(model), type(model).__name__
    if factory := factory_of(model):
        return foreign_code.from_file(*factory), f"{factory[0].resolve()}:{factory[1]}"
    return ForeignGraph(Path(model)), str(Path(model).resolve())


def _require_finite(output: Tensor, name: str) -> None:
    if not output.isfinite().all():
        raise CheckError(f"{name} gave values that are not finite. Check its weights, and --net-range.")


def _fingerprint(net: nn.Module, config: Convention, output: Tensor) -> str:
    """Of the weights, and of some trial output, which stands for the code. Rounded, so that machines agree on it."""
    sample = output.flatten()[:: output.numel() // 7 + 1]
    digest = hashlib.sha256(repr((config, (sample * 1e4).round().int().tolist())).encode())
    if isinstance(net, ForeignGraph):
        digest.update(net.digest)
    for tensor in tensors_in(net.state_dict()):
        digest.update(tensor.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
