import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from diffssr import Runner, StereoPair, load_runner
from diffssr.core.pair import Size
from diffssr.evaluation.metrics import pair_psnr, psnr
from diffssr.model import checkpoint
from diffssr.model.runner import TorchRunner
from diffssr.rig.tiles import MARGIN, spans
from diffssr.runtime.tiling import TiledRunner
from tests.support.making import noise_pair

sizes = st.builds(Size, st.integers(1, 70), st.integers(1, 40))


class Repeat(Runner):
    def __init__(self, size):
        self.scale, self.size, self.backend, self.seen = 2, size, "test", set()

    def __call__(self, pair):
        self.seen.add(pair.size)
        return StereoPair(*pair.stacked().repeat(2, 1).repeat(2, 2))


@given(sizes, sizes, st.integers(0, 100), st.booleans())
def test_any_picture_goes_through_any_tile(picture, tile, max_disparity, fixed):
    pair, inner = noise_pair(*picture), Repeat(tile if fixed else None)
    output = TiledRunner(inner, max_disparity, tile)(pair)
    assert np.array_equal(output.stacked(), pair.stacked().repeat(2, 1).repeat(2, 2))
    (seen,) = inner.seen
    assert seen == tile if fixed else seen.width <= tile.width and seen.width * seen.height <= tile.width * tile.height


@given(st.integers(1, 3000), st.integers(160, 700), st.integers(1, 96))
def test_every_pixels_match_is_in_its_tile(length, tile, max_disparity):
    for start, left, right in spans(length, tile, max_disparity):
        assert start % 16 == 0
        assert left.start == 0 or left.start - max_disparity >= start + MARGIN
        assert right.stop == length or right.stop + max_disparity <= start + tile - MARGIN
        assert start <= min(left.start, right.start) and max(left.stop, right.stop) <= start + tile


def test_half_size_tiles_lose_nothing_and_leave_no_seam(hr, lr):
    whole, tiled = load_runner("rt-x2"), TorchRunner(checkpoint.load("rt-x2").network)
    tiled.size = Size(lr.size.width // 2, lr.size.height // 2)
    expected, output = whole(lr), TiledRunner(tiled)(lr)
    assert pair_psnr(output, hr) > pair_psnr(expected, hr) - 0.03
    alone = psnr(whole(StereoPair(lr.left, lr.left)).left, hr.left)
    assert psnr(output.left, hr.left) - alone > 0.8 * (psnr(expected.left, hr.left) - alone)

    seams = np.zeros(hr.left.shape[:2], bool)
    for _, kept, _ in spans(lr.size.width, tiled.size.width, 96)[1:]:
        seams[:, 2 * kept.start - 2 : 2 * kept.start + 2] = True
    for _, kept, _ in spans(lr.size.height, tiled.size.height)[1:]:
        seams[2 * kept.start - 2 : 2 * kept.start + 2] = True
    extra = [psnr(expected.left[at], hr.left[at]) - psnr(output.left[at], hr.left[at]) for at in (seams, ~seams)]
    assert extra[0] < extra[1] + 0.05


def test_a_fixed_graph_pads_and_tiles(graph, lr):
    with load_runner(graph) as runner, load_runner("rt-x2") as pytorch:
        for pair in (lr.crop(100, 100, 50, 37), lr.crop(100, 100, 150, 90)):
            assert pair_psnr(runner(pair), pytorch(pair)) > 38
