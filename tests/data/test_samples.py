from dataclasses import replace

import numpy as np
import pytest

from diffssr import Rectifier
from diffssr.core.pair import Size, StereoPair
from diffssr.data.footage import Footage
from diffssr.data.samples import samples
from diffssr.evaluation.metrics import pair_psnr
from diffssr.rig.grids import Patch
from diffssr.rig.rig import Rig
from tests.support.making import drawn_pair, save_pair
from tests.support.toys import TOY
from tests.support.warping import recorded, simulated_rig

SPEC = replace(TOY, size=Size(96, 64), grids=True)


def test_a_rigs_frame_is_given_as_a_stream_gives_it():
    rig = simulated_rig("wide", SPEC.size)
    raw = recorded(drawn_pair(0), rig, corner=(60, 40))
    shrunk, own = samples(raw, SPEC, Rig.of(rig), unshrunk=True)
    assert own.hr is None and np.array_equal(own.lr.stacked(), raw.stacked())
    assert all(map(np.array_equal, own.inputs.values(), Patch.of(rig, raw.size, raw.size).grids(2)))
    assert pair_psnr(shrunk.hr.crop(0, 0, *raw.size), drawn_pair(0).crop(60, 40, *raw.size)) > 28


@pytest.mark.parametrize("grids", [False, True])
def test_without_a_rig_the_ground_truth_is_the_scene(grids):
    scene = drawn_pair(0, 192, 128)
    (sample,) = samples(scene, replace(SPEC, grids=grids), Rectifier())
    assert bool(sample.inputs) == grids and pair_psnr(sample.hr, scene) > (35 if grids else 99)


def test_frames_are_spread_over_the_whole_of_a_folder(tmp_path):
    for i in range(7):
        save_pair(tmp_path / f"{i}", StereoPair(*np.full((2, 16, 16, 3), i, np.uint8)))
    assert [pair.left[0, 0, 0] for pair in Footage(tmp_path).spread(4)] == [0, 1, 3, 5]
    assert len(list(Footage(tmp_path).spread(40))) == 7
