"""Groups of options, each declared once. A command takes a group as one parameter.

A field has the name of the library's argument, so `**vars(group)` passes a group on.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from diffssr.cli import options as o
from diffssr.cli.options import CAMERA, GEOMETRY, INPUT, MODEL, NETWORK, OUTPUT, flag, option
from diffssr.core.errors import DiffssrError
from diffssr.core.files import local_path
from diffssr.data.capture import Capture, WhiteBalance
from diffssr.formats.artifacts import CallLayout, Foreign
from diffssr.runtime.tiling import MAX_DISPARITY

PREVIEW = "127.0.0.1:8080"
FLIP_HELP = "As nvvidconv's flip-method: 1 to 3 are quarter turns anticlockwise, and 4 to 7 mirror."


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: each field of a group becomes a parameter of its own. No path is a URL."""
    parameters = _parameters(command)
    groups: dict[str, Any] = {
        name: item.annotation for name, item in parameters.items() if is_dataclass(item.annotation)
    }

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        for value in values.values():
            if isinstance(value, Path):
                local_path(value)
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in _parameters(group)})
        command(**values)

    flat: dict[str, inspect.Parameter] = {}
    for name, item in parameters.items():
        flat |= _parameters(groups[name]) if name in groups else {name: item}
    flattened.__signature__ = inspect.Signature(list(flat.values()))  # type: ignore[attr-defined]
    flattened.__annotations__ = {name: item.annotation for name, item in flat.items()}
    return flattened


@functools.cache
def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    hints = inspect.get_annotations(function, eval_str=True)
    found = inspect.signature(function).parameters
    return {name: item.replace(annotation=hints[name], kind=item.KEYWORD_ONLY) for name, item in found.items()}


@dataclass(frozen=True)
class CameraOptions:
    size: Annotated[str | None, option("WxH", "One view's size.", CAMERA, "--capture-size")] = None
    fps: Annotated[float | None, option("RATE", "Frames a second.", CAMERA)] = None
    sensor_mode: Annotated[int | None, option("N", "A CSI sensor's mode.", CAMERA)] = None
    flip: Annotated[int, option("0..7", FLIP_HELP, CAMERA)] = 0
    exposure_ms: Annotated[float | None, option("MS", "One fixed exposure for both eyes.", CAMERA, "--exposure")] = None
    gain: Annotated[float | None, option("X", "One fixed gain for both eyes.", CAMERA)] = None
    white_balance: Annotated[
        WhiteBalance | None,
        option(
            "NAME",
            "One fixed white balance for both CSI eyes, such as fluorescent. "
            "With --exposure it is daylight unless given.",
            CAMERA,
        ),
    ] = None
    timeout: Annotated[
        float | None,
        option("S", "Give up after this long without a pair. By default 20, and never for a node's topics.", CAMERA),
    ] = None


@dataclass(frozen=True)
class InputOptions:
    """How footage is read. Every command that takes footage has all of these."""

    top_bottom: Annotated[bool, flag("--top-bottom", "The views are one above the other.", INPUT)] = False
    swap: Annotated[bool, flag("--swap", "The right view comes first.", INPUT)] = False
    joined: Annotated[bool, flag("--joined", "Each file in the folder holds both views.", INPUT)] = False
    topics: Annotated[
        tuple[str, str] | None,
        option("LEFT RIGHT", "The image topics, if there is a choice. Give one twice if it holds both views.", INPUT),
    ] = None
    max_skew_ms: Annotated[
        float | None, option("MS", "Leave out pictures further apart. By default half a frame.", INPUT, "--max-skew")
    ] = None
    bit_depth: Annotated[
        int | None, option("8..16", "The bits that 16-bit pictures use. By default the fewest that hold them.", INPUT)
    ] = None

    def arguments(self, camera: CameraOptions | None = None) -> dict[str, Any]:
        """The library's `capture` and `topics`."""
        settings = vars(self) | vars(camera or CameraOptions())
        topics = settings.pop("topics")
        given = {name: value for name, value in settings.items() if value is not None}
        return {"capture": Capture(**given), "topics": topics}


@dataclass(frozen=True)
class RigOptions:
    rig: o.Rig = None
    baseline_mm: Annotated[
        float | None, option("MM", "The baseline, if the rig's unit is unclear.", GEOMETRY, "--baseline")
    ] = None
    rectify: o.Rectify = "after"
    roi: o.Roi = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rig", self.rig or ())


@dataclass(frozen=True)
class RunOptions:
    """How a model runs."""

    denoise: o.Denoise = None
    backend: Annotated[
        Literal["auto", "pytorch", "onnxruntime", "tensorrt"],
        option("NAME", "What runs the model: auto, pytorch, onnxruntime or tensorrt.", MODEL),
    ] = "auto"
    variant: o.Variant = None
    max_disparity: Annotated[
        int, option("PX", "The largest disparity in input pixels. Tiles overlap by it.", MODEL)
    ] = MAX_DISPARITY
    strip: o.Strip = None


@dataclass(frozen=True)
class LiveOptions:
    """What `stream` and `ros` share besides their source."""

    resize: Annotated[str | None, option("WxH", "Scale the views to this size before the model.", GEOMETRY)] = None
    tile: Annotated[bool, flag("--tile", "Tile a camera that is larger than a stored bundle or engine.", MODEL)] = False
    budget_ms: Annotated[
        float | None, option("MS", "Choose a model that takes no longer than this over a pair.", MODEL, "--budget")
    ] = None
    preview: Annotated[bool, flag("--preview", f"Serve a page that shows the stream, at {PREVIEW}.", OUTPUT)] = False
    preview_at: Annotated[str | None, option("HOST:PORT", "Serve that page here instead.", OUTPUT)] = None

    def arguments(self) -> dict[str, Any]:
        given = dict(vars(self))
        address = given.pop("preview_at")
        return given | {"preview": address or (PREVIEW if self.preview else None)}


@dataclass(frozen=True)
class NetworkOptions:
    """How a network of the user's own is called. Each field is an argument of `Foreign`, after `net_`."""

    net_layout: Annotated[
        CallLayout | None,
        option(
            "NAME",
            "How it takes the views: pair (left, right), channels (1x6xHxW), batch (2x3xHxW), single (1x3xHxW), luma "
            "(1x1xHxW), luma-pair or luma-channels (1x2xHxW). Trial calls find this and the options below, unless they "
            "are given.",
            NETWORK,
        ),
    ] = None
    net_scale: Annotated[int | None, option("N", "Its scale.", NETWORK)] = None
    net_multiple: Annotated[int | None, option("N", "Pad height and width to a multiple of this.", NETWORK)] = None
    net_range: Annotated[int | None, option("1|255", "Its value for white.", NETWORK)] = None

    def wrap(self, model: Any) -> Any:
        """The model argument, as a `Foreign` if any of the options was given."""
        given = {name.removeprefix("net_"): value for name, value in vars(self).items() if value is not None}
        if not given:
            return model
        if model is None:
            raise DiffssrError(f"--net-{next(iter(given))} describes a network, and none is named. Leave it out.")
        return Foreign(model, **given)
