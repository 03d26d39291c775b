"""A failed build is put off, so that a device does not spend minutes on it at every start.

TensorRT does not tell a passing cause from a lasting one, so no failure is final. A build that ran out of memory is
not put off at all: the user may have freed some.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from diffssr.core.errors import CheckError
from diffssr.core.files import atomic_write
from diffssr.engines import cuda
from diffssr.engines.builder import BuildError

SUFFIX = ".failed"  # of the note that stands in an engine's place
DAY = 86400
MORE_MEMORY = 1.1  # times what was free at the failure. With so much, the build is tried again at once


class Failure(NamedTuple):
    message: str = ""
    when: float = 0
    days: int = 0  # to wait: doubled by each further failure
    free: int = 0  # the most memory with which it has failed


@contextmanager
def remembered(engine: Path) -> Iterator[None]:
    """Wrap the build of `engine`."""
    note = engine.with_suffix(SUFFIX)
    free = cuda.available_memory()
    try:
        last = Failure(*json.loads(note.read_bytes()))
    except (OSError, ValueError, TypeError):
        last = Failure()
    # A board with no battery may start with its clock set back.
    if abs(time.time() - last.when) < last.days * DAY and free < MORE_MEMORY * last.free:
        raise CheckError(
            f"An earlier build failed. {last.message} It is tried again when more memory is free, or within "
            f"{24 * last.days} hours. To try now, delete {note}."
        )
    try:
        yield
    except BuildError as error:
        with atomic_write(note) as draft:
            draft.write_text(json.dumps(Failure(str(error), time.time(), 2 * last.days or 1, max(free, last.free))))
        raise
    note.unlink(missing_ok=True)
