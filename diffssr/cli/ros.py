from __future__ import annotations

import logging
from contextlib import closing
from difflib import get_close_matches
from typing import Annotated, Any

from typer import Argument, Context

from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli import stream as s
from diffssr.cli.help import Command
from diffssr.cli.output import emit
from diffssr.core.errors import redacted

log = logging.getLogger(__name__)

EXAMPLE = "diffssr ros --ros-args -r left/image_raw:=/cam0/image_raw -r right/image_raw:=/cam1/image_raw"

Source = Annotated[str | None, Argument(metavar="[SOURCE]", help=f"In place of topics: {o.SOURCE_HELP}")]
FrameId = Annotated[str | None, o.option("NAME", "Both eyes' frame_id. By default the left camera's.", o.OUTPUT)]
Rgb = Annotated[bool, o.flag("--rgb", "Publish rgb8 for a mono camera too, as Isaac ROS wants.", o.OUTPUT)]


class RosCommand(Command):
    """Hands each `--ros-args ... [--]` to ROS, and takes its parameters as the defaults of the options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own, ros, inside = list[str](), list[str](), False
        for argument in args:
            inside = inside or argument == "--ros-args"
            (ros if inside else own).append(argument)
            inside = inside and argument != "--"
        ctx.obj = own, ros
        return super().parse_args(ctx, own.copy())

    def invoke(self, ctx: Any) -> Any:
        from diffssr.live.ros_parameters import CHANGING
        from diffssr.ros.node import RosNode

        own, ros = ctx.obj
        options = {_parameter(name): option for option in self.params for name in option.opts if name[-2:-1] != "-"}
        with closing(RosNode(ros)) as node:
            ctx.default_map, ctx.params, ctx.obj = {}, {}, node
            for name, value in node.parameters().items():
                if option := options.get(name):
                    ctx.default_map |= {} if value in ("", []) else {option.name: _typed(option, value)}
                else:  # not an error: a file's /** section is for every node
                    near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, options, 1))
                    log.warning("The node has no parameter %s.%s", name, near)
            super().parse_args(ctx, own)
            node.declare({name: _shown(ctx.params[option.name]) for name, option in options.items()}, CHANGING)
            return super().invoke(ctx)


def _parameter(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _typed(option: Any, value: Any) -> str | list[str]:
    """A parameter's YAML as it would be typed after the option, so that it gets the same checks."""
    items = [str(item) for item in ([value] if isinstance(value, (str, int, float)) else value)]
    return items if option.multiple or option.nargs > 1 else ",".join(items)


def _shown(value: Any) -> Any:
    """An option as a parameter. Every node on the network can read it, so a source's password is left out."""
    if isinstance(value, str):
        return redacted(value)
    if isinstance(value, (list, tuple)):
        return [str(item) for item in value] or ""
    return "" if value is None else value


def command(
    ctx: Context,
    source: Source = None,
    right: o.Right = None,
    frame_id: FrameId = None,
    rgb: Rgb = False,
    *,
    frames: o.Frames = None,
    geometry: g.RigOptions,
    reading: g.InputOptions,
    camera: g.CameraOptions,
    model: s.StreamModel = None,
    running: g.RunOptions,
    live: g.LiveOptions,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Run a ROS 2 node that publishes upscaled, rectified pairs.

    What follows --ros-args goes to ROS. Each option is also a parameter, as in -p max_skew:=5.
    """
    from diffssr.live.ros_node import run_node

    options = reading.arguments(camera) | live.arguments() | vars(geometry) | vars(running)
    summary = run_node(
        ctx.obj, source, right, model=network.wrap(model), timeout=camera.timeout, frames=frames, frame_id=frame_id,
        rgb=rgb, **options,
    )  # fmt: skip
    how = f" with {summary.model} on {summary.backend}" if summary.model else ""
    emit(as_json, summary, f"{summary.frames} pairs{how}: {summary.line()}.")
