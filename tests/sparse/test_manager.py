import gc
import pickle
import time
import weakref

import numpy as np
import pytest
import torch

import pixvox as pv
from oracle_sparse import cloud, first_occurrences, random, sites_of, tensor_on
from pixvox import sparse

LOW, HIGH = -(2**31), 2**31 - 1


@pytest.mark.parametrize("dimension", range(1, 8))
@pytest.mark.parametrize("n", [0, 1, 2049, 10_007])
def test_insertion_keeps_first_occurrences_over_all_of_int32(device, rng, dimension, n):
    pool = rng.integers(LOW, HIGH, (n // 2 + 1, 1 + dimension), np.int32, endpoint=True)
    pool[:4] = rng.choice([LOW, -1, 0, HIGH], pool[:4].shape)
    rows = pool[rng.integers(len(pool), size=n)]
    manager = sparse.CoordinateManager(dimension)

    key, index, inverse = manager.insert(pv.asarray(rows, device))

    np.testing.assert_array_equal(index.numpy(), first_occurrences(rows))
    np.testing.assert_array_equal(manager.coordinates(key).numpy(), rows[index.numpy()])
    np.testing.assert_array_equal(manager.coordinates(key).numpy()[inverse.numpy()], rows)


@pytest.mark.parametrize("stride", [2, 3, (1, 5, 2**30)])
def test_striding_floors_exactly_and_keeps_order(device, rng, stride):
    sites = cloud(rng, 3000) + np.int32([0, 0, 2**24 + 1, -(2**30)])
    x = tensor_on(rng, sites, 1, device)

    key = x.manager.stride(x.key, stride)

    steps = np.insert(np.broadcast_to(stride, 3), 0, 1)
    cells = sites // steps * steps
    np.testing.assert_array_equal(x.manager.coordinates(key).cpu(), cells[first_occurrences(cells)])
    assert key == sparse.CoordinateKey(steps[1:])
    assert x.manager.stride(x.key, stride) is key
    assert x.manager.stride(x.key, 1) is x.key


def test_generated_sites_come_input_by_input(device, rng):
    sites = cloud(rng, 3000)
    y = sparse.pool_transpose(tensor_on(rng, sites, 1, device), 3, stride=1, expand=True)
    reached = (sites[:, None] + np.insert(sparse.kernel_offsets(3), 0, 0, axis=1)).reshape(-1, 4)
    np.testing.assert_array_equal(sites_of(y), reached[first_occurrences(reached)])


def test_neighbours_do_not_wrap_round(device):
    sites = torch.tensor([[0, HIGH], [0, LOW], [0, HIGH - 1]], dtype=torch.int32, device=device)
    x = sparse.SparseTensor(torch.tensor([[1.0], [10.0], [100.0]], device=device), sites)
    assert sparse.pool(x, "sum", 3, stride=1).features[:, 0].tolist() == [101, 10, 101]


def test_coordinates_past_int32_are_errors(device):
    def at(*coordinate, dtype=torch.int32):
        return sparse.SparseTensor(
            torch.ones(1, 1, device=device), torch.tensor([coordinate], dtype=dtype, device=device)
        )

    weight = torch.ones(3, 1, 1, device=device)
    low = at(0, LOW)
    with pytest.raises(pv.ArgumentError, match=r"starts below -2\*\*31"):
        sparse.conv(low, weight, stride=3)
    assert low.manager.keys() == [low.key]
    with pytest.raises(pv.ArgumentError, match="plus a kernel offset is past int32"):
        sparse.conv(at(0, HIGH), weight, expand=True)
    with pytest.raises(pv.ArgumentError, match="plus a kernel offset is past int32"):
        sparse.conv_transpose(low, weight, 3, stride=1, expand=True)
    with pytest.raises(
        pv.ArgumentError, match="coordinates holds NaN or a value whose voxel is past"
    ):
        at(0, HIGH + 1, dtype=torch.int64)
    with pytest.raises(pv.ArgumentError, match="the new tensor stride"):
        low.manager.stride(low.manager.stride(low.key, 2**30), 2)
    assert sites_of(at(3, LOW, dtype=torch.int64)).tolist() == [[3, LOW]]


def test_expansion_keeps_negative_multiples(device):
    x = sparse.SparseTensor(
        torch.ones(2, 1, device=device), torch.tensor([[0, -4], [0, -8]], device=device)
    )
    y = sparse.conv(x, torch.ones(3, 1, 1, device=device), stride=3, expand=True)
    assert sites_of(y).tolist() == [[0, -3], [0, -9]]


def test_multiples_of_65536_are_as_fast_as_any(device, rng):
    sites = cloud(rng, 200_000, density=0.05)

    def seconds(rows, dilation):
        start = time.perf_counter()
        x = sparse.SparseTensor(
            torch.zeros(len(rows), 1, device=device), torch.tensor(rows, device=device)
        )
        count = sparse.kernel_map(x, x, dilation=dilation).starts[-1]
        return time.perf_counter() - start, count

    plain, spread = (
        min(seconds(sites * np.int32([1, s, s, s]), s) for _ in range(3)) for s in (1, 65536)
    )
    assert spread[1] == plain[1]
    # A hash that drops high bits takes hundreds of times as long.
    assert spread[0] < 5 * plain[0]


def test_the_manager_prunes_and_unites_without_features(device):
    manager = sparse.CoordinateManager(1)
    key = manager.insert(pv.asarray(np.int32([[0, 5], [0, 1], [1, 5]]), device), name="all")[0]

    pruned, rows = manager.prune(key, pv.asarray(np.array([False, True, True]), device))
    united = manager.union([pruned, sparse.CoordinateKey([1], "all")])

    assert (rows.numpy().tolist(), manager.size(pruned), manager.device) == ([1, 2], 2, device)
    assert manager.coordinates(united).numpy().tolist() == [[0, 1], [1, 5], [0, 5]]


def test_too_many_sites_or_entries_are_refused_before_any_work(device):
    sites = torch.nn.functional.pad(torch.arange(600_000, device=device)[:, None], (1, 0))
    x = sparse.SparseTensor(torch.ones(len(sites), 1, device=device), sites)
    with pytest.raises(pv.ArgumentError, match="kernel volume of 4096 is too many"):
        sparse.pool(x, "sum", 4096, stride=1)
    with pytest.raises(pv.ArgumentError, match="2457600000 sites; expected at most 1073741824"):
        sparse.pool_transpose(x, 4096, stride=1, expand=True)


def test_keys_are_values():
    key = sparse.CoordinateKey([2, 2], "a")
    assert key == sparse.CoordinateKey((2, 2), "a") == pickle.loads(pickle.dumps(key))
    assert len({key, sparse.CoordinateKey([2, 2], "a"), sparse.CoordinateKey([2, 2])}) == 2
    with pytest.raises(pv.ArgumentError, match="names no map"):
        sparse.CoordinateManager(2).size(key)


@pytest.fixture
def _no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_collector")
def test_default_maps_outlive_their_tensors_and_others_do_not(device, rng):
    x = tensor_on(rng, cloud(rng, 200), 2, device)
    manager, weight = x.manager, random(rng, (8, 2, 2), device)
    sparse.conv(x, weight, 2, stride=2)
    defaults = manager.keys()
    assert [key.tensor_stride for key in defaults] == [(1, 1, 1), (2, 2, 2)]

    pruned = sparse.prune(x, x.features[:, 0] > 0)
    coarse = sparse.conv(pruned, weight, 2, stride=2)
    assert coarse.key.name == pruned.key.name != ""
    loss = (
        sparse.conv_transpose(coarse, weight).features.sum()
        + sparse.global_pool(coarse).features.sum()
    )
    del coarse
    assert len(manager.keys()) == 5  # the strided map stays with its source
    del pruned
    assert manager.keys() == [*defaults, manager.origin()]
    assert not any(x.key._links_with(key) for key in manager.keys()[2:])
    loss.backward()
    assert weight.grad.norm() > 0

    alive = weakref.ref(manager), weakref.ref(x.key)
    del x, manager, defaults, loss
    assert [reference() for reference in alive] == [None, None]


def test_two_pruned_maps_stride_apart(device, rng):
    x = tensor_on(rng, cloud(rng, 200), 1, device)
    halves = [sparse.pool(sparse.prune(x, x.coordinates[:, 0] == b), "sum") for b in (0, 1)]
    assert [set(sites_of(half)[:, 0]) for half in halves] == [{0}, {1}]


def test_the_origin_ascends_and_follows_new_batch_indices(device, rng):
    x = tensor_on(rng, cloud(rng, 50, batches=(7, -2, 3)), 1, device)
    assert x.manager.coordinates(x.manager.origin()).tolist() == [
        [-2, 0, 0, 0],
        [3, 0, 0, 0],
        [7, 0, 0, 0],
    ]
    assert x.manager.origin() == sparse.CoordinateKey([0, 0, 0])

    later = tensor_on(rng, cloud(rng, 5, batches=(4,)), 1, device, manager=x.manager)
    later = sparse.prune(later, torch.ones(5, dtype=torch.bool, device=device))

    assert sites_of(sparse.global_pool(later))[:, 0].tolist() == [-2, 3, 4, 7]


def test_changing_the_given_or_returned_coordinates_changes_no_map(device, rng):
    sites = cloud(rng, 50)
    given = torch.tensor(sites, device=device)
    x = sparse.SparseTensor(torch.ones(50, 1, device=device), given)
    given.zero_()
    x.coordinates.zero_()
    np.testing.assert_array_equal(sites_of(x), sites)


@pytest.mark.parametrize(
    ("features", "coordinates", "options", "error", "message"),
    [
        (
            (2, 1),
            np.zeros((2, 3), np.float32),
            {},
            pv.ArgumentTypeError,
            "float32; expected integers",
        ),
        ((3, 1), np.zeros((2, 3), np.int32), {}, pv.ArgumentError, r"expected \(2, channels\)"),
        ((2,), np.zeros((2, 3), np.int32), {}, pv.ArgumentError, r"expected \(2, channels\)"),
        ((2, 1), np.zeros((2, 9), np.int32), {}, pv.ArgumentError, "1 to 8 columns"),
        ((2, 1), np.zeros((2, 1), np.int32), {}, pv.ArgumentError, "a batch index and 1 to 7 axes"),
        ((2, 1), np.zeros(2, np.int32), {}, pv.ArgumentError, r"expected \(rows, columns\)"),
        (
            (2, 1),
            np.zeros((2, 3), np.int32),
            {"merge": "never"},
            pv.ArgumentError,
            "1 repeated rows",
        ),
        (
            (2, 1),
            np.zeros((2, 3), np.int32),
            {"merge": "last"},
            pv.ArgumentError,
            "merge is 'last'",
        ),
        (
            (2, 1),
            np.zeros((2, 3), np.int32),
            {"tensor_stride": -1},
            pv.ArgumentError,
            "tensor_stride is -1",
        ),
    ],
)
def test_bad_tensors_are_refused(device, features, coordinates, options, error, message):
    with pytest.raises(error, match=message):
        sparse.SparseTensor(
            pv.zeros(features, device=device), pv.asarray(coordinates, device), **options
        )
