"""Every stored record is JSON that names its format and version, so that a later release can open it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from diffssr.core.errors import DiffssrError

VERSIONS = {"checkpoint": 2, "training-state": 2, "graph": 2, "engine": 2, "bundle": 2}
MAX_RECORD_BYTES = 10**7


def dump(kind: str, fields: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format": f"diffssr-{kind}", "version": VERSIONS[kind], **fields}, indent=indent)


@contextmanager
def parse(kind: str, text: str | bytes, path: Path) -> Iterator[dict[str, Any]]:
    """Yield a record's fields. A field that the block finds missing or malformed is reported as damage."""
    try:
        fields = json.loads(text)
        if (found := fields.pop("format")) != f"diffssr-{kind}":
            raise DiffssrError(f"{path} holds a {found}, not a diffssr-{kind}. Is it the right file?")
        if (version := fields.pop("version")) > VERSIONS[kind]:
            raise DiffssrError(
                f"{path} is {kind} format {version}, and this diffssr reads up to {VERSIONS[kind]}. Upgrade diffssr."
            )
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DiffssrError(f"{path} is a damaged {kind} record ({error!r}). Copy or make it again.") from error
