"""The errors that diffssr raises on purpose. Each message gives the cause, then the remedy."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

HOST_MODULES = {"torch", "onnxsim", "safetensors", "tensorboard"}


class DiffssrError(Exception):
    """A mistake in the input or the set-up. The command line exits with 2."""

    exit_code = 2


class CheckError(DiffssrError):
    """A graph, an engine or a training run failed a check. The command line exits with 1."""

    exit_code = 1


def redacted(text: str) -> str:
    """Without the passwords of URLs and pipelines."""
    text = re.sub(r"://(?:[^\s/:@]*:.*@|[^\s/@]*@)", "://***@", text)
    return re.sub(
        r"""(?i)\b([\w-]*(?:password|passwd|passphrase|pwd|pass|pw|token|secret)\s*=\s*)("[^"]*"|'[^']*'|[^\s&]+)""",
        r"\1***",
        text,
    )


@contextmanager
def needs_host(job: str) -> Iterator[None]:
    """Wrap imports that the base install lacks, so that the user learns which extra brings them."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in HOST_MODULES:
            raise
        raise DiffssrError(
            f"{job} needs {error.name}, which comes with the `host` extra. "
            "Run `pip install '.[host]'` in the diffssr checkout, or do this on a PC and bring its bundle here."
        ) from error
