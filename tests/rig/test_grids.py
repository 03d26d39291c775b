import cv2
import numpy as np
import pytest

from diffssr.core.pair import Size
from diffssr.formats import inputs
from diffssr.rig.grids import Patch, shrunk, work_size
from diffssr.rig.rig import Rig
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


@pytest.mark.parametrize("lens", LENSES)
def test_a_region_fits_one_network_wherever_it_moves_and_its_grids_follow_the_lens(lens):
    raw = Size(752, 480)
    rig = Rig.of(simulated_rig(lens, raw))
    work = rig.framed((0, 0, 121, 90)).plan(raw).work
    for x, y in [(0, 0), (631, 390), *np.random.default_rng(0).integers(0, (631, 390), (6, 2))]:
        plan = rig.framed((x, y, 121, 90)).plan(raw)
        (patch,) = plan.tiling(work, 96, fixed=True).patches
        assert plan.work == work
        rectify, restore, output = map(in_pixels, patch.grids(2))
        for eye, camera in enumerate(plan.geometry.scaled(Size(242, 180)).cameras):
            exact = np.stack(camera.maps(Size(242, 180)), -1).clip(-0.25, np.array(raw) - 0.75) - patch.corners[eye]
            assert np.abs((output[eye, :180, :242] - 0.5) / 2 - exact).max() < 0.02
            assert np.abs((patch.places(2)[eye] - 0.5) / 2 - exact).max() < 0.02
            back = cv2.remap(restore[eye].astype("f4"), rectify[eye].astype("f4"), None, cv2.INTER_LINEAR)
            assert np.abs(back - np.stack(np.meshgrid(*map(range, work)), -1))[10:80, 10:110].max() < 0.1


def test_a_resize_shrinks_the_raw_views_and_never_enlarges_them():
    rig = simulated_rig("mild", SIZE)
    small, seen = Rig.of(rig).framed(resize=(80, 52)).plan(SIZE).warp
    assert seen == small.size == (80, 52)
    assert np.allclose(small.left.maps(seen), shrunk(rig, 2).left.maps(seen))
    assert Rig.of(rig).framed(resize=(320, 208)).plan(SIZE).warp.seen == SIZE
    assert Rig().framed("0,0,8,8").plan(SIZE).warp is None
