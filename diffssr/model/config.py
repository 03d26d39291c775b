"""The two families of network, and their presets."""

from __future__ import annotations

from dataclasses import dataclass

from diffssr.core.errors import DiffssrError

MAX_SIZE = 4096


@dataclass(frozen=True)
class PaperConfig:
    scale: int
    channels: int = 180
    hidden: int = 360  # of the MLP
    blocks: int = 13
    layers: int = 3  # DCALs in a block
    window: int = 16
    heads: int = 3
    kernel: int = 3  # of a block's last convolution; only 3 gives the published parameter counts
    strip: int = 4

    def __post_init__(self) -> None:
        _check(
            self,
            self.blocks * self.layers,
            self.channels,
            self.hidden,
            self.blocks,
            self.layers,
            self.window,
            self.heads,
            self.kernel,
        )
        if self.channels % (2 * self.heads):
            raise DiffssrError(f"{self.channels} channels do not split into {self.heads} heads of two maps.")


@dataclass(frozen=True)
class CompactConfig:
    scale: int
    channels: int = 32
    hidden: int = 32  # of a residual block
    stages: tuple[int, ...] = (3, 2)  # residual blocks in each stage; a DCAL stands between two stages
    mlp_kernel: int = 1  # of the MLP's first layer; 3 adds arithmetic but no memory traffic
    window: int = 8  # in pixels; a token is 2x2 of them
    strip: int = 2
    differential: bool = True  # False keeps the first map alone: plain window attention
    two_pass: bool = False  # also run the pair upside down through the same weights, and average the two

    def __post_init__(self) -> None:
        _check(self, sum(map(abs, self.stages)), self.channels, self.hidden, self.window, len(self.stages))
        if self.channels % 8 or self.window % 2 or self.mlp_kernel not in (1, 3):
            raise DiffssrError(
                "A compact network's channels are a multiple of 8, its window is even, and its MLP's kernel is 1 or 3."
            )


Config = PaperConfig | CompactConfig


def _check(config: Config, layers: int, *sizes: int) -> None:
    if config.strip < 1:
        raise DiffssrError(f"A strip of {config.strip} rows is empty. Give --strip 1 or more.")
    if config.scale not in (2, 4) or not 1 <= min(sizes) <= max(sizes) <= MAX_SIZE or layers > MAX_SIZE:
        raise DiffssrError(
            f"The scale is 2 or 4, and the limit on every size and on the layers is {MAX_SIZE}: {config}."
        )


PRESETS: dict[str, Config] = {
    "paper-x2": PaperConfig(2),
    "paper-x4": PaperConfig(4),
    "rt-x2": CompactConfig(2, mlp_kernel=3),
    "rt-x4": CompactConfig(4, mlp_kernel=3),
    "hq-x2": CompactConfig(2, stages=(5, 4, 3, 2), mlp_kernel=3, two_pass=True),
    "hq-x4": CompactConfig(4, stages=(5, 4, 3, 2), mlp_kernel=3, two_pass=True),
    "cam-x2": CompactConfig(2, mlp_kernel=3, strip=4),
}
