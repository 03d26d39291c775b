from __future__ import annotations

from typing import Annotated

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit

EXAMPLE = "diffssr rig usb --board 9x6 --square 25 -o rig.yml"
BOARD = "Checkerboard"


def command(
    source: o.Source,
    right: o.Right = None,
    *,
    board: Annotated[str, o.option("9x6", "Its inner corners, across and down.", BOARD)] = "9x6",
    square: Annotated[float, o.option("MM", "The side of one square.", BOARD)],
    output: o.Output,
    views: Annotated[int, o.option("N", "Stop after this many distinct poses of it.", BOARD)] = 25,
    reading: g.InputOptions,
    camera: g.CameraOptions,
    as_json: o.Json = False,
) -> None:
    """Make a rig file from a checkerboard."""
    result = diffssr.calibrate_rig(
        source, right, board=board, square_mm=square, output=output, views=views, **reading.arguments(camera)
    )
    fit = f"{result.reprojection_error:.2f} px over {result.views} poses"
    emit(as_json, result, f"Wrote {output}: a baseline of {result.baseline_mm:.1f} mm, fitted to {fit}.")
