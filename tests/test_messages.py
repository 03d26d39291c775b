"""What the command line and the docstrings say about themselves."""

import ast
import dataclasses
import inspect
import logging
import re
import shlex
from pathlib import Path

import pytest

import diffssr
from diffssr.cli import doctor
from tests.support.flags import COMMANDS, flags_of, unknown_flags

SOURCE = Path(diffssr.__file__).parent


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_placeholders_and_ends_with_an_example_that_parses(cli, name):
    text = cli(name, "--help").out
    assert not re.search(r"<\w+[>\[]|\bNone\b", text)
    example = shlex.split(text.rpartition("Example:")[2])
    assert example[:2] == ["diffssr", name]
    COMMANDS[name].make_context(name, example[2:])
    assert len(COMMANDS[name].params) < 14 or len(re.findall(r"(?m)^\w[\w ']*:$", text)) > 3, "group its options"


def test_no_command_lists_them_all_in_full(cli):
    result = cli()
    assert result.code == 2 and "Missing command" in result.err
    assert all(f"\n  {name} " in result.out for name in COMMANDS) and "...\n" not in result.out.partition("\n")[2]


def test_every_flag_in_a_message_exists():
    files = [
        *SOURCE.rglob("*.py"),
        *(p for stage in ("export", "engines", "calibration") for p in (SOURCE / stage).rglob("*.py")),
    ]
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_text())))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    every = set().union(*map(flags_of, COMMANDS))
    assert {flag for text in texts if " " in text for flag in unknown_flags(text, every)} == set()


def test_the_check_of_flags_can_fail():
    message = "Give --size, or run `diffssr build G --sm 86 --int8` or `pip install --user`."
    assert unknown_flags(message, flags_of("upscale")) == {"--size", "--int8"}


@pytest.mark.parametrize("name", sorted(set(diffssr.__all__) - {"CheckError", "DiffssrError", "Runner"}))
def test_a_public_docstring_gives_every_argument(name):
    item = getattr(diffssr, name)
    text = inspect.getdoc(item) + (
        "" if inspect.isfunction(item) or dataclasses.is_dataclass(item) else inspect.getdoc(item.__init__)
    )
    assert [
        argument for argument in inspect.signature(item).parameters if not re.search(rf"\b{argument}\b[\w, ]*:", text)
    ] == []


def test_a_warning_is_printed_once_but_a_cameras_news_each_time(cli, monkeypatch):
    def noisy():
        for name in ("runtime.load", "live.sources") * 2:
            logging.getLogger(f"diffssr.{name}").warning("from %s", name)
        return []

    monkeypatch.setattr(doctor.diffssr, "diagnose", noisy, raising=False)
    for _ in range(2):
        errors = cli("doctor").err
        assert (errors.count("runtime.load"), errors.count("live.sources")) == (1, 2)
