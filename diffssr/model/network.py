"""What every architecture is to the rest of the package."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.formats.graph import MAX_SIDE
from diffssr.formats.inputs import NOISE, OUTPUT_GRID, RECTIFY_GRID, RESTORE_GRID
from diffssr.model.rows import Rows

MAX_SIZE = 4096


@dataclass(frozen=True)
class Config:
    """An architecture's sizes, as a checkpoint records them. A new field's default must be the old behaviour."""

    scale: int

    def check(self, layers: int, *sizes: int, strip: int = 1) -> None:
        if not 1 <= strip <= MAX_SIDE:
            raise DiffssrError(f"A strip of {strip} rows is empty or past any picture. Give --strip 1 to {MAX_SIDE}.")
        if self.scale not in (2, 4) or not 1 <= min(sizes) <= max(sizes) <= MAX_SIZE or layers > MAX_SIZE:
            raise DiffssrError(
                f"The scale is 2 or 4, and the limit on every size and on the layers is {MAX_SIZE}: {self}."
            )


class Network(nn.Module):
    """Float [2B, 3, H, W] in [0, 1], B left views and then their right views, to the same at `config.scale`.

    The class attributes are the architecture's descriptor: nothing else switches on its type.
    """

    family: ClassVar[str]  # its name in a checkpoint's record
    config_type: ClassVar[type[Config]]
    largest_tile: Size = Size(640, 192)  # the widest, and the most pixels, that PyTorch runs in a few GB
    proxy_size: Size = Size(64, 32)  # at which a CPU runs it quickly enough to measure it many times
    fixed_size: Size | None = None  # the only size that it runs; smaller views are padded
    backend: str | None = None  # what runs it, if not PyTorch
    light: ClassVar[bool] = False  # a second graph of it costs seconds, so bundles get the fallback unasked
    takes_grids: ClassVar[bool] = False  # `forward` takes `rows`, with which it matches the rows of raw views

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def recognise(cls, stored: dict[str, Tensor]) -> tuple[Config, dict[str, Tensor]] | None:
        """The configuration, and the tensors under our names, of a file that this architecture's authors wrote."""
        return None

    @property
    def takes_noise(self) -> bool:
        """Whether `forward` takes `noise`: the sigma to remove, in levels, [1] or [2B]."""
        return bool(getattr(self.config, "takes_noise", False))

    def run(self, image: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """What a graph computes, given its extra inputs by name."""
        extras: dict[str, Any] = {"noise": inputs[NOISE]} if NOISE in inputs else {}
        if OUTPUT_GRID not in inputs:
            return self(image, **extras)
        if self.takes_grids:
            extras["rows"] = Rows.of(inputs[RECTIFY_GRID], inputs[RESTORE_GRID])
        upscaled = self(image, **extras)
        return F.grid_sample(upscaled, inputs[OUTPUT_GRID], "bicubic", "border", align_corners=False)
