"""Trial calls, which find what the user did not say: a network's layout, scale, multiple and range."""

from __future__ import annotations

import itertools
import logging
import math
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import torch
import torch.nn.functional as F
from skimage.data import astronaut
from torch import Tensor, nn

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size, StereoPair, fill, to_float
from diffssr.data.resize import shrink
from diffssr.formats.artifacts import CallLayout, Foreign
from diffssr.formats.graph import MAX_SCALE
from diffssr.model.foreign_call import Convention, WrongOutput, upscaled
from diffssr.model.foreign_code import explained
from diffssr.model.foreign_graph import ForeignGraph

log = logging.getLogger(__name__)

# The later sizes are for a network that fails on the first. Their sides divide by all the usual window sizes.
TRIAL_SIZES = (Size(64, 32), Size(192, 192), Size(280, 280), Size(256, 256))
LEAST_LIKENESS = 20  # dB between a picture and the output shrunk back. A trained network gives about 40
LEAST_GAIN = 0.1  # dB
SAME_PICTURE = 50  # dB
LEAST_CHANGE = 10  # dB by which one range must change the picture more than the other
DETAIL = (160, 290)  # the corner of a part of the photograph that has edges, lettering and cloth
DISPARITY = 8
CALLS = {
    "pair": "(left, right)",
    "channels": "[1, 6, H, W]",
    "batch": "[2, 3, H, W]",
    "single": "[1, 3, H, W]",
    "luma": "[1, 1, H, W]",
    "luma-pair": "(left, right) of one channel",
    "luma-channels": "[1, 2, H, W]",
}


class TrialResult(NamedTuple):
    layout: CallLayout
    picture: Tensor
    output: Tensor


def convention_of(net: nn.Module, wanted: Foreign) -> tuple[Convention, TrialResult]:
    """Also one call by that convention, whose output is cropped to the scale."""
    with torch.no_grad(), redirect_stdout(sys.stderr):  # standard output is for --json
        trial = _first_that_works(net, wanted)
        found = Convention(_scale(trial, wanted), trial.layout, wanted.multiple or 1, wanted.range or 1)
        size = Size(trial.picture.shape[3], trial.picture.shape[2])
        if wanted.multiple is None and not _fixed_size(net):
            found = replace(found, multiple=_multiple(net, found, size))
        if wanted.range is None:
            found = replace(found, range=_range(net, found, size))
        if (found.multiple, found.range) != (wanted.multiple, wanted.range):
            # The same call as when the convention is given, so that the network has one fingerprint.
            trial = _first_that_works(net, replace(wanted, **vars(found)))
    return found, trial._replace(output=_cropped(trial.output, trial.picture, found.scale))


def looks_like(output: Tensor, picture: Tensor) -> bool:
    return _psnr(F.avg_pool2d(output, output.shape[2] // picture.shape[2]), picture) >= LEAST_LIKENESS


def _fixed_size(net: nn.Module) -> Size | None:
    return net.size if isinstance(net, ForeignGraph) else None


def _smooth_picture(size: Size) -> Tensor:
    """Its colours differ between the views."""
    coarse = torch.rand(2, 3, 3, 5, generator=torch.Generator().manual_seed(0))
    return F.interpolate(coarse, (size.height, size.width), mode="bilinear")


def _first_that_works(net: nn.Module, wanted: Foreign) -> TrialResult:
    multiple = wanted.multiple or 1
    padded = [Size(*(math.ceil(side / multiple) * multiple for side in size)) for size in TRIAL_SIZES]
    sizes = [fixed] if (fixed := _fixed_size(net)) else padded
    layouts = [wanted.layout] if wanted.layout else get_args(CallLayout)
    for size, layout in itertools.product(sizes, layouts):
        picture = _smooth_picture(size)
        with suppress(Exception):  # the user's own code runs here
            return TrialResult(layout, picture, upscaled(net, picture.clone(), layout, wanted.range or 1))
    failures = [_failure(net, sizes[0], layout) for layout in layouts]
    _, call, cause = max(failures, key=lambda failure: failure[0])
    raise DiffssrError(
        f"No trial call of {wanted} worked. It got furthest when given {call} with H = {sizes[0].height} and "
        f"W = {sizes[0].width}: {cause}. Mend that, or wrap it to take and give the views as --net-layout describes. "
        "If the size is at fault, give --net-multiple."
    )


class _Steps(torch.overrides.TorchFunctionMode):
    """Counts the tensor operations that succeed."""

    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.count += 1
        return result


def _failure(net: nn.Module, size: Size, layout: CallLayout) -> tuple[float, str, str]:
    """How far a call gets, its form, and why it stops. The call that gets furthest is the one that was meant."""
    steps = _Steps()

    def counted(*views: Tensor) -> Any:
        with steps:
            return net(*views)

    try:
        upscaled(counted, _smooth_picture(size), layout, 1)
    except WrongOutput as error:
        return math.inf, CALLS[layout], str(error)
    except Exception as error:
        # A TypeError at the first step is from the number of arguments, and says least.
        return steps.count - isinstance(error, TypeError) / 2, CALLS[layout], explained(error)
    return -1, CALLS[layout], "it fails only at times"


def _scale(trial: TrialResult, wanted: Foreign) -> int:
    (h, w), (height, width) = trial.picture.shape[2:], trial.output.shape[2:]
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


def _multiple(net: nn.Module, found: Convention, working: Size) -> int:
    """The least divisor of a working size with which the network also takes sides that have no other in common."""
    most = math.gcd(*working)

    def takes(multiple: int) -> bool:
        counts = (itertools.count(side // multiple + 1) for side in working)
        size = Size(*(multiple * next(n for n in count if math.gcd(n, most) == 1) for count in counts))
        try:
            output = upscaled(net, _smooth_picture(size), found.layout, found.range)
        except Exception:
            return False
        return output.shape[2] >= size.height * found.scale and output.shape[3] >= size.width * found.scale

    return next((multiple for multiple in range(1, most) if most % multiple == 0 and takes(multiple)), most)


def _range(net: nn.Module, found: Convention, size: Size) -> int:
    """Whether white is 1 or 255, by which restores a shrunk photograph better."""
    part = astronaut()[DETAIL[1] :, DETAIL[0] :]
    sharp = fill(StereoPair(part[:, :-DISPARITY], part[:, DISPARITY:]), Size(*(side * found.scale for side in size)))
    truth, picture = (torch.from_numpy(to_float(pair.stacked())) for pair in (sharp, shrink(sharp, found.scale)))

    def output(white: int) -> Tensor:
        try:
            return _cropped(upscaled(net, picture.clone(), found.layout, white), picture, found.scale).clamp(0, 1)
        except Exception:  # it may check its input's range
            return torch.full_like(truth, math.nan)

    narrow, wide = output(1), output(255)
    bilinear, bicubic = (
        F.interpolate(picture, scale_factor=found.scale, mode=mode).clamp(0, 1) for mode in ("bilinear", "bicubic")
    )
    # Given 255 by mistake, a network may add nothing to its own interpolation, which outscores a perceptual result.
    idle = _psnr(wide, bicubic) > SAME_PICTURE
    better = _psnr(wide, truth) > max(_psnr(narrow, truth), _psnr(bilinear, truth)) + LEAST_GAIN
    # Given 1 by mistake, it may do the same.
    better |= _psnr(narrow, bicubic) > SAME_PICTURE and _psnr(narrow, bicubic) > _psnr(wide, bicubic) + LEAST_CHANGE
    if looks_like(wide, picture) and ((better and not idle) or not looks_like(narrow, picture)):
        log.info("The network does better with white as 255 than as 1, so it gets 255. To set it, give --net-range.")
        return 255
    return 1


def _cropped(output: Tensor, picture: Tensor, scale: int) -> Tensor:
    return output[:, :, : picture.shape[2] * scale, : picture.shape[3] * scale]


def _psnr(a: Tensor, b: Tensor) -> float:
    """Minus infinity if either is not finite."""
    error = F.mse_loss(a, b).item()
    return -10 * math.log10(max(error, 1e-12)) if math.isfinite(error) else -math.inf
