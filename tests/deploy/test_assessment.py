"""One verdict in the terminal, in --json and on the page, and the page's commands as they are printed."""

import html
import re
import shlex
import shutil

import pytest
import yaml

from diffssr import StereoPair
from diffssr.cli import groups
from diffssr.engines import library
from diffssr.rig.rig import Rig
from tests.live.test_argus import jetson  # noqa: F401
from tests.support import making, rigs
from tests.support.fake_gpu import FakeGpu
from tests.support.warping import recorded

BLURRY = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 3, 1, groups=3, bias=False), nn.Upsample(scale_factor=2, mode="bilinear")).apply(
        lambda layer: isinstance(layer, nn.Conv2d) and nn.init.ones_(layer.weight)
    )
"""


@pytest.fixture
def deploy(cli, tmp_path, monkeypatch):
    """Deploys a network that is worse than bicubic, with two rig files of one name, on pairs after a black one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(library, "installed", lambda name, real=library.installed: name != library.RTX and real(name))
    (tmp_path / "blurry.py").write_text(BLURRY)
    files = [tmp_path / side / "camera.yaml" for side in ("left", "right")]
    for eye, file in enumerate(files):
        file.parent.mkdir()
        file.write_text(yaml.safe_dump(rigs.camera_info(eye)))
    geometry = Rig.of(files).plan(rigs.SIZE).geometry
    raw = recorded(making.drawn_pair(0, 1200, 700), geometry, corner=(250, 150))
    making.save_pair(tmp_path / "data/0", raw.map(lambda view: view * 0))
    making.save_pair(tmp_path / "data/1", raw)
    making.save_pair(tmp_path / "slipped", StereoPair(raw.left, raw.right[[*range(8, len(raw.right)), *range(8)]]))
    camera = "--size", rigs.SIZE, "--rig", files[0], "--rig", files[1], "--roi", "280,150,112,64"
    return lambda *flags: cli("deploy", "blurry.py:build", *camera, "-o", "my bundle", *flags)


def page(selector=r"(?s)<h1>.*"):
    with open("my bundle/report.html") as file:
        found = re.findall(selector, file.read())
    return [" ".join(html.unescape(re.sub("<.*?>", "", part)).split()) for part in found]


def test_a_faithful_export_under_bicubic_is_written_and_the_pages_commands_run(deploy, cli, monkeypatch, jetson):  # noqa: F811
    result = deploy("--data", "data", "--json")
    verdict = result.json["verdict"]
    assert result.code == 0 and verdict["state"] == "caution" and "dB below bicubic" in verdict["headline"]
    assert list(result.json["bicubic"]) == ["1"]  # the black pair is left out
    warnings = [line.removeprefix("warning: ") for line in result.err.splitlines() if line.startswith("warning: ")]
    assert warnings == result.json["warnings"] != []
    assert all(text in page()[0] for text in (verdict["headline"], *warnings))

    for folder in ("left", "right"):  # the device has the bundle alone
        shutil.rmtree(folder)
    FakeGpu(monkeypatch)
    monkeypatch.setattr(groups, "PREVIEW", "127.0.0.1:0")
    doctor, build, bench, stream = (shlex.split(line)[1:] for line in page(r'<code class="command">.*?</code>'))
    # Only a limit and an output are added, so that the test ends soon and can see the frame.
    assert [cli(*doctor).code, cli(*build).code, cli(*bench, "--runs", 1).code] == [0, 0, 0]
    streamed = cli(*stream, "--frames", 1, "-o", "frames")
    assert streamed.code == 0, streamed.err
    (left,) = (jetson / "frames/left").iterdir()
    assert making.load(left).shape == (128, 224, 3) and list((jetson / "frames").rglob("*.yaml"))


def test_a_network_that_only_interpolates_is_named_and_a_captioned_blank_is_not_scored(deploy, tmp_path):
    (tmp_path / "blurry.py").write_text(BLURRY.replace("bilinear", "bicubic"))
    captioned = making.noise_pair(*rigs.SIZE).stacked()
    captioned[:, 12:] = captioned[:, :, 200:] = 0
    making.save_pair(tmp_path / "two/0", StereoPair(*captioned))
    for i in range(1, 6):
        shutil.copytree(tmp_path / "data/1", tmp_path / f"two/{i}")
    result = deploy("--data", "two", "--json")
    assert "it only interpolates" in result.json["verdict"]["headline"] and list(result.json["bicubic"]) == ["5"]


def test_a_rig_that_leaves_the_rows_apart_must_not_ship(deploy):
    result = deploy("--data", "slipped")
    headline = "Do not ship: its rig does not fit the data"
    assert result.code == 1 and headline in result.out and headline in page()[0] and "diffssr build" not in page()[0]
    assert all("px apart" in text and "diffssr rig" in text for text in (result.out, page()[0]))


def test_what_cannot_work_is_refused_before_the_export(deploy, cli, tmp_path):
    deploy("--size", "640x480").refused("rig", "640x480")
    deploy("--method", "minmax").refused("--method", "--int8")
    deploy("--data", "data/0").refused("blank")
    (tmp_path / "hello.yml").write_text("hello")
    cli("deploy", "--size", "64x32", "--rig", "hello.yml", "-o", "my bundle").refused("hello.yml")
    assert not (tmp_path / "my bundle").exists()
