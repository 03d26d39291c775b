import numpy as np
import pytest

from diffssr import Rectifier
from tests.support import making, rigs


def test_a_checkerboard_gives_the_known_rig(cli, tmp_path):
    for seed in range(14):
        making.save_pair(tmp_path / "boards" / str(seed), rigs.board_pair(seed))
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
