"""The map of a 3 x 3 x 3 kernel on its own sites, in each form that a pass reads."""

import itertools

import numpy as np
import pytest
import torch

from oracle_sparse import check, cloud, cube, neighbours, random, sites_of, taken, tensor_on
from pixvox import sparse

CUBE = cube(3, 3, 3)


def check_every_form(device, sites, tables, **options):
    """A row's feature is its number plus 1, so that results name the rows that they read."""
    numbers = torch.arange(1, len(sites) + 1, dtype=torch.float64, device=device)[:, None]
    x = sparse.SparseTensor(numbers, torch.tensor(sites, device=device), **options)
    tables = torch.stack(tables).to(device)
    each_alone = torch.eye(27).to(numbers)

    inputs, outputs, starts = sparse.kernel_map(x, x)
    by_tiles = sparse.conv(x, each_alone[:, None])
    by_table = sparse.channelwise_conv(x.with_features(numbers.expand(-1, 27)), each_alone)

    assert list(starts) == [0, *(tables >= 0).sum(1).cumsum(0).tolist()]
    assert torch.equal(outputs.long(), (tables >= 0).nonzero()[:, 1])
    assert torch.equal(inputs.long(), tables[tables >= 0])
    assert torch.equal(by_tiles.features.long(), tables.T + 1)
    assert torch.equal(by_table.features.long(), tables.T + 1)


@pytest.mark.parametrize("density", [0.01, 0.3, 1])
@pytest.mark.parametrize("n", [0, 1, 2047, 4099])
def test_clouds_from_scattered_to_solid(device, rng, n, density):
    sites = cloud(rng, n, density=density)
    check_every_form(device, sites, neighbours(sites, sites, CUBE))


@pytest.mark.parametrize("stride", [2, 3, 8, (2, 2, 1), (4, 12, 4)], ids=str)
def test_sites_on_and_off_the_lattice_of_their_stride(device, rng, stride):
    steps = np.insert(np.broadcast_to(np.int32(stride), 3), 0, 1)
    sites = cloud(rng, 1000) * steps
    sites = np.unique(np.concatenate([sites, sites[:700] + np.int32([0, 1, 0, 1])]), axis=0)
    tables = neighbours(sites, sites, CUBE * steps[1:])
    check_every_form(device, sites, tables, tensor_stride=stride)


@pytest.mark.parametrize("stride", [1, 4, 1 << 28, 1 << 29, 1 << 30])
def test_neighbours_do_not_wrap_around_int32(device, stride):
    least, greatest = -(1 << 31), (1 << 31) - stride
    values = sorted({least, least + stride, -stride, 0, greatest - stride, greatest})
    sites = np.int32(list(itertools.product([0], values, values, values)))
    tables = neighbours(sites, sites, CUBE * stride)
    check_every_form(device, sites, tables, tensor_stride=stride)


def test_more_rows_than_one_kernel_sorts(cuda, rng):
    cells = rng.permutation(np.argwhere(rng.random((130, 130, 130)) < 0.5)) + 1
    row_at = np.full((132, 132, 132), -1)
    row_at[tuple(cells.T)] = np.arange(len(cells))
    tables = [torch.tensor(row_at[tuple((cells + offset).T)]) for offset in CUBE]
    assert len(cells) > 1 << 20
    check_every_form(cuda, np.insert(cells - 60, 0, 0, axis=1).astype(np.int32), tables)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (5, 1), (2, 2), (3, 2)])
@pytest.mark.usefixtures("poisoned_allocations")
def test_a_table_is_made_again_after_training_has_dropped_it(device, rng, size, stride):
    sites, offsets = cloud(rng, 700), cube(size, size, size)
    x = tensor_on(rng, sites, 3, device, torch.float64)
    weight = random(rng, (len(offsets), 3, 3), device, torch.float64)
    factors = random(rng, (len(offsets), 3), device, torch.float64)
    sparse.conv(x, weight, size, stride=stride).features.sum().backward()

    y = sparse.channelwise_conv(x, factors, size, stride=stride)

    tables = neighbours(sites, sites_of(y), offsets)
    check(
        rng,
        y.features,
        [x.features, factors],
        lambda f, w: sum(taken(f, rows) * w[j] for j, rows in enumerate(tables)),
    )


@pytest.mark.measures_memory
def test_training_keeps_no_table_beside_the_tiles(torch_cuda, rng):
    x = tensor_on(rng, cloud(rng, 20_000), 4, torch_cuda, torch.float32)
    weight = random(rng, (125, 4, 4), torch_cuda, torch.float32)
    before = torch.cuda.memory_allocated()

    sparse.conv(x, weight, 5)

    kept = torch.cuda.memory_allocated() - before
    table, pairs = 125 * len(x) * 4, 8 * sparse.kernel_map(x, x, 5).starts[-1]
    assert table < kept - pairs < 1.5 * table
