"""Any stereo or single-image network as a `Network`. A trial call finds how it takes the views, and its scale."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses import FakeTensor

from diffssr.core.errors import CheckError, DiffssrError
from diffssr.core.pair import Size
from diffssr.formats.artifacts import CallLayout, Foreign, factory_of
from diffssr.formats.graph import MAX_SCALE, Origin
from diffssr.model import foreign_code, windows
from diffssr.model.checkpoint import Checkpoint
from diffssr.model.foreign_graph import ForeignGraph
from diffssr.model.network import Config, Network

log = logging.getLogger(__name__)

TRIAL_SIZE = Size(64, 32)
LEAST_LIKENESS = 20  # dB between the trial picture and the output shrunk back. A trained network gives about 40
CALLS = {"pair": "(left, right)", "channels": "[1, 6, H, W]", "batch": "[2, 3, H, W]", "single": "[1, 3, H, W]"}


@dataclass(frozen=True)
class Convention(Config):
    """The arguments of `Foreign`, with none left open."""

    layout: CallLayout
    multiple: int
    range: int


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
            output = _views(self.net, image, config.layout, config.range)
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
    sides = (math.ceil(side / wanted.multiple) * wanted.multiple for side in TRIAL_SIZE)
    picture = _trial_picture((net.size if isinstance(net, ForeignGraph) else None) or Size(*sides))
    layout, output = _trial(net, picture, wanted)
    config = Convention(_scale(picture, output, wanted), layout, wanted.multiple, wanted.range)
    output = output[:, :, : picture.shape[2] * config.scale, : picture.shape[3] * config.scale]
    _require_finite(output, str(wanted))
    if F.mse_loss(F.avg_pool2d(output, config.scale), picture) > 10 ** (-LEAST_LIKENESS / 10):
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


def _views(net: nn.Module, image: Tensor, layout: CallLayout, white: int) -> Tensor:
    """[2, 3, H, W] to the same, larger. Of what a call returns, the RGB images of the first one's size count."""
    x = image if white == 1 else image * white
    if layout == "single":
        results = [net(x[:1]), net(x[1:])]
    elif layout == "pair":
        results = [net(x[:1], x[1:])]
    else:
        results = [net(x if layout == "batch" else x.reshape(1, 6, *x.shape[2:]))]
    tensors = _tensors(results)
    images = [t for t in tensors if t.ndim == 4 and t.shape[1] in (3, 6)]
    views = [t.reshape(-1, 3, *t.shape[2:]) for t in images if t.shape[2:] == images[0].shape[2:]]
    if sum(len(view) for view in views) != 2:
        raise ValueError(f"it gave {[list(t.shape) for t in tensors]}, not two RGB views")
    output = (views[0] if len(views) == 1 else torch.cat(views)).to(image.dtype)
    return output if white == 1 else output / white


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, (list, tuple, Mapping)):
        return [t for part in (result.values() if isinstance(result, Mapping) else result) for t in _tensors(part)]
    return [result] if isinstance(result, Tensor) else []


def _trial_picture(size: Size) -> Tensor:
    """Smooth colours, which differ between the views."""
    coarse = torch.rand(2, 3, 3, 5, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, (size.height, size.width), mode="bilinear")


def _trial(net: nn.Module, picture: Tensor, wanted: Foreign) -> tuple[CallLayout, Tensor]:
    failures: dict[str, list[str]] = {}
    for layout in [wanted.layout] if wanted.layout else get_args(CallLayout):
        try:
            with torch.no_grad(), redirect_stdout(sys.stderr):
                return layout, _views(net, picture.clone(), layout, wanted.range)
        except Exception as error:
            failures.setdefault(foreign_code.explained(error), []).append(CALLS[layout])
    causes = " ".join(f"Given {' or '.join(calls)}: {cause}." for cause, calls in failures.items())
    raise DiffssrError(
        f"No trial call of {wanted} worked, with H = {picture.shape[2]} and W = {picture.shape[3]}. {causes} "
        "Wrap it to take one of these and give both views, or give --net-multiple if the size is at fault."
    )


def _scale(picture: Tensor, output: Tensor, wanted: Foreign) -> int:
    (h, w), (height, width) = picture.shape[2:], output.shape[2:]
    scale = min(height // h, width // w)
    sizes = f"{wanted} turns {w}x{h} into {width}x{height}"
    if wanted.scale not in (None, scale):
        raise DiffssrError(f"{sizes}, which is not x{wanted.scale}. Correct --net-scale, or leave it out.")
    if not 1 <= scale <= MAX_SCALE or (wanted.scale is None and (height, width) != (h * scale, w * scale)):
        raise DiffssrError(
            f"{sizes}, which is no whole scale from 1 to {MAX_SCALE}. "
            "If it pads its input, give --net-multiple, or --net-scale to crop the padding off."
        )
    return scale


def _require_finite(output: Tensor, name: str) -> None:
    if not output.isfinite().all():
        raise CheckError(f"{name} gave values that are not finite. Check its weights, and --net-range.")


def _fingerprint(net: nn.Module, config: Convention, output: Tensor) -> str:
    """Of the weights, and of some trial output, which stands for the code. Rounded, so that machines agree on it."""
    sample = output.flatten()[:: output.numel() // 7 + 1]
    digest = hashlib.sha256(repr((config, (sample * 1e4).round().int().tolist())).encode())
    if isinstance(net, ForeignGraph):
        digest.update(net.digest)
    for tensor in _tensors(net.state_dict()):
        digest.update(tensor.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
