"""What the operating system says of this machine."""

from __future__ import annotations

import re
from pathlib import Path

from diffssr.graphs.estimate import BOARDS

ROOT = Path("/")


def read(path: str) -> str:
    """A system file's text, or nothing where there is no such file."""
    return (ROOT / path).read_text(errors="replace").strip("\0\n") if (ROOT / path).is_file() else ""


def l4t_release() -> tuple[int, int] | None:
    """None unless this is a Jetson."""
    match = re.search(r"R(\d+).*REVISION: (\d+)", read("etc/nv_tegra_release"))
    return (int(match[1]), int(match[2])) if match else None


def board() -> str | None:
    """The board of `estimate.BOARDS` that this machine is, or is nearest to. None unless it is an Orin."""
    model = read("proc/device-tree/model")
    return next((name for name in BOARDS if " ".join(name.split()[:2]) in model), None)


def gpu_clocks() -> tuple[int, int] | None:
    """The range in MHz over which a Jetson's GPU follows its load. `jetson_clocks` makes both ends the same."""
    folders = sorted((ROOT / "sys/class/devfreq").glob("*gpu*"))
    ends = [read(str(folder / name)) for folder in folders[:1] for name in ("min_freq", "max_freq")]
    if not ends or not all(end.isdigit() for end in ends):
        return None
    return int(ends[0]) // 10**6, int(ends[1]) // 10**6


def power_mode() -> str | None:
    """What a Jetson's speed depends on, as text to keep with a timing. None on any other machine."""
    if not l4t_release():
        return None
    mode = re.search(r"pmode:\d+", read("var/lib/nvpmodel/status"))
    clocks = gpu_clocks()
    return (mode[0] if mode else "pmode unknown") + (f", GPU {clocks[0]} to {clocks[1]} MHz" if clocks else "")
