from __future__ import annotations

from typing import Annotated

from typer import Argument, Exit

import diffssr
from diffssr.cli import network as n
from diffssr.cli import options as o
from diffssr.cli.output import emit, parity_lines

EXAMPLE = "diffssr verify bundle --data my-pairs"


def command(
    artifact: Annotated[str, Argument(metavar="ARTIFACT", help="An .onnx, an .engine or a bundle.")],
    against: Annotated[
        str | None, o.option("MODEL", "The network to compare with. By default the artifact's own.", o.MODEL)
    ] = None,
    data: o.Data = None,
    topics: o.Topics = None,
    rig: o.Rig = None,
    strip: o.Strip = None,
    net_layout: n.NetLayout = None,
    net_scale: n.NetScale = None,
    net_multiple: n.NetMultiple = None,
    net_range: n.NetRange = None,
    as_json: o.Json = False,
) -> None:
    """Check parity with PyTorch. Exits 1 if it fails, and 2 if nothing could run here."""
    network = n.wrapped(against, net_layout, net_scale, net_multiple, net_range)
    verdict = diffssr.verify_artifact(artifact, network, data=data, strip=strip, rig=rig or (), topics=topics)
    lines = parity_lines(verdict.checks)
    if not (verdict.passed or verdict.failed):
        lines.append("Nothing was checked. Run this on the GPU that the engine is for.")
    emit(as_json, {"passed": verdict.passed, "checks": verdict.checks}, *lines)
    raise Exit(0 if verdict.passed else 1 if verdict.failed else 2)
