"""Voxelising, fields, interpolation, dense arrays and collation."""

import numpy as np
import pytest
import torch

import pixvox as pv
from oracle_sparse import (
    check,
    cloud,
    cube,
    first_occurrences,
    random,
    rows_at,
    sites_of,
    taken,
    tensor_on,
)
from pixvox import sparse


def points_in(rng, n, dimension=3, reach=4):
    return np.column_stack([rng.integers(2, size=n), rng.uniform(-reach, reach, (n, dimension))])


def cells_of(points, stride=1):
    return np.column_stack([points[:, 0], points[:, 1:] // stride * stride]).astype(np.int64)


def merge_rows(features, rows, count, merge):
    groups = [features[rows == row] for row in range(count)]
    reduce = {
        "first": lambda f: f[0],
        "mean": lambda f: f.mean(0),
        "sum": lambda f: f.sum(0),
        "max": lambda f: f.max(0).values,
    }[merge]
    return torch.stack([reduce(group) if len(group) else 0 * features[0] for group in groups])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
@pytest.mark.parametrize("size", [0.05, (0.1, 3, 0.7)])
def test_quantize_divides_in_the_points_precision(device, rng, dtype, size):
    points = (rng.integers(-60, 60, (5000, 3)) * 0.05).astype(dtype)

    voxels = sparse.quantize(pv.asarray(points, device), size)

    want = np.floor(points / np.asarray(size, np.float64 if dtype == np.int64 else dtype))
    np.testing.assert_array_equal(voxels.coordinates.numpy()[voxels.inverse_mapping.numpy()], want)
    np.testing.assert_array_equal(voxels.unique_index.numpy(), first_occurrences(want))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_a_voxel_whose_labels_disagree_is_ignored(device, dtype):
    points = np.float32([[5.5], [0.1], [5.9], [0.2], [7.0], [0.3]])
    labels = pv.asarray(np.array([1, 2, 1, 3, 4, 2], dtype), device)
    assert sparse.quantize(pv.asarray(points, device), labels=labels).labels.numpy().tolist() == [
        1,
        -100,
        4,
    ]


@pytest.mark.parametrize("value", [np.nan, np.inf, -3e9])
def test_points_that_have_no_voxel_are_errors(device, rng, value):
    points = torch.zeros(3000, 3, device=device)
    points[1234, 2] = value
    x = tensor_on(rng, cloud(rng, 5, 2), 1, device)
    for call in (
        sparse.quantize,
        lambda p: sparse.voxelize(p, p),
        lambda p: sparse.TensorField(p, p),
        lambda p: sparse.interpolate(x, p),
    ):
        with pytest.raises(
            pv.ArgumentError, match="points holds NaN or a value whose voxel is past"
        ):
            call(points)


def test_bad_sizes_and_labels_are_refused():
    points = np.zeros((4, 3), np.float32)
    for size in (0, -1, np.nan, (1, 1), "1"):
        with pytest.raises(pv.ArgumentError, match="voxel_size is"):
            sparse.quantize(points, size)
    with pytest.raises(pv.ArgumentError, match=r"labels has shape \(3,\)"):
        sparse.quantize(points, labels=np.zeros(3, int))
    with pytest.raises(
        pv.ArgumentError, match="ignore_label is -100; expected a value of the labels' uint8"
    ):
        sparse.quantize(points, labels=np.zeros(4, np.uint8))


@pytest.mark.parametrize("merge", ["first", "mean", "sum", "max"])
@pytest.mark.parametrize(("n", "size"), [(900, 2.0), (9000, 8.0)])
def test_voxelize_merges_features(device, rng, merge, n, size):
    points, features = points_in(rng, n), random(rng, (n, 3), device)
    on_device = torch.tensor(points, device=device)

    x = sparse.voxelize(
        on_device[:, 1:], features, size, batch_indices=on_device[:, 0].long(), merge=merge
    )

    rows = rows_at(sites_of(x), cells_of(points / [1, size, size, size]))
    assert torch.equal(x.inverse_mapping.cpu().long(), rows)
    check(rng, x.features, [features], lambda f: merge_rows(f, rows, len(x), merge))


@pytest.mark.parametrize("merge", ["first", "mean", "max"])
def test_a_field_goes_onto_a_given_map_and_back(device, rng, merge):
    x = tensor_on(rng, cloud(rng, 60) * np.int32([1, 2, 2, 2]), 2, device, tensor_stride=2)
    points = points_in(rng, 400)
    field = sparse.TensorField(
        random(rng, (400, 2), device), torch.tensor(points, device=device), manager=x.manager
    )

    rows = rows_at(sites_of(x), cells_of(points, 2))
    check(
        rng,
        field.to_sparse(onto=x, merge=merge).features,
        [field.features],
        lambda f: merge_rows(f, rows, len(x), merge),
    )
    check(rng, field.slice(x).features, [x.features], lambda f: taken(f, rows))


def interpolation_matrix(sites, points, stride):
    matrix = torch.zeros(len(points), len(sites) + 1, dtype=torch.float64)
    for corner in cube(*[2] * (sites.shape[1] - 1)):
        at = cells_of(points, stride) + np.insert(corner * stride, 0, 0)
        weights = np.prod(1 - np.abs(points - at)[:, 1:] / stride, axis=1)
        matrix[torch.arange(len(points)), rows_at(sites, at)] = torch.tensor(weights)
    return matrix[:, :-1]


@pytest.mark.parametrize(
    ("dimension", "stride", "n"), [(1, 1, 3000), (3, 3, 200), (5, 2, 50), (2, 1, 0)]
)
def test_interpolation_is_multilinear(device, rng, dimension, stride, n):
    sites = cloud(rng, 12 * dimension, dimension) * np.int32([1, *[stride] * dimension])
    x, points = tensor_on(rng, sites, 3, device, tensor_stride=stride), points_in(rng, n, dimension)

    values = sparse.interpolate(
        x, torch.tensor(points - np.eye(1 + dimension)[0] * 0.4, device=device)
    )

    check(rng, values, [x.features], lambda f: interpolation_matrix(sites, points, stride) @ f)


def test_splat_is_the_transpose_of_interpolation(device, rng):
    points = points_in(rng, 300)
    field = sparse.TensorField(random(rng, (300, 2), device), torch.tensor(points, device=device))

    x = field.splat()

    matrix = interpolation_matrix(sites_of(x), points, 1)
    np.testing.assert_allclose(matrix.sum(1), 1)
    check(rng, x.features, [field.features], lambda f: matrix.T @ f)


@pytest.mark.parametrize("contract", [True, False])
def test_to_dense_places_each_site_from_the_origin(device, rng, contract):
    sites = cloud(rng, 40, 2) * np.int32([1, 2, 2])
    x = tensor_on(rng, sites, 3, device, tensor_stride=2)

    dense = sparse.to_dense(x, origin=(-10, -12), contract=contract)

    index = (sites - [0, -10, -12]) // (np.array([1, 2, 2]) if contract else 1)
    check(
        rng,
        dense,
        [x.features],
        lambda f: (
            f.new_zeros(*index.max(0) + 1, 3)
            .index_put(tuple(torch.tensor(index).T), f)
            .movedim(-1, 1)
        ),
    )


def test_to_dense_loses_no_site(device, rng):
    x = tensor_on(rng, np.int32([[0, -2], [0, 2], [0, 3]]), 1, device, tensor_stride=2)
    for options, message in [
        ({}, "least coordinates"),
        ({"origin": -3}, "multiples of the tensor stride"),
        ({"origin": -2}, "share a cell"),
        ({"origin": -2, "contract": False, "shape": (1, 5)}, r"expected at least \(1, 6\)"),
    ]:
        with pytest.raises(pv.ArgumentError, match=message):
            sparse.to_dense(x, **options)


@pytest.mark.parametrize("keep_zeros", [True, False])
def test_from_dense_is_row_major(device, rng, keep_zeros):
    dense = torch.tensor(
        rng.normal(size=(2, 3, 5, 7)) * (rng.random((2, 3, 5, 7)) < 0.2),
        device=device,
        requires_grad=True,
    )

    x = sparse.from_dense(dense, keep_zeros=keep_zeros)

    is_kept = (dense != 0).any(1).cpu() | keep_zeros
    np.testing.assert_array_equal(sites_of(x), is_kept.nonzero())
    check(rng, x.features, [dense], lambda d: d.movedim(1, -1)[is_kept])


def test_collate_numbers_the_samples(device):
    sites = [
        torch.tensor(rows, dtype=torch.int32, device=device).view(-1, 2)
        for rows in ([1, 2], [], [3, 4, 5, 6])
    ]
    labels = [np.arange(len(part)) for part in sites]

    coordinates, joined = sparse.collate(sites, labels)

    assert (coordinates.dtype, coordinates.device) == (torch.int32, sites[0].device)
    assert coordinates.tolist() == [[0, 1, 2], [2, 3, 4], [2, 5, 6]]
    assert joined.tolist() == [0, 0, 1]
    with pytest.raises(pv.ArgumentError, match=r"values has \[2, 0, 1\] rows"):
        sparse.collate(sites, labels[::-1])
