"""Every stored record is JSON that names its format and version, so that a later release can open it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from diffssr.core.errors import DiffssrError

VERSION = 3  # of every kind of record. A field that a later version adds has a default that means the old behaviour
MAX_RECORD_BYTES = 10**7
DAMAGE = (msgspec.ValidationError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

T = TypeVar("T")


def dump(kind: str, fields: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format": f"diffssr-{kind}", "version": VERSION, **fields}, indent=indent)


@contextmanager
def parse(kind: str, text: str | bytes, path: Path) -> Iterator[dict[str, Any]]:
    """Yield a record's fields. A field that the block finds missing or malformed is reported as damage."""
    try:
        fields = json.loads(text, parse_int=_integer)
        if (found := fields.pop("format")) != f"diffssr-{kind}":
            raise DiffssrError(f"{path} holds a {str(found)[:40]}, not a diffssr-{kind}. Is it the right file?")
        if (version := convert(fields.pop("version"), int)) > VERSION:
            raise DiffssrError(
                f"{path} is {kind} format {version}, and this diffssr reads up to {VERSION}. Upgrade diffssr."
            )
        yield fields
    except DAMAGE as error:
        raise DiffssrError(
            f"{path} is a damaged {kind} record ({repr(error)[:200]}). Copy or make it again."
        ) from error


def convert(value: Any, kind: type[T]) -> T:
    """Build a `kind` from JSON's values, and check each against its annotation. Call it inside `parse`."""
    result = msgspec.convert(value, kind)
    # msgspec skips unknown keys. A misspelt one would silently leave its field at the default.
    if isinstance(value, dict) and is_dataclass(result) and (unknown := value.keys() - vars(result).keys()):
        raise ValueError(f"unknown fields {sorted(unknown)}")
    return result


def _integer(digits: str) -> int:
    """NumPy and PyTorch take no integer past 64 bits."""
    return int(np.int64(digits))
