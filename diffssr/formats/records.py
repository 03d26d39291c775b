"""Every stored record is JSON that names its format and version, so that a later release can open it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from diffssr.core.errors import DiffssrError

VERSIONS = {"checkpoint": 2, "training-state": 2, "graph": 2, "engine": 2, "bundle": 2}
MAX_RECORD_BYTES = 10**7
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

T = TypeVar("T")


def dump(kind: str, fields: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format": f"diffssr-{kind}", "version": VERSIONS[kind], **fields}, indent=indent)


@contextmanager
def parse(kind: str, text: str | bytes, path: Path) -> Iterator[dict[str, Any]]:
    """Yield a record's fields. A field that the block finds missing or malformed is reported as damage."""
    try:
        fields = json.loads(text)
        if (found := fields.pop("format")) != f"diffssr-{kind}":
            raise DiffssrError(f"{path} holds a {str(found)[:40]}, not a diffssr-{kind}. Is it the right file?")
        if (version := checked(fields.pop("version"), int, "version")) > VERSIONS[kind]:
            raise DiffssrError(
                f"{path} is {kind} format {version}, and this diffssr reads up to {VERSIONS[kind]}. Upgrade diffssr."
            )
        yield fields
    except DAMAGE as error:
        raise DiffssrError(
            f"{path} is a damaged {kind} record ({repr(error)[:200]}). Copy or make it again."
        ) from error


def checked(value: T, kind: Any = None, name: str = "it") -> T:
    """`value`, once it is of `kind`: by default a dataclass whose fields are of their annotated types.

    Call it inside `parse`. JSON can hold anything anywhere, and a wrong type would otherwise fail far from its cause.
    """
    if not _fits(value, type(value) if kind is None else kind):
        raise ValueError(f"{name} is {repr(value)[:40]}")
    return value


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return any(type(value) is type(part) and value == part for part in parts)
    if kind in (int, float):
        return (type(value) is int and abs(value) < 2**63) or (kind is float and isinstance(value, float))
    if kind is Any or not isinstance(value, origin):
        return kind is Any
    if is_dataclass(value):
        for name, annotation in get_type_hints(type(value)).items():
            checked(getattr(value, name), annotation, name)
    elif parts and isinstance(value, dict):
        return all(_fits(item, parts[1]) for item in value.values())
    elif parts and (isinstance(value, list) or parts[-1] is ...):
        return all(_fits(item, parts[0]) for item in value)
    elif parts:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    return True
