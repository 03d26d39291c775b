import itertools
import re
import time

import av
import pytest
from mcap.reader import make_reader

from diffssr import DiffssrError, open_stream
from diffssr.core.pair import Size
from diffssr.data.images import read_notes
from diffssr.engines import system
from diffssr.graphs.estimate import LIVE_BOARD, estimate_ms
from diffssr.rig.rig import Rig
from diffssr.runtime import choice
from diffssr.runtime.choice import Limit, open_best
from diffssr.runtime.framed import FramedRunner
from diffssr.runtime.load import Running
from diffssr.runtime.models import resolve
from diffssr.runtime.opened import Form
from tests.support import rigs
from tests.support.fake_gpu import FakeGpu
from tests.support.making import noise_pair, write_pairs


@pytest.fixture
def timings(monkeypatch, caplog):
    """Each model opens at once, as bicubic, and its first use takes the time set here. It lists those opened."""
    ms, opened, open_runner = {}, [], choice.open_runner

    def open_bicubic(model, *arguments, **options):
        opened.append(model.name)
        runner = open_runner(resolve("bicubic-x2"), *arguments, **options)
        runner.model = model.name
        return runner

    caplog.set_level("INFO", "diffssr")
    monkeypatch.setattr(choice, "open_runner", open_bicubic)
    monkeypatch.setattr(FramedRunner, "latency_ms", property(lambda runner: ms[runner.model]))
    return ms, opened


def camera(rate):
    """Its stamps give the rate, whatever the load on this machine."""
    pair = noise_pair(160, 120)
    for i in itertools.count():
        time.sleep(0.002)
        yield pair, i / rate


@pytest.mark.parametrize(
    ("rate", "budget", "chosen", "words"),
    [
        (30, None, "cam-x2", "takes 25.0 ms a pair, and 30 pairs a second allow 33.3 ms"),
        (60, None, "lite-x2", "cam-x2 takes 25.0 ms"),
        (30, 15, "lite-x2", "--budget allows 15.0 ms"),
        (60, 100, "lite-x2", "60 pairs a second allow 16.7 ms"),
        (30, 2, "lite-x2", "About 72x56 would keep up"),
    ],
)
def test_a_camera_gets_the_best_model_that_holds_its_rate(timings, caplog, rate, budget, chosen, words):
    timings[0].update({"cam-x2": 25, "lite-x2": 8})
    with open_stream(camera(rate), live=True, budget_ms=budget) as stream:
        assert stream.status().model == chosen and re.search(f"Chose {chosen}.*{words}", caplog.text)


def test_a_recording_gets_the_best_model_however_slow(timings):
    with open_stream([noise_pair(16, 8)]) as stream:
        assert stream.status().model == "cam-x2" and not timings[1]


def test_the_terminal_the_json_and_the_files_name_the_model(cli, tmp_path):
    rig = rigs.write(tmp_path, rigs.texts()["opencv"])
    source = write_pairs(tmp_path / "in", 1, width=rigs.SIZE.width, height=rigs.SIZE.height)
    common = source, "--rig", *rig, "--roi", "8,8,32,16", "-o"
    assert cli("upscale", *common, tmp_path / "out", "--json").json["model"] == "cam-x2"
    assert read_notes(next((tmp_path / "out/left").iterdir()))["diffssr model"] == "cam-x2"
    assert "with cam-x2" in cli("stream", *common, tmp_path / "out.mp4").out
    with av.open(tmp_path / "out.mp4") as video:
        assert "cam-x2" in video.metadata["comment"]
    for folder in ("out", "out.camera_info"):
        files = [tmp_path / folder / f"{eye}.yaml" for eye in ("left", "right")]
        assert "upscaled_by: cam-x2" in files[0].read_text() and Rig.of(files).plan("64x32").baseline


def test_on_an_orin_no_engine_is_built_that_the_estimate_rules_out(timings, monkeypatch, caplog):
    ms, opened = timings
    ms.update({"cam-x2": 1, "lite-x2": 1})
    FakeGpu(monkeypatch)
    monkeypatch.setattr(system, "board", lambda: LIVE_BOARD)
    estimate = estimate_ms(resolve("cam-x2").graph(Form(Size(320, 240)))[0])
    for limit in (estimate * 1.01, estimate * 0.99):
        open_best(Rig().framed("0,0,320,240"), Running(), noise_pair(640, 480), Limit(limit, "a test allows")).close()
    assert opened == ["cam-x2", "lite-x2"] and "cam-x2 is estimated at" in caplog.text


def test_an_engines_own_timing_steps_the_choice_down(monkeypatch):
    gpu = FakeGpu(monkeypatch)
    gpu.slow = {"fp16"}
    with open_best(Rig(), Running(variant="fp16"), noise_pair(16, 8), Limit.of(30, None)) as runner:
        assert runner.model == "lite-x2" and runner.latency_ms > 1e5
    assert not gpu.leaks()


@pytest.mark.parametrize(("budget", "warnings"), [(1e-6, 1), (1e6, 0)])
def test_a_named_model_is_kept_and_says_once_that_it_is_slow(caplog, budget, warnings):
    with open_stream([noise_pair(16, 8)] * 3, model="bicubic-x2", budget_ms=budget) as stream:
        assert len(list(stream)) == 3 and caplog.text.count("bicubic-x2 cannot keep up") == warnings


@pytest.mark.parametrize("options", [{"budget_ms": 0}, {"budget_ms": float("nan")}, {"budget_ms": 9, "raw": True}])
def test_a_budget_that_cannot_apply_is_refused(options):
    with pytest.raises(DiffssrError, match="--budget"):
        open_stream([noise_pair(16, 8)], **options)


def test_a_folder_and_a_bag_name_the_model_without_a_rig(cli, tmp_path):
    source = write_pairs(tmp_path / "in", 1, width=16, height=8)
    for output in ("out", "out.mcap"):
        assert cli("stream", source, "-m", "bicubic-x2", "-o", tmp_path / output).code == 0
    assert read_notes(tmp_path / "out/right/000000.png")["diffssr model"] == "bicubic-x2"
    with (tmp_path / "out.mcap").open("rb") as file:
        assert [note.metadata for note in make_reader(file).iter_metadata()] == [{"model": "bicubic-x2"}]
    assert cli("stream", tmp_path / "out.mcap", "--raw", "--json").json["frames"] == 1


def test_the_status_names_no_model_before_it_is_chosen(timings, monkeypatch):
    timings[0].update({"cam-x2": 25, "lite-x2": 8})
    streams, seen = [], []
    monkeypatch.setattr(choice, "_estimate", lambda *_: seen.append(streams[0].status()) or 0)
    with open_stream(camera(60), live=True, on_start=streams.append) as stream:
        assert (seen[0].state, seen[0].model) == ("building", None) and seen[0].detail.startswith("Choosing")
        assert stream.status().model == "lite-x2"
