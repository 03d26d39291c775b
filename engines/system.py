"""What the operating system says of this machine."""

from __future__ import annotations

import re
from pathlib import Path

ROOT = Path("/")


def read(path: str) -> str:
    """A system file's text, or nothing where there is no such file."""
    return (ROOT / path).read_text(errors="replace").strip("\0\n") if (ROOT / path).is_file() else ""


def l4t_release() -> tuple[int, int] | None:
    """None unless this is a Jetson."""
    match = re.search(r"R(\d+).*REVISION: (\d+)", read("etc/nv_tegra_release"))
    return (int(match[1]), int(match[2])) if match else None
