"""From a configuration to a network."""

from __future__ import annotations

from diffssr.model.compact import CompactNet
from diffssr.model.config import Config, PaperConfig
from diffssr.model.paper import PaperNet

Network = PaperNet | CompactNet


def create(config: Config) -> Network:
    """A network with random weights."""
    return PaperNet(config) if isinstance(config, PaperConfig) else CompactNet(config)
