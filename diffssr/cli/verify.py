from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit, parity_lines


def command(
    artifact: Annotated[Path, Argument(help="An .onnx, an .engine or a bundle.")],
    against: Annotated[str | None, Option(help="The weights to compare with; by default the artifact's own.")] = None,
    data: o.Data = None,
    rig: o.Rig = None,
    strip: o.Strip = None,
    as_json: o.Json = False,
) -> None:
    """Check parity with PyTorch. Exits 1 if it fails, and 2 if nothing could run here."""
    verdict = diffssr.verify_artifact(artifact, against, data=data, strip=strip, rig=rig or ())
    lines = parity_lines(verdict.checks)
    if not (verdict.passed or verdict.failed):
        lines.append("Nothing was checked. Run this on the GPU that the engine is for.")
    emit(as_json, {"passed": verdict.passed, "checks": verdict.checks}, *lines)
    raise Exit(0 if verdict.passed else 1 if verdict.failed else 2)
