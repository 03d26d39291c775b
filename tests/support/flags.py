"""Whether a message names only flags that exist."""

import re

import typer

from diffssr.cli.main import app

COMMANDS = typer.main.get_command(app).commands
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*(?![a-z0-9-])(?<!-)"  # one that ends in a hyphen is the start of an f-string
# Those of every command, and other programs' that a remedy names outside backticks.
ALWAYS = {"--help", "--version", "--system-site-packages", "--ros-args"}


def flags_of(command):
    return {flag for option in COMMANDS[command].params for flag in (*option.opts, *option.secondary_opts)}


def unknown_flags(message, own):
    """A command in backticks answers for its own flags, and another program's are its own business."""
    quoted = re.findall(r"`diffssr (\w+)([^`]*)", message)
    unknown = {
        flag for name, rest in quoted if name in COMMANDS for flag in set(re.findall(FLAG, rest)) - flags_of(name)
    }
    bare = re.sub(r"`([^`]*)(`|$)", lambda span: f" {span[1]} " if span[1].startswith("-") else " ", message)
    return (unknown | set(re.findall(FLAG, bare)) - own) - ALWAYS
