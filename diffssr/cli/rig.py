from __future__ import annotations

from typing import Annotated

from typer import Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit


def command(
    source: o.Source,
    right: o.Right = None,
    *,
    board: Annotated[str, Option(metavar="9x6", help="The checkerboard's inner corners.")] = "9x6",
    square: Annotated[float, Option(metavar="MM", help="The side of one square.")],
    output: o.Output,
    views: Annotated[int, Option(help="Stop after this many distinct poses of the board.")] = 25,
    top_bottom: o.TopBottom = False,
    swap: o.Swap = False,
    capture_size: o.CaptureSize = None,
    fps: o.Fps = None,
    sensor_mode: o.SensorMode = None,
    flip: o.Flip = 0,
    as_json: o.Json = False,
) -> None:
    """Make a rig file from a checkerboard."""
    capture = diffssr.Capture(
        size=capture_size, fps=fps, sensor_mode=sensor_mode, flip=flip, top_bottom=top_bottom, swap=swap
    )
    result = diffssr.calibrate_rig(
        source, right, board=board, square_mm=square, output=output, views=views, capture=capture
    )
    fit = f"{result.reprojection_error:.2f} px over {result.views} poses"
    emit(as_json, result, f"Wrote {output}: a baseline of {result.baseline_mm:.1f} mm, fitted to {fit}.")
