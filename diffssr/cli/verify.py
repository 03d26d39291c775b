from __future__ import annotations

from typing import Annotated

from typer import Argument, Exit

import diffssr
from diffssr.cli import groups as g
from diffssr.cli import options as o
from diffssr.cli.output import emit, parity_lines

EXAMPLE = "diffssr verify bundle --data my-pairs"


def command(
    artifact: Annotated[str, Argument(metavar="ARTIFACT", help="An .onnx, an .engine or a bundle.")],
    against: Annotated[
        str | None, o.option("MODEL", "The network to compare with. By default the artifact's own.", o.MODEL)
    ] = None,
    data: o.Data = None,
    rig: o.Rig = None,
    strip: o.Strip = None,
    *,
    reading: g.InputOptions,
    network: g.NetworkOptions,
    as_json: o.Json = False,
) -> None:
    """Check parity with PyTorch. Exits 1 if it fails, and 2 if nothing could run here."""
    verdict = diffssr.verify_artifact(
        artifact, network.wrap(against), data=data, strip=strip, rig=rig or (), **reading.arguments()
    )
    lines = parity_lines(verdict.checks)
    if not (verdict.passed or verdict.failed):
        lines.append("Nothing was checked. Run this on the GPU that the engine is for.")
    emit(as_json, {"passed": verdict.passed, "checks": verdict.checks}, *lines)
    raise Exit(0 if verdict.passed else 1 if verdict.failed else 2)
