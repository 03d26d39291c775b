from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from diffssr import Rectifier, train_model
from diffssr.core.pair import Size
from diffssr.data.footage import Footage
from diffssr.model.rows import Rows
from diffssr.train import store
from diffssr.train.batches import Batches
from diffssr.train.recipe import RECIPES
from tests.support import bags, making

SIZE = Size(256, 160)


@pytest.fixture(scope="module")
def rig():
    lens = np.array([[200, 0, 127.5], [0, 200, 79.5], [0, 0, 1]]), np.array([-0.1, 0, 0, 0])
    return Rectifier.from_matrices(*lens, *lens, cv2.Rodrigues((0.05, 0, 0.12))[0], (-0.1, 0, 0))


@pytest.fixture(scope="module")
def footage(rig, tmp_path_factory):
    """What the rig's cameras record of three scenes."""
    folder, points = tmp_path_factory.mktemp("raw"), np.float32(np.dstack(np.indices(SIZE[::-1])[::-1]))
    for i in range(3):
        views = making.drawn_pair(i).stacked()
        for eye, view, camera in zip(("left", "right"), views, rig.rig.plan(SIZE).geometry.cameras, strict=True):
            lens = camera.lens.matrix, camera.lens.distortion
            places = cv2.undistortPoints(points.reshape(-1, 1, 2), *lens, R=camera.rotation, P=camera.projection)
            raw = cv2.remap(view, places.reshape(points.shape), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            making.save(folder / eye / f"{i}.png", raw)
    return folder


@pytest.fixture(scope="module")
def batch(rig, footage, tmp_path_factory):
    scenes = store.prepare(tmp_path_factory.mktemp("run") / "pairs", Footage(footage, rig), (1,), SIZE, raw=True)
    return Batches(scenes.training[:1], replace(RECIPES["rt"], decoys=0, patch=Size(48, 24), batch=12), 2)[0]


def test_the_ground_truth_is_the_sensors_own_pixels(batch, footage):
    views = [np.float32(making.load(footage / eye / "0.png").sum(-1)) for eye in ("left", "right")]
    turned = [view[::y, ::x].copy() for view in views for x in (1, -1) for y in (1, -1)]
    for crop in np.rint(255 * batch.hr).sum(1)[::3]:
        found = [(v, cv2.minMaxLoc(cv2.matchTemplate(v, crop, cv2.TM_SQDIFF))[2]) for v in turned]
        assert any(np.array_equal(view[y : y + 48, x : x + 96], crop) for view, (x, y) in found)


def test_the_rows_line_the_views_up_and_lead_back(batch):
    def mismatch(views):
        shifts = np.rint(np.nanmedian(batch.flow[..., 0], (1, 2))).astype(int)
        pairs = zip(views[:12, 4:-4], views[12:, 4:-4], shifts, strict=True)
        return np.mean([(a[:, 12:36] - b[:, 12 + s : 36 + s]).abs().mean() for a, b, s in pairs])

    rows, lr = Rows(*torch.from_numpy(batch.offsets)), torch.from_numpy(batch.lr).permute(0, 2, 3, 1)
    assert mismatch(rows.rectify(lr)) < 0.8 * mismatch(lr)
    assert (rows.restore(rows.rectify(lr)) == lr)[:, 4:-4, 4:-4].float().mean() > 0.85


@pytest.mark.parametrize("preset", ["cam-x2", "hq-x4"])
def test_raw_footage_trains_with_stereo_attention_on_rectified_rows(preset, rig, footage, tmp_path, monkeypatch):
    rectify, moved = Rows.rectify, []
    monkeypatch.setattr(Rows, "rectify", lambda rows, x: moved.append(rows.to_rectified.any()) or rectify(rows, x))
    result = train_model(preset, footage, tmp_path, init=preset, rig=rig, steps=3, patch="20x12", batch=4, warped=0.3)
    assert moved and all(moved) and result.held_out_psnr > result.bicubic_psnr - 1


def test_a_bag_trains_on_its_raw_pixels_by_its_own_rig(cli, tmp_path):
    pairs, messages = [making.drawn_pair(i, 128, 64) for i in range(6)], bags.Messages()
    rear = "/rear/left/image_raw", "/rear/right/image_raw"
    recorded = [*messages.camera(pairs, distortion=-0.1), *messages.camera(pairs[::-1], rear)]
    bag = bags.write(tmp_path / "drive.mcap", sorted(recorded, key=lambda item: bags.stamp(item[1])))
    arguments = "train", "cam-x2", "--init", "cam-x2", "--data", bag, "-o", tmp_path / "run", "--steps", 2
    cli(*arguments, "--patch", "16x8").refused("--topics", rear[0])
    result = cli(*arguments, "--patch", "16x8", "--topics", bags.LEFT, bags.RIGHT, "--json").json
    assert result["held_out"] == ["frame 5 of drive.mcap"] and result["before_psnr"] > result["bicubic_psnr"]
    assert (tmp_path / "run/.pairs/0.raw").read_bytes() == pairs[0].stacked().tobytes()
