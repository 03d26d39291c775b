import cv2
import numpy as np
import pytest

from diffssr import Rectifier
from diffssr.core.pair import Size
from diffssr.formats import inputs
from diffssr.rig.grids import Patch, raw_geometry, shrunk_rig, work_size
from tests.support.warping import LENSES, rectified_places, simulated_rig

SIZE = Size(160, 104)


def in_pixels(grid):
    return ((grid + 1) * grid.shape[2:0:-1] - 1) / 2


def test_the_grids_have_a_graphs_names_and_shapes():
    grids = Patch.of(simulated_rig("mild", SIZE), SIZE, SIZE).grids(3)._asdict()
    wanted = inputs.identity_grids(SIZE, 3)
    assert {name: (grid.shape, grid.dtype) for name, grid in grids.items()} == {
        name: (grid.shape, grid.dtype) for name, grid in wanted.items()
    }


@pytest.mark.parametrize("lens", LENSES)
def test_each_grid_agrees_with_the_lens(lens):
    rig = simulated_rig(lens, SIZE)
    rectify, restore, output = map(in_pixels, Patch.of(rig, SIZE, SIZE).grids(2))
    for eye, camera in enumerate(rig.cameras):
        forward = np.stack(camera.maps(SIZE), -1)
        inside = ((forward > 1) & (forward < np.array(SIZE) - 2)).all(-1)
        assert np.abs(rectify[eye] - forward)[inside].max() < 1e-3
        centres = (output[eye].reshape(SIZE.height, 2, SIZE.width, 2, 2).mean((1, 3)) - 0.5) / 2
        assert np.abs(centres - forward)[inside].max() < 0.01
        backward = rectified_places(camera, SIZE)
        inside = ((backward > 0) & (backward < np.array(SIZE) - 1)).all(-1)
        back_again = cv2.remap(forward, backward, None, cv2.INTER_LINEAR) - np.stack(np.meshgrid(*map(range, SIZE)), -1)
        inside &= np.abs(back_again).max(-1) < 0.05  # OpenCV's own inverse fails near the corners
        assert inside.mean() > 0.5 and np.abs(restore[eye] - backward)[inside].max() < 0.1


def test_a_lens_with_a_pole_or_no_view_gives_grids_in_range():
    rig = simulated_rig("rational", SIZE)
    rig.left.lens.distortion[5] = -1.5
    for part in (rig, rig.cropped(5000, 0, *SIZE)):
        assert all((np.abs(grid) <= 1).all() for grid in Patch.of(part, SIZE, SIZE).grids(2))


def test_a_region_needs_little_more_than_its_own_pixels():
    raw = Size(752, 480)
    rig = simulated_rig("wide", raw)
    assert work_size(rig, raw) == raw
    assert np.prod(work_size(rig.cropped(216, 120, 320, 240), raw)) < 1.1 * 320 * 240


def test_a_resize_shrinks_the_raw_views_and_never_enlarges_them():
    rig = simulated_rig("mild", SIZE)
    small, seen = raw_geometry(Rectifier.of(rig).framed(resize=(80, 52)), SIZE)
    assert seen == small.size == (80, 52)
    assert np.allclose(small.left.maps(seen), shrunk_rig(rig, 2).left.maps(seen))
    assert raw_geometry(Rectifier.of(rig).framed(resize=(320, 208)), SIZE)[1] == SIZE
    assert raw_geometry(Rectifier(roi="0,0,8,8"), SIZE) is None
