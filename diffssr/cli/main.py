"""The entry point: logging, signals and exit codes."""

from __future__ import annotations

import json
import logging
import signal
import sys
from importlib import metadata
from typing import Annotated

import typer
from tqdm import tqdm

from diffssr.cli import (
    bench,
    build,
    calibrate,
    demo,
    deploy,
    doctor,
    eval,
    export,
    inspect,
    rig,
    selftest,
    stream,
    train,
    upscale,
    verify,
)
from diffssr.core.errors import DiffssrError, redacted

COMMANDS = (
    upscale,
    stream,
    deploy,
    export,
    calibrate,
    build,
    verify,
    eval,
    inspect,
    bench,
    selftest,
    rig,
    train,
    doctor,
    demo,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in COMMANDS:
    example = getattr(module, "EXAMPLE", None)
    app.command(module.__name__.rpartition(".")[2], epilog=example and f"Example: {example}")(module.command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(metadata.version("diffssr"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Stereo super-resolution, from PyTorch to a checked TensorRT engine on a live camera."""


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)


_HANDLER = _LogHandler()


def run(arguments: list[str]) -> int:
    logger = logging.getLogger("diffssr")
    logger.addHandler(_HANDLER)
    logger.setLevel(logging.INFO)
    try:
        return app(arguments, prog_name="diffssr", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except (DiffssrError, OSError, MemoryError) as error:
        message, code = str(error) or "Out of memory. Give a smaller size.", getattr(error, "exit_code", 2)
    except Exception as error:
        if not hasattr(error, "format_message"):
            raise
        # A usage error. It quotes the arguments, which may hold a password.
        message, code = redacted(f"{error.format_message() or 'No command.'} See --help."), 2
    print(f"error: {message}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"error": message}))
    return code


def main() -> None:
    # Both then unwind like Ctrl-C, which releases the cameras and removes half-written files.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
