from __future__ import annotations

import diffssr
from diffssr.cli import options as o
from diffssr.cli.output import emit

EXAMPLE = "diffssr doctor"


def command(as_json: o.Json = False) -> None:
    """Say what this machine has and lacks, and what mends each lack."""
    findings = diffssr.diagnose()
    lines = (f"{f.name + ':':14}{f.found}" + (f"\n{'':14}-> {f.remedy}" if f.remedy else "") for f in findings)
    emit(as_json, {"findings": findings}, *lines)
