from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit, table
from diffssr.formats.shipped import DEFAULT_MODEL


def command(
    model: Annotated[str, Argument(help=o.MODEL_HELP)] = DEFAULT_MODEL,
    size: Annotated[str | None, Option(metavar="WxH", help="For weights; by default 640x360.")] = None,
    runs: Annotated[int, Option(help="The most runs in one measurement.")] = 200,
    seconds: o.Seconds = 15,
    compile: Annotated[bool, Option(help="Include torch.compile.")] = True,
    unfused: Annotated[bool | None, Option(help="Include the unfused graph. Default: not for `paper`.")] = None,
    strip: o.Strip = None,
    as_json: o.Json = False,
) -> None:
    """Measure the latency of every backend that is here, side by side."""
    result = diffssr.benchmark(
        model, size=size, runs=runs, seconds=seconds, compile=compile, strip=strip, unfused=unfused
    )
    head = (f"ms at {result.size}", "backend", "runs", "p50", "p99", "p50, no copies", "p99, no copies")
    rows = ((r.name, r.backend, r.runs, r.p50, r.p99, r.bare_p50, r.bare_p99) for r in result.rows if not r.skipped)
    skipped = (f"{row.name} did not run: {row.skipped}" for row in result.rows if row.skipped)
    emit(as_json, result, table(head, rows), *skipped, "; ".join(f"{k} {v}" for k, v in result.machine.items()))
