"""The configurations that have a name."""

from __future__ import annotations

from dataclasses import replace

from diffssr.model.compact import CompactConfig
from diffssr.model.lite import LiteConfig
from diffssr.model.network import Config
from diffssr.model.paper import PaperConfig

_COMPACT = CompactConfig(2, mlp_kernel=3, max_disparity=128)
_RT = replace(_COMPACT, stem=True, window=16, patch=4, match_channels=16)
_HQ = replace(_COMPACT, stages=(5, 4, 3, 2), two_pass=True)

PRESETS: dict[str, Config] = {
    "paper-x2": PaperConfig(2),
    "paper-x4": PaperConfig(4),
    "rt-x2": _RT,
    "rt-x4": replace(_COMPACT, scale=4),
    "hq-x2": _HQ,
    "hq-x4": replace(_HQ, scale=4),
    "cam-x2": replace(_RT, takes_noise=True),
    "lite-x2": LiteConfig(2),
}
