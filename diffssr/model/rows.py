"""Rectified rows for stereo attention, inside a network that sees a rig's raw views."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Rows:
    """How far each pixel's source lies, as whole (x, y) in [N, H, W, 2]. The nearest pixel keeps the aliasing."""

    to_rectified: Tensor
    to_raw: Tensor

    @classmethod
    def of(cls, rectify_grid: Tensor, restore_grid: Tensor) -> Rows:
        return cls(_offsets(rectify_grid), _offsets(restore_grid))

    def padded(self, height: int, width: int) -> Rows:
        """The padding stays where it is."""
        _, h, w, _ = self.to_raw.shape
        return Rows(*(F.pad(t, (0, 0, 0, width - w, 0, height - h)) for t in (self.to_rectified, self.to_raw)))

    def with_turned(self) -> Rows:
        """For a batch in which each view is followed by itself, turned by half a turn."""
        return Rows(*(torch.stack([t, -t.flip(1, 2)], 1).flatten(0, 1) for t in (self.to_rectified, self.to_raw)))

    def rectify(self, x: Tensor) -> Tensor:
        """Of [N, H, W, C]."""
        return _sampled(x, self.to_rectified)

    def restore(self, x: Tensor) -> Tensor:
        return _sampled(x, self.to_raw)


def _offsets(grid: Tensor) -> Tensor:
    _, h, w, _ = grid.shape
    own = torch.arange(w, device=grid.device), torch.arange(h, device=grid.device)[:, None]
    nearest = (((grid[..., i] + 1) / 2 * side).floor().clamp(0, side - 1) for i, side in enumerate((w, h)))
    return torch.stack([source.int() - place.int() for source, place in zip(nearest, own, strict=True)], -1)


def _sampled(x: Tensor, offsets: Tensor) -> Tensor:
    n, h, w, c = x.shape
    rows, columns = (torch.arange(count, dtype=torch.int32, device=x.device) for count in (n * h, w))
    index = (rows.view(n, h, 1) + offsets[..., 1]) * w + (columns + offsets[..., 0])
    return x.reshape(-1, c).index_select(0, index.flatten()).view(n, h, w, c)
