import pytest
from skimage.metrics import structural_similarity

from diffssr.evaluation.metrics import ssim


@pytest.mark.parametrize("size", [(7, 7), (8, 31), (120, 90)])
def test_ssim_is_scikit_images(lr, size):
    pair = lr.crop(100, 60, *size)
    expected = structural_similarity(pair.left, pair.right, channel_axis=-1, data_range=255)
    assert ssim(pair.left, pair.right) == pytest.approx(expected, abs=1e-10)
