import json

import numpy as np
import pytest

from diffssr import Rectifier
from tests.support import bags, making, rigs


@pytest.fixture(scope="module")
def boards():
    return [rigs.board_pair(seed) for seed in range(14)]


def test_a_checkerboard_gives_the_known_rig(cli, tmp_path, boards):
    for i, pair in enumerate(boards):
        making.save_pair(tmp_path / "boards" / str(i), pair)
    arguments = ("rig", tmp_path / "boards", "--square", 40, "-o", tmp_path / "rig.yml")
    result = cli(*arguments, "--board", "9x6", "--json").json
    assert result["baseline_mm"] == pytest.approx(120, abs=0.5) and result["reprojection_error"] < 0.3
    rectify, point = Rectifier(tmp_path / "rig.yml"), np.array([0.1, -0.05, 0.9])
    output = rectify(rigs.spot_pair(point))
    assert rigs.distance(output, rectify.projections(output.size)) == pytest.approx(np.linalg.norm(point), rel=0.01)
    assert rectify.projections(output.size)[0][0, 0] == pytest.approx(rigs.P1[0, 0], rel=0.05)
    cli("rig", tmp_path / "boards/0", "--square", 40, "-o", tmp_path / "none.yml", "--board", "10x7").refused(
        "inner corners"
    )


def test_a_bag_is_calibrated_from_its_pixels_and_not_through_its_own_rig(cli, tmp_path, boards):
    bags.write(tmp_path / "in.mcap", bags.Messages().camera(boards, distortion=-0.3))
    arguments = ("rig", tmp_path / "in.mcap", "--square", 40, "--views", 8, "-o", tmp_path / "rig.json")
    cli(*arguments, "--topics", bags.RIGHT, bags.LEFT).refused("eyes are swapped")
    assert cli(*arguments).code == 0
    assert json.loads((tmp_path / "rig.json").read_text())["M1"]["data"] == pytest.approx(rigs.K[0].ravel(), abs=5)
    assert Rectifier(tmp_path / "rig.json").rig.plan(rigs.SIZE).geometry.baseline == pytest.approx(0.12, abs=0.001)
