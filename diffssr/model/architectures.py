"""The architectures whose checkpoints open. A new one is a file with a `Network`, and a name in this list."""

from __future__ import annotations

from diffssr.model.compact import CompactNet
from diffssr.model.lite import LiteNet
from diffssr.model.nafssr import NafssrNet
from diffssr.model.network import Config, Network
from diffssr.model.paper import PaperNet

ARCHITECTURES: tuple[type[Network], ...] = (CompactNet, LiteNet, PaperNet, NafssrNet)


def architecture_of(config: Config) -> type[Network]:
    return next(architecture for architecture in ARCHITECTURES if architecture.config_type is type(config))


def create(config: Config) -> Network:
    """A network with random weights."""
    return architecture_of(config)(config)
