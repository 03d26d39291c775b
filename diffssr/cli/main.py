"""The entry point: logging, signals and exit codes."""

from __future__ import annotations

import json
import logging
import signal
import sys
import traceback
from importlib import metadata
from typing import Annotated

import typer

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
    ros,
    selftest,
    stream,
    train,
    upscale,
    verify,
)
from diffssr.cli.groups import with_groups
from diffssr.cli.help import Command, Commands
from diffssr.cli.output import say
from diffssr.core.errors import DiffssrError, redacted

COMMANDS = (
    upscale,
    stream,
    ros,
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

app = typer.Typer(cls=Commands, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in COMMANDS:
    parser = ros.RosCommand if module is ros else Command
    register = app.command(module.__name__.rpartition(".")[2], cls=parser, epilog=getattr(module, "EXAMPLE", ""))
    register(with_groups(module.command))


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
    """A warning is printed once. What a camera does is news each time."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text, warning = record.getMessage(), record.levelno >= logging.WARNING
        if text not in self.warned:
            say(f"warning: {text}" if warning else text, sys.stderr)
        if warning and not record.name.startswith(("diffssr.live", "diffssr.ros")):
            self.warned.add(text)


_HANDLER = _LogHandler()


def run(arguments: list[str]) -> int:
    logger = logging.getLogger("diffssr")
    logger.addHandler(_HANDLER)
    _HANDLER.warned.clear()
    logger.setLevel(logging.INFO)
    try:
        if not arguments:
            app(["--help"], prog_name="diffssr", standalone_mode=False)
        return app(arguments, prog_name="diffssr", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except (DiffssrError, OSError, MemoryError) as error:
        message, code = str(error) or "Out of memory. Give a smaller size.", getattr(error, "exit_code", 2)
    except Exception as error:
        if not hasattr(error, "format_message"):
            raise
        message, code = f"{error.format_message()} See --help.", 2  # a usage error
    say(f"error: {message}", sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"error": redacted(message)}))
    return code


def main() -> None:
    # Both then unwind like Ctrl-C, which releases the cameras and removes half-written files.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    sys.excepthook = lambda *failure: say("".join(traceback.format_exception(*failure)), sys.stderr)
    sys.exit(run(sys.argv[1:]))
