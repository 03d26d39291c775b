"""`eval --native`."""

import cv2
import numpy as np
import pytest

from diffssr import Runner, StereoPair, evaluate_native, load_runner
from diffssr.data.layout import Layout
from diffssr.evaluation import native
from diffssr.rig.rig import Rig
from tests.support import making
from tests.support.warping import recorded, simulated_rig


class Grainy(Runner):
    """Bicubic, with fresh noise in every frame."""

    scale, size, backend = 2, None, "grainy"
    rng = np.random.default_rng(0)

    def __call__(self, pair):
        views = load_runner("bicubic-x2")(pair).stacked()
        return StereoPair(*(views + self.rng.normal(0, 40, views.shape[:3])[..., None]).clip(0, 255).astype(np.uint8))


def shot(seed, scene):
    noise = np.random.default_rng(seed).normal(0, 2, (2, *scene.size[::-1], 1))
    return StereoPair(*(scene.stacked() + noise).round().clip(0, 255).astype(np.uint8))


@pytest.fixture
def still(tmp_path):
    """A black frame, and then a still camera that sees one tag."""
    scene = making.drawn_pair(0, 128, 64).stacked()
    tag = cv2.aruco.generateImageMarker(cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11), 7, 32)
    for view, x in zip(scene, (60, 52), strict=True):
        view[10:54, x : x + 44] = np.pad(tag, 6, constant_values=255)[..., None] * 0.8 + 20
    making.save_pair(tmp_path / "still/0", StereoPair(*np.zeros_like(scene)))
    for i in (1, 2):
        making.save_pair(tmp_path / f"still/{i}", shot(i, StereoPair(*scene)))
    return tmp_path / "still"


def test_it_sets_a_model_beside_no_upscaling_and_bicubic_and_writes_crops(cli, still, tmp_path):
    result = cli("eval", still, "--native", "-m", "bicubic-x2", "-o", tmp_path / "crops.png", "--json").json
    assert list(result["methods"]) == ["no upscaling", "bicubic", "bicubic-x2"] and list(result["scenes"]) == ["1", "2"]
    for scores in result["methods"].values():
        assert scores["consistent"] > 85 and scores["row_error"] < 0.05 and scores["tags"] == 4
        assert scores["flicker"] == pytest.approx(2, rel=0.25)
    assert "nothing measurable tells bicubic-x2 from bicubic" in result["verdict"]
    height, width, _ = making.load(tmp_path / "crops.png").shape
    assert (width // native.CELL.width, height // native.CELL.height) == (3, 2)


def test_a_model_that_adds_grain_is_called_worse(still):
    found = evaluate_native(Grainy(), still)
    assert {"consistent disparities", "flicker"} <= set(
        found.worse
    ) and "Grainy is worse than bicubic in" in found.verdict


def test_raw_frames_are_measured_through_their_rig(tmp_path):
    rig = simulated_rig("wide", (128, 80))
    making.save_pair(tmp_path / "raw", recorded(making.drawn_pair(0, 400, 240), rig, corner=(60, 40)))
    found = evaluate_native(load_runner("bicubic-x2", rig=Rig.of(rig)), tmp_path / "raw")
    assert all(scores.row_error < 0.1 and scores.flicker is scores.tags is None for scores in found.methods.values())


def test_scenes_come_from_all_over_a_video(tmp_path):
    scene = making.drawn_pair(0, 200, 64)
    video = making.write_video(tmp_path / "pan.mp4", [Layout().join(scene.crop(i, 0, 96, 64)) for i in range(75)])
    found = evaluate_native(load_runner("bicubic-x2"), video)
    assert len(found.scenes) == 5 and "60" in list(found.scenes)[-1] and found.methods["bicubic"].flicker is None


def test_what_cannot_be_measured_is_refused(cli, still, tmp_path):
    bicubic = "-m", "bicubic-x2"
    cli("eval", still, "--native", "--damage").refused("--damage", "ground truth")
    cli("eval", still, "-o", tmp_path / "crops.png").refused("--native")
    cli("eval", still, "--native", *bicubic, "-o", still / "1/l.png").refused("also an input")
    cli("eval", still / "0", "--native", *bicubic).refused("blank")
    cli("eval", making.write_pairs(tmp_path / "tiny", 1, width=64, height=32), "--native", *bicubic).refused("96x64")
