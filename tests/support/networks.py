"""Small networks as other people write them."""

import warnings

import torch
import torch.nn.functional as F
from torch import nn


class Single(nn.Module):
    """One view at a time. `body` keeps the shape of [N, channels, H, W]."""

    def __init__(self, scale=2, body=None, channels=8, views=1):
        super().__init__()
        self.scale, self.body = scale, body or nn.ReLU()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.head = nn.Conv2d(3 * views, channels, 3, padding=1)
            self.tail = nn.Conv2d(channels, 3 * views * scale**2, 3, padding=1)

    def forward(self, x):
        detail = F.pixel_shuffle(self.tail(self.body(self.head(x))), self.scale)
        return F.interpolate(x, scale_factor=self.scale, mode="bilinear") + 0.1 * detail


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Paired(nn.Module):
    def __init__(self, scale=2):
        super().__init__()
        self.both = Single(scale, views=2)

    def forward(self, left, right):
        return self.both(torch.cat([left, right], 1)).chunk(2, 1)


def save_onnx(path, network, *shapes, opset=17, free=False, dtype=torch.float32):
    """As most published graphs were made: by the TorchScript exporter."""
    names = [f"view{i}" for i in range(len(shapes))]
    axes = {name: {2: "h", 3: "w"} for name in names} if free else None
    example = tuple(torch.zeros(shape, dtype=dtype) for shape in shapes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(), example, path, input_names=names, dynamic_axes=axes, opset_version=opset, dynamo=False
        )
    return path
