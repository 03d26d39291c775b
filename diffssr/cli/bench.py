from __future__ import annotations

from typing import Annotated

from typer import Argument

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, table
from diffssr.formats.shipped import DEFAULT_MODEL

EXAMPLE = "diffssr bench rt-x2 --size 752x480"
ROWS = "What to time"


def command(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A shipped name, a checkpoint, FILE.py:NAME, an .onnx, an .engine or a bundle."),
    ] = DEFAULT_MODEL,
    size: Annotated[str | None, o.option("WxH", "One view's size, for a network. By default 640x360.")] = None,
    runs: Annotated[int, o.option("N", "The most runs in one measurement.")] = 200,
    seconds: o.Seconds = 15,
    compile: Annotated[bool, o.flag("--compile/--no-compile", "torch.compile.", ROWS)] = True,
    plain: Annotated[bool, o.flag("--plain/--no-plain", "The plain trace, which is the baseline.", ROWS)] = True,
    unfused: Annotated[
        bool | None, o.flag("--unfused/--no-unfused", "The fallback graph. By default not for an .onnx.", ROWS)
    ] = None,
    strip: o.Strip = None,
    *,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Measure the latency and throughput of every backend that is here, side by side.

    An "overlapped" row starts each pair before the last is waited for, as a stream does. A "mapped" row, on a Jetson,
    makes no copies to or from the GPU. PyTorch and the plain trace need the host extra.
    """
    result = diffssr.benchmark(
        network.wrap(model),
        size=size, runs=runs, seconds=seconds, compile=compile, strip=strip, unfused=unfused, plain=plain,
    )  # fmt: skip
    head = (f"at {result.size}", "backend", "runs", "pairs/s", "p50 ms", "p99 ms", "p50, no copies", "p99, no copies")
    timed = (row for row in result.rows if not row.skipped)
    rows = ((r.name, r.backend, r.runs, r.fps, r.p50, r.p99, r.bare_p50, r.bare_p99) for r in timed)
    skipped = (f"{row.name} did not run: {row.skipped}" for row in result.rows if row.skipped)
    emit(as_json, result, table(head, rows), *skipped, "; ".join(f"{k} {v}" for k, v in result.machine.items()))
