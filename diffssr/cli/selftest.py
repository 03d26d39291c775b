from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, table
from diffssr.formats.shipped import DEFAULT_MODEL

EXAMPLE = "diffssr selftest -o report.json"


def command(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A shipped name, a checkpoint, FILE.py:NAME or a bundle.")
    ] = DEFAULT_MODEL,
    output: o.Output = Path("diffssr-selftest.json"),
    size: o.Size = "640x360",
    data: o.Data = None,
    seconds: o.Seconds = 10,
    *,
    reading: g.InputOptions,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Build, check and time every precision on this GPU, into one JSON file that you can send us."""
    steps = diffssr.check_hardware(
        network.wrap(model), output=output, size=size, data=data, seconds=seconds, **reading.arguments()
    )
    rows = ((step.name, step.status, step.result if isinstance(step.result, str) else "") for step in steps)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(step.status for step in steps).items())
    emit(as_json, {"steps": steps}, table(("step", "status", ""), rows), f"Wrote {output}. Steps: {counts}.")
    raise Exit(int(any(step.status == "failed" for step in steps)))
