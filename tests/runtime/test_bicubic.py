import numpy as np
import pytest

from diffssr import StereoPair
from diffssr.core.pair import Size
from diffssr.data.resize import resize_pair
from diffssr.runtime.bicubic import BicubicRunner


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 7), (2, 1, 3), (3, 1), (3, 2), (61, 97, 3), (97, 61)])
def test_it_gives_the_protocols_pixels(shape, scale):
    pair = StereoPair(*np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8))
    for part in (pair, pair.crop(shape[1] // 3, shape[0] // 3, 20, 20)):
        result = BicubicRunner(scale)(part)
        expected = resize_pair(part, Size(part.size.width * scale, part.size.height * scale))
        assert result.channels == pair.channels and np.array_equal(result.stacked(), expected.stacked())
