"""The errors that diffssr raises on purpose. Each message gives the cause, then the remedy."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

HOST_MODULES = {"torch", "onnxsim", "safetensors", "skimage", "tensorboard"}
# A URL's user and password. `Path` leaves one slash of the two. A password may hold anything, even a space or an @.
_USER = re.compile(r"(?i)(?<=[a-z0-9]{2}:)([/\\]{1,3})(?![/\\]|\*\*\*@)(?:[^\s/:]*:(?:(?!:/).)*@|[^\s/]*@)")
# The same, typed with no scheme.
_BARE_USER = re.compile(r"(?<![\w.@%+/:-])[\w.@%+-]+:[^\s/\\]\S*@(?=[\w\[])")
# Cameras give their secrets many names, so no value in a URL's query is shown.
_QUERY = re.compile(r"""(?<=[a-z0-9]{2}:/)[^\s?]*\?[^\s"']*""", re.IGNORECASE)
_PROPERTY = re.compile(
    r"""(?i)(?<![\w-])([\w-]*(?:password|passwd|passphrase|pwd|pass|pw|token|secret|auth|api[-_]?key)\s*=\s*)("[^"]*"|'[^']*'|[^\s&]+)"""
)


class DiffssrError(Exception):
    """A mistake in the input or the set-up. The command line exits with 2."""

    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class CheckError(DiffssrError):
    """A graph, an engine or a training run failed a check. The command line exits with 1."""

    exit_code = 1


def redacted(text: str) -> str:
    """Without the passwords of URLs and pipelines. Every error, and all that the command line prints, passes here."""
    text = _USER.sub(r"\1***@", text)
    text = _BARE_USER.sub("***@", text)
    text = _QUERY.sub(lambda url: re.sub(r"=[^&]*?(?=&|[.,:;)]?$)", "=***", url[0]), text)
    return _PROPERTY.sub(r"\1***", text)


@contextmanager
def needs_host(job: str) -> Iterator[None]:
    """Wrap imports that the base install lacks, so that the user learns which extra brings them."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := (error.name or "").partition(".")[0]) not in HOST_MODULES:
            raise
        raise DiffssrError(
            f"{job} needs {module}, which comes with the `host` extra. "
            "Run `pip install '.[host]'` in the diffssr checkout, or do this on a PC and bring its bundle here."
        ) from error
