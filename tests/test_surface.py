"""What users' programs may rely on. `surface.json` holds what the manual, its docstrings and --help show."""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import urllib.request
from pathlib import Path

import pytest
import typer

import diffssr
from diffssr.cli.main import app
from tests.support import making

SURFACE = json.loads(Path(__file__).with_name("surface.json").read_text())


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def options(command):
    """Each flag, and each argument by its place: whether it is required, and whether it takes a value."""
    found, place = {}, 0
    for parameter in command.params:
        names = [*parameter.opts, *parameter.secondary_opts]
        if parameter.param_type_name == "argument":
            names, place = [str(place)], place + 1
        facts = [parameter.required, not getattr(parameter, "is_flag", False)]
        found |= dict.fromkeys(names, facts)
    return found


@pytest.fixture(scope="module")
def classes():
    """By name, wherever they are defined: users meet them as results, and never import them."""
    modules = (found.name for found in pkgutil.walk_packages(diffssr.__path__, "diffssr.") if "__" not in found.name)
    members = (item for name in modules for item in vars(importlib.import_module(name)).values())
    ours = {item for item in members if inspect.isclass(item) and item.__module__.startswith("diffssr")}
    return {item.__name__: item for item in ours}


@pytest.mark.parametrize("name", SURFACE["calls"])
def test_a_released_call_still_works(name):
    target = diffssr
    for part in name.split("."):
        target = getattr(target, part)
    released, now = SURFACE["calls"][name], parameters(target)
    by_name = {parameter[0]: parameter for parameter in now}
    for place, (argument, kind, default) in enumerate(released):
        assert kind == "KEYWORD_ONLY" or now[place][:2] == [argument, kind]
        assert argument in by_name and default in (None, by_name[argument][2])
    required = {argument for argument, kind, default in now if default is None and not kind.startswith("VAR")}
    assert required <= {argument for argument, _, default in released if default is None}


def test_the_released_names_are_exported():
    assert set(SURFACE["names"]) == set(diffssr.__all__)
    assert all(getattr(diffssr, name).__name__ == name for name in diffssr.__all__)


@pytest.mark.parametrize("name", SURFACE["attributes"])
def test_a_released_class_keeps_its_attributes(classes, name):
    kind = classes[name]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    assert set(SURFACE["attributes"][name]) <= {*fields, *dir(kind), *getattr(kind, "__annotations__", ())}


def test_it_holds_every_flag_that_help_shows():
    now = {name: set(options(command)) for name, command in typer.main.get_command(app).commands.items()}
    assert now == {name: set(flags) for name, flags in SURFACE["commands"].items()}


@pytest.mark.parametrize("name", SURFACE["commands"])
def test_a_released_command_keeps_its_flags(name):
    released, now = SURFACE["commands"][name], options(typer.main.get_command(app).commands[name])
    for flag, (required, takes_value) in released.items():
        assert now[flag][0] <= required and now[flag][1] == takes_value, flag
    assert not [flag for flag, (required, *_) in now.items() if required and flag not in released]


def command_line(name, graph, drawn, folder):
    views = making.save_pair(folder, making.drawn_pair(0, 32, 16))
    return {
        "upscale": (*views, "-m", "bicubic-x2", "-o", folder / "out"),
        "stream": (drawn, "-m", "bicubic-x2", "--frames", 1),
        "deploy": ("--size", "32x16", "--no-unfused", "-o", folder / "bundle"),
        "export": ("rt-x2", "--size", "16x8", "-o", folder / "rt.onnx"),
        "calibrate": (graph, "--data", making.write_pairs(folder / "three", 3), "-o", folder / "int8.onnx"),
        "build": (graph, "--sm", 86, "-o", folder / "rt.engine"),
        "verify": (graph,),
        "eval": (making.write_pairs(folder / "one", 1), "--disparity"),
        "inspect": (graph,),
        "bench": (graph, "--runs", 1),
        "doctor": (),
        "train": ("rt-x2", "--data", drawn, "-o", folder / "run", "--steps", 1, "--patch", "16x8", "--batch", 1),
    }[name]


@pytest.mark.parametrize("name", SURFACE["json"])
def test_a_released_command_keeps_its_json_keys(cli, name, graph, drawn, tmp_path):
    result = cli(name, *command_line(name, graph, drawn, tmp_path), "--json")
    assert result.code == 0 and isinstance(result.json, dict) and set(SURFACE["json"][name]) <= set(result.json)


def test_the_preview_keeps_its_routes(caplog):
    answers = {}

    def pairs():
        for _ in range(12):  # more than the loop holds, so that the page has been shown one
            yield making.drawn_pair(0, 32, 16)
        address = next(word for word in caplog.text.split() if word.startswith("http://127.0.0.1"))
        for route in SURFACE["routes"]:
            with urllib.request.urlopen(address + route[1:], timeout=30) as answer:
                answers[route] = answer.headers.get_content_type(), answer.read()

    caplog.set_level("INFO", "diffssr")
    with diffssr.open_stream(pairs(), model="bicubic-x2", preview="127.0.0.1:0") as stream:
        diffssr.run_stream(stream)
    assert {route: kind for route, (kind, _) in answers.items()} == SURFACE["routes"]
    assert set(SURFACE["json"]["stream"]) <= set(json.loads(answers["/summary.json"][1]))
