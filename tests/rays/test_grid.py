import numpy as np
import pytest
import torch

import oracle_rays as oracle
from pixvox import rays
from support import on

BOXES = rays.level_boxes([0, 0, 0, 1, 2, 3], 2)


@pytest.mark.parametrize("threshold", [0.1, 9])
def test_densities_are_cut_at_the_threshold_or_their_mean(device, rng, threshold):
    densities = np.float32(rng.integers(-3, 9, (2, 37, 41, 29)) / 8)
    grid = rays.occupancy_grid(on(device, densities), on(device, BOXES), threshold=threshold)
    want = oracle.grid_bits(torch.tensor(densities), threshold)
    np.testing.assert_array_equal(grid.bits.numpy(), want)


def test_draws_are_uniform_and_then_occupied(device, rng):
    cells = rng.random((2, 3, 4, 5)) < 0.2
    grid = rays.occupancy_grid(on(device, cells, bool), on(device, BOXES))

    found = rays.sample_cells(grid, 24_000, 3000, seed=1)[0].numpy()

    assert np.abs(np.bincount(found[:24_000], minlength=120) - 200).max() < 70
    assert set(found[24_000:]) == set(np.flatnonzero(cells))


def test_draws_follow_the_seed_and_the_step_on_any_device(device):
    def draw(device, seed, step):
        grid = rays.occupancy_grid(on(device, np.ones((2, 3, 4, 5))), on(device, BOXES))
        found = rays.sample_cells(grid, 9, 9, seed=seed, step=on(device, step, np.int64))
        return found[1].numpy().tolist()

    assert draw(device, 1, 0) == draw("cpu", 1, 0)
    assert draw(device, 1, 0) != draw(device, 1, 1) != draw(device, 2, 1)
