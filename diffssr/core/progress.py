"""Progress bars on standard error."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str, unit: str, total: int | None = None, done: int = 0) -> tqdm[Item]:
    """Shown on a terminal only, and only once the work has taken a second."""
    return tqdm(items, label, total, leave=False, unit=unit, initial=done, disable=None, delay=1)
