"""A command's result on standard output: for people, or as one JSON object."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any, TextIO

from tqdm import tqdm

from diffssr.core.errors import redacted

if TYPE_CHECKING:
    from diffssr.evaluation.native import Comparison
    from diffssr.evaluation.parity import Parity


def say(text: str, file: TextIO) -> None:
    """Print above any progress bar, and without passwords."""
    tqdm.write(redacted(text), file)


def emit(as_json: bool, result: Any, *lines: str) -> None:
    if as_json:
        print(json.dumps(result, default=lambda item: asdict(item) if is_dataclass(item) else str(item)))  # type: ignore[arg-type]
    else:
        say("\n".join(lines), sys.stdout)


def table(head: Sequence[str], rows: Iterable[Sequence[object]], digits: int = 2) -> str:
    cells = [
        head,
        *([f"{v:.{digits}f}" if isinstance(v, float) else "-" if v is None else str(v) for v in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def parity_lines(checks: list[Parity]) -> list[str]:
    head = ("checked", "backend", "result", "dB from reference", "largest error", "PSNR", "PyTorch's PSNR")
    rows = (
        (c.name, c.backend, c.status, c.psnr, c.max_error and f"{c.max_error:.2g}", c.score, c.pytorch_score)
        for c in checks
    )
    return [table(head, rows), *(f"{check.name}: {reason}" for check in checks for reason in check.reasons)]


def comparison_lines(comparison: Comparison) -> list[str]:
    from diffssr.evaluation import native

    head, *rows = native.rows(comparison)
    scenes = f"{len(comparison.scenes)} scene{'s' if len(comparison.scenes) > 1 else ''}"
    return [f"On {scenes} of {comparison.size}, not shrunk:", table(head, rows), native.LEGEND]
