"""Checkpoints in the layout of the paper's authors: other key names, and no configuration."""

from __future__ import annotations

import math
import re

from torch import Tensor

from diffssr.model.config import PaperConfig

RENAMES = (
    (r"^module\.", ""),
    (r"^layers\.", "blocks."),
    (r"residual_group\.blocks", "layers"),
    (r"relative_position_bias_table", "position_table"),
    (r"scam_layer", "sscam"),
    (r"mlp\.", ""),
    (r"patch_embed\.norm", "norm_first"),
    (r"conv_before_upsample\.0", "conv_before_upsample"),
    (r"upsample\.2", "upsample.1"),
)
BUFFERS = ("mean", "relative_position_index_SA")


def convert(stored: dict[str, Tensor], strip: int) -> tuple[PaperConfig, dict[str, Tensor]]:
    """Our names for the tensors, and the sizes that they imply. Raises KeyError for another network."""
    state = {}
    for key, tensor in stored.items():
        for old, new in RENAMES:
            key = re.sub(old, new, key)
        if ".sscam." in key and tensor.ndim == 4:  # 1x1 convolutions, and scales shaped [1, C, 1, 1]
            tensor = tensor.flatten(1).squeeze(0)
        if key not in BUFFERS:
            state[key] = tensor

    def count(pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, key)) for key in state)

    positions, maps = state["blocks.0.layers.0.attn.position_table"].shape
    hidden, channels = state["blocks.0.layers.0.fc1.weight"].shape
    config = PaperConfig(
        scale=2 ** count(r"upsample\.\d+\.weight"),
        channels=channels,
        hidden=hidden,
        blocks=count(r"blocks\.\d+\.conv\.weight"),
        layers=count(r"blocks\.0\.layers\.\d+\.fc1\.weight"),
        window=(math.isqrt(positions) + 1) // 2,
        heads=maps // 2,
        kernel=state["blocks.0.conv.weight"].shape[-1],
        strip=strip,
    )
    return config, state
