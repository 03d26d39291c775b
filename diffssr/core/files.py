"""Files are written whole or not at all, and never over an input."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from diffssr.core.errors import DiffssrError

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike, kind: str, max_bytes: int | None = None) -> Path:
    path = Path(path)
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise DiffssrError(f"{path} {cause}. Give the path of {kind}.")
    if max_bytes is not None and path.stat().st_size > max_bytes:
        raise DiffssrError(f"{path} is over {max_bytes // 10**6} MB, the limit for {kind}. Is it the right file?")
    return path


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
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path to write to. It takes the name `path` once the block ends without an error."""
    path = Path(path)
    if path.is_dir():
        raise DiffssrError(f"{path} is a folder. Give a file name for the output.")
    with _draft(path) as draft:
        yield draft
        _flush(draft)
        draft.replace(path)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Like `atomic_write`, for a folder. One that is already there is replaced: the caller vouches for that."""
    path = Path(path).resolve()
    with _draft(path) as draft, _draft(path) as previous:
        draft.mkdir()
        yield draft
        if path.exists():
            path.rename(previous)
        draft.rename(path)


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    # The suffix stays, because encoders choose their format by it.
    draft = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
    except OSError as error:
        raise DiffssrError(
            f"Cannot write {path}: {error.strerror or error}. Check the path, its permissions and the free space."
        ) from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def _flush(path: Path) -> None:
    # Robots lose power: without this, a renamed file can come back empty.
    with path.open("rb+") as file:
        os.fsync(file.fileno())
