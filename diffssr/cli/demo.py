from __future__ import annotations

from pathlib import Path

from diffssr.cli import options as o
from diffssr.cli.output import emit
from diffssr.core.errors import needs_host

EXAMPLE = "diffssr demo -o demo"


def command(output: o.Output = Path("demo"), as_json: o.Json = False) -> None:
    """Deploy cam-x2, upscale a real pair and a clip, and draw the result beside bicubic and the ground truth."""
    with needs_host("The demo"):
        from diffssr.cli.demonstration import run_demo
    result = run_demo(output)
    scores = f"{result['psnr']:.2f} dB with {result['backend']}, against bicubic's {result['bicubic_psnr']:.2f}."
    emit(as_json, result, f"{scores} See {result['picture']} and {result['video']}.")
