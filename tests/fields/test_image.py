import numpy as np
import pytest
import torch

from pixvox.fields._image import ImageSampler
from support import assert_close, on


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 1), (37, 23, 4)])
def test_colours_are_bilinear_between_pixel_centres(device, rng, shape):
    pixels = rng.random(shape, np.float32)

    positions, colours = ImageSampler(on(device, pixels), 1001, seed=1).batch(0)

    want = torch.nn.functional.grid_sample(
        torch.tensor(pixels).double().permute(2, 0, 1)[None],
        2 * torch.tensor(positions.numpy()).double()[None, None] - 1,
        padding_mode="border",
        align_corners=False,
    )
    assert_close(colours, want[0, :, 0].T, 1e-5)


def test_batches_are_uniform_and_depend_on_seed_and_number_alone(device):
    def positions(device, seed, number):
        sampler = ImageSampler(on(device, np.ones((2, 2, 1))), 64_000, seed)
        return sampler.batch(number)[0].numpy()

    first = positions(device, 1, 0)

    counts, _, _ = np.histogram2d(*first.T, bins=8, range=[[0, 1], [0, 1]])
    assert np.abs(counts - 1000).max() < 150
    np.testing.assert_array_equal(first, positions("cpu", 1, 0))
    assert (first != positions(device, 1, 1)).mean() > 0.99
    assert (first != positions(device, 2, 0)).mean() > 0.99
