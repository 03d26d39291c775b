"""One run at a time writes into a folder. The shards of one run may share it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from diffssr.core.errors import DiffssrError
from diffssr.core.files import cannot_write

PREFIX = ".writing-"
PROBE_SECONDS = 0.5  # another run holds a lock for a moment, to see whether it is free


@contextmanager
def claimed(folder: Path, run: str, shard: int = 0) -> Iterator[None]:
    """Hold a lock in the folder, which the system frees if the process dies. `run` is equal among shards."""
    own, made = folder / f"{PREFIX}{run}-{shard}", not os.path.lexists(folder)
    with ExitStack() as held:
        try:
            Path(os.path.realpath(folder)).mkdir(parents=True, exist_ok=True)
            if made:
                held.callback(_remove_if_empty, folder)
            held.enter_context(_locked(own, PROBE_SECONDS))
            for other in folder.glob(f"{PREFIX}*"):
                if not other.name.startswith(f"{PREFIX}{run}-"):
                    with _locked(other, 0):
                        pass  # its process has died
        except Timeout:
            raise DiffssrError(
                f"Another run is writing into {folder}, and their files would mix. Wait for it, or choose another."
            ) from None
        except OSError as error:
            raise cannot_write(folder, error) from error
        yield


@contextmanager
def _locked(path: Path, seconds: float) -> Iterator[None]:
    with FileLock(path, timeout=seconds):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes it on release
                path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
