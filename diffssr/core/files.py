"""Files are written whole or not at all, and never over an input."""

from __future__ import annotations

import errno
import hashlib
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from diffssr.core.errors import DiffssrError

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
URL = re.compile(r"""(?i)(?:^|[\s="'])[a-z][a-z0-9+]+:[/\\]|^[\w.@%+-]+:[^\s/\\]\S*@""")


def existing_file(path: PathLike, kind: str, max_bytes: int | None = None) -> Path:
    path = Path(path)
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise DiffssrError(f"{path} {cause}. Give the path of {kind}.")
    if max_bytes is not None and path.stat().st_size > max_bytes:
        raise DiffssrError(f"{path} is over {max_bytes // 10**6} MB, the limit for {kind}. Is it the right file?")
    return path


def local_path(path: PathLike) -> Path:
    """Refuses a URL, which would otherwise become folders with its password in their names."""
    if URL.search(os.fspath(path)) and not os.path.exists(path):
        raise DiffssrError(
            f"{path} is a URL, and a path is needed here. "
            "`diffssr stream` reads from a URL, and sends to one through a GStreamer pipeline as its output."
        )
    return Path(path)


def refuse_overwrite(output: PathLike, *inputs: PathLike | None) -> None:
    for source in inputs if os.path.exists(output) else ():
        if source is not None and os.path.exists(source) and os.path.samefile(source, output):
            raise DiffssrError(f"The output {output} is also an input. Choose another output.")


def refuse_inside(output: Path, *folders: Path) -> None:
    """For an output folder of pairs, which a later run would take for inputs."""
    for folder in filter(Path.is_dir, folders):
        if output.resolve().is_relative_to(folder.resolve()) or any(
            folder.resolve().is_relative_to((output / eye).resolve()) for eye in ("left", "right")
        ):
            raise DiffssrError(f"The output {output} would mix with the inputs in {folder}. Choose a folder elsewhere.")


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("DIFFSSR_CACHE") or user_cache_path("diffssr")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DiffssrError(
            f"Cannot make {folder}: {error.strerror}. Set DIFFSSR_CACHE to a writable folder."
        ) from error
    return folder


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def atomic_write(path: PathLike, *, only_writes: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write to. It takes the name `path` once the block ends without an error.

    A link stays a link, and its target is replaced. A FIFO or a device stays too, and is sent the finished bytes.
    Without `only_writes` the block runs a user's code too, so a full disk is not taken to be this file's.
    """
    path = local_path(path)
    if path.is_dir():
        raise DiffssrError(f"{path} is a folder. Give a file name for the output.")
    special = path.exists() and not path.is_file()
    target = Path(os.path.realpath(path))
    with _draft(path, Path(tempfile.gettempdir()) if special else target.parent, only_writes=only_writes) as draft:
        yield draft
        with _writing(path):
            if special:
                with draft.open("rb") as finished, path.open("wb") as output:
                    shutil.copyfileobj(finished, output)
            else:
                _flush(draft)
                draft.replace(target)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Like `atomic_write`, for a folder. What it holds as the block starts is replaced: the caller vouches for that.

    What is put there later is kept. The old folder is `NAME.previous-*` until the new one has its name, so a
    process that is killed in between leaves both.
    """
    path = Path(os.path.realpath(local_path(path)))
    previous, vouched = path.with_name(f"{path.name}.previous-{secrets.token_hex(4)}"), _contents(path)
    with _draft(path, path.parent) as draft:
        draft.mkdir()
        yield draft
        with _writing(path):
            for file in filter(Path.is_file, draft.rglob("*")):
                _flush(file)
            try:
                if path.is_dir():
                    path.rename(previous)
                draft.rename(path)
            finally:
                if previous.exists() and not path.exists():
                    previous.rename(path)
                elif previous.exists():
                    _retire(previous, vouched, path)


def _contents(folder: Path) -> dict[Path, tuple[int, int]]:
    """Each file below a folder, with what changes when it is written."""
    files = ((file, file.lstat()) for file in folder.rglob("*") if file.is_symlink() or not file.is_dir())
    return {file.relative_to(folder): (stat.st_size, stat.st_mtime_ns) for file, stat in files}


def _retire(previous: Path, vouched: dict[Path, tuple[int, int]], successor: Path) -> None:
    """Delete a replaced folder's own files, and move the newcomers to its successor."""
    newcomers = []
    for name, state in _contents(previous).items():
        if vouched.get(name) == state:
            (previous / name).unlink()
        else:
            newcomers.append(name)
    if not any(os.path.lexists(successor / name) for name in newcomers):
        for name in newcomers:
            (successor / name).parent.mkdir(parents=True, exist_ok=True)
            (previous / name).rename(successor / name)
    for folder, _, _ in os.walk(previous, topdown=False):
        with suppress(OSError):  # it is not empty
            os.rmdir(folder)
    if previous.exists():
        log.warning("Files that were put in %s during this run are now in %s.", successor, previous)


@contextmanager
def _draft(path: Path, folder: Path, *, only_writes: bool = True) -> Iterator[Path]:
    # The suffix stays, because encoders choose their format by it.
    draft = folder / f".partial-{secrets.token_hex(4)}{path.suffix}"
    with _writing(path):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
    except OSError as error:
        # The block also runs other code, whose errors are its own.
        if draft.name in str(error.filename) or (only_writes and error.errno in NO_ROOM and error.filename is None):
            raise cannot_write(path, error) from error
        raise
    finally:
        if os.path.isdir(draft):
            shutil.rmtree(draft)
        elif os.path.exists(draft):
            draft.unlink()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> DiffssrError:
    return DiffssrError(
        f"Cannot write {path}: {error.strerror or error}. Check the path, its permissions and the free space."
    )


def _flush(path: Path) -> None:
    # Robots lose power: without this, a renamed file can come back empty.
    with path.open("rb+") as file:
        os.fsync(file.fileno())
