"""The configurations that have a name."""

from __future__ import annotations

from diffssr.model.compact import CompactConfig
from diffssr.model.network import Config
from diffssr.model.paper import PaperConfig

PRESETS: dict[str, Config] = {
    "paper-x2": PaperConfig(2),
    "paper-x4": PaperConfig(4),
    "rt-x2": CompactConfig(2, mlp_kernel=3),
    "rt-x4": CompactConfig(4, mlp_kernel=3),
    "hq-x2": CompactConfig(2, stages=(5, 4, 3, 2), mlp_kernel=3, two_pass=True),
    "hq-x4": CompactConfig(4, stages=(5, 4, 3, 2), mlp_kernel=3, two_pass=True),
    "cam-x2": CompactConfig(2, mlp_kernel=3, strip=4),
}
