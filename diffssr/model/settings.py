"""What a network computes with beside its weights, for the key of a cached export."""

from __future__ import annotations

import hashlib
import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from types import SimpleNamespace

from torch import Tensor, nn


def settings_digest(network: nn.Module) -> str:
    """Of each module's attributes and source file. A trial picture misses those that matter only on a larger one."""
    digest, files = hashlib.sha256(), set[str]()
    for name, module in network.named_modules():
        own = {key: value for key, value in vars(module).items() if key not in ("_parameters", "_modules")}
        digest.update(repr((name, type(module).__qualname__, _plain(own))).encode())
        files.add(getattr(sys.modules.get(type(module).__module__), "__file__", None) or "")
    for source in sorted(Path(file).read_bytes() for file in files if Path(file).is_file()):
        digest.update(source)
    return digest.hexdigest()


def _plain(value: object, depth: int = 4) -> object:
    """With nothing that differs from one process to the next, such as an address."""
    if isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, Tensor):
        return hashlib.sha256(value.detach().cpu().float().numpy().tobytes()).digest()
    if depth and isinstance(value, (list, tuple)):
        return [_plain(part, depth - 1) for part in value]
    if depth and isinstance(value, Mapping):
        return [(key, _plain(part, depth - 1)) for key, part in value.items() if isinstance(key, str)]
    if is_dataclass(value) or isinstance(value, (SimpleNamespace, Namespace)):
        return _plain(getattr(value, "__dict__", None), depth)
    return None
