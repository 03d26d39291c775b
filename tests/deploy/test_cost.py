import math
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diffssr import inspect_graph
from diffssr.core.pair import Size
from diffssr.deploy import cost
from diffssr.engines import library
from diffssr.model.presets import PRESETS
from tests.support.toys import toy_graph

NANO, AGX = cost.LIVE_BOARD, "AGX Orin 64GB"


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(library, "installed", lambda _: False)


def test_there_is_an_estimate_without_the_compiler(graph, no_compiler):
    estimate = inspect_graph(graph)
    assert estimate.kernels is None and "estimated" in estimate.method and estimate.size == "96x64"
    assert 0.2 < estimate.estimate_ms[NANO] < 45 * 96 * 64 / (640 * 360) and cost.live_advice(estimate) is None


@pytest.mark.skipif(not library.installed(library.RTX), reason="needs the rtx extra")
def test_a_shipped_name_is_compiled_with_no_torch():
    code = "import sys; sys.modules['torch'] = None; from diffssr.cli.main import main; main()"
    command = [sys.executable, "-c", code, "inspect", "rt-x2", "--size", "75x41"]
    text = " ".join(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "fp16 at 75x41" in text and "fused attentions 3" in text and "bound" not in text
    assert re.search(r"Orin Nano 8GB Super [\d.]+ ms \([\d.]+ to [\d.]+\).*YOLO26x 35.30 32.60", text)


@pytest.mark.parametrize(("ms", "advice"), [(23, None), (25, "It may not keep up"), (34, "Too heavy")])
def test_the_advice_follows_the_estimate_and_its_range(ms, advice):
    said = cost.live_advice(cost.Cost("", 0, 0, 0, floor_ms={NANO: 10}, estimate_ms={NANO: ms}))
    assert said is None if advice is None else said.startswith(advice) and f"{ms} ms (" in said


def test_a_preset_is_sized_untrained(no_compiler, monkeypatch):
    monkeypatch.setitem(PRESETS, "paper-x2", PRESETS["rt-x2"])
    found = inspect_graph("paper-x2", size="16x8")
    assert found.method.endswith("untrained") and found.size == "16x8" and found.gflop > 0


def test_the_size_named_for_a_rate_fits_and_the_next_does_not(no_compiler, cli):
    sizes = cli("inspect", "rt-x2", "--size", "64x32", "--fps", 1000, "--json").json["largest_size"]
    width, height = Size.of(sizes[NANO])
    assert width == 2 * height and Size.of(sizes[AGX]).width > width
    fits, larger = (inspect_graph("rt-x2", size=(w, w // 2)).estimate_ms[NANO] for w in (width, width + cost.STEP))
    assert fits <= 1 < larger


@given(st.integers(8, 2000), st.integers(8, 2000), st.floats(0.1, 1e4), st.floats(0, 5), st.floats(1, 1.5))
def test_the_search_finds_the_largest_size_for_any_rising_estimate(width, height, fps, overhead, power):
    def estimate(size, _=None):
        return overhead + (math.prod(size) / 1e4) ** power

    sides = range(cost.STEP, cost.LONGEST + 1, cost.STEP)
    sizes = [Size(*(max(round(side * long / max(width, height)), 1) for side in (width, height))) for long in sides]
    expected = [str(size) for size in sizes if estimate(size) <= 1e3 / fps][-1:] or [None]
    assert cost._largest(Size(width, height), fps, estimate)[NANO] == expected[0]


def test_an_exported_graph_is_scaled_by_area_and_says_so(graph, no_compiler):
    found = inspect_graph(graph, fps=30)
    scaled = found.estimate_ms[NANO] * math.prod(Size.of(found.largest_size[NANO])) / (96 * 64)
    assert "scaled by area" in found.method and 31 < scaled <= 1e3 / 30


def test_int8_is_given_no_estimate(cli, tmp_path, no_compiler):
    graph = toy_graph(tmp_path / "g.onnx", precision="int8")
    assert "INT8 has no estimate" in (text := cli("inspect", graph).out) and NANO not in text
    cli("inspect", graph, "--fps", 30).refused("INT8", "--fps")


def test_what_does_not_apply_is_refused(cli, tmp_path):
    graph = toy_graph(tmp_path / "g.onnx")
    cli("inspect", graph, "--size", "8x8").refused("takes 16x8")
    cli("inspect", graph, "--precision", "int8").refused("no int8 graph")
    cli("inspect", "hq-x2", "--precision", "int8").refused("no int8 graph")
    cli("inspect", "bicubic-x2").refused("no graph")
    for rate in (0, -1, "nan", "inf"):
        cli("inspect", "rt-x2", "--fps", rate).refused("not a rate")
