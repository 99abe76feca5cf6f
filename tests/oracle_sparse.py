"""Sparse operations by dictionary look-up and float64 PyTorch, and tensors to try them on."""

import itertools

import numpy as np
import torch

import pixvox as pv
import pixvox.torch  # With it, autograd follows the sparse operations.
from support import assert_close

# By norm. The inputs are exact in each type, so only sums and results round.
TOLERANCES = {torch.float64: 1e-13, torch.float32: 1e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}


def cloud(rng, n, dimension=3, batches=(0, 1), density=0.3):
    """Return n distinct sites in a cube around the origin, in random order."""
    side = max(2, int(np.ceil((n / len(batches) / density) ** (1 / dimension))))
    shape = (len(batches), *[side] * dimension)
    cells = np.stack(np.unravel_index(rng.choice(np.prod(shape), n, replace=False), shape), axis=1)
    return np.column_stack([np.take(batches, cells[:, 0]), cells[:, 1:] - side // 2]).astype(
        np.int32
    )


def random(rng, shape, device, dtype=torch.float64):
    return torch.tensor(rng.normal(size=shape)).to(device, dtype).requires_grad_()


def tensor_on(rng, sites, channels, device, dtype=torch.float64, **options):
    features = random(rng, (len(sites), channels), device, dtype)
    return pv.sparse.SparseTensor(features, torch.tensor(sites, device=device), **options)


def sites_of(x):
    return x.coordinates.cpu().numpy()


def rows_at(sites, wanted):
    """Return the row of each wanted site, or -1."""
    row_of = {site: row for row, site in enumerate(map(tuple, np.asarray(sites).tolist()))}
    return torch.tensor(
        [row_of.get(site, -1) for site in map(tuple, np.asarray(wanted).tolist())],
        dtype=torch.int64,
    )


def first_occurrences(rows):
    return np.sort(np.unique(rows, axis=0, return_index=True)[1])


def taken(features, rows, fill=0.0):
    return torch.cat([features, features.new_full((1, features.shape[1]), fill)])[rows]


def cube(*sizes):
    axes = [range(-(k // 2), k // 2 + 1) if k % 2 else range(k) for k in sizes]
    return np.array([offset[::-1] for offset in itertools.product(*axes[::-1])])


def neighbours(sites, targets, offsets):
    return [
        rows_at(sites, targets.astype(np.int64) + np.insert(offset, 0, 0)) for offset in offsets
    ]


def convolve(features, weight, tables):
    return sum(taken(features, rows) @ matrix for rows, matrix in zip(tables, weight, strict=True))


def check(rng, result, inputs, oracle, tolerance=None):
    """Compare a result, and its gradients under random weights, with the oracle's."""
    tolerance = tolerance or TOLERANCES[result.dtype]
    exact = [x.detach().cpu().double().requires_grad_() for x in inputs]
    want = oracle(*exact)
    assert_close(result, want, tolerance)
    upstream = random(rng, result.shape, result.device, result.dtype).detach()
    gradients = torch.autograd.grad(result, inputs, upstream)
    wanted = torch.autograd.grad(want, exact, upstream.cpu().double(), materialize_grads=True)
    for x, got, expected in zip(inputs, gradients, wanted, strict=True):
        assert got.dtype == x.dtype
        assert_close(got, expected, tolerance)


def grouped_points(points, sizes, shape, origin, max_points, max_voxels, pads_with_mean):
    """Return what `group_points` does, taking one point at a time."""
    points, members, owners = np.asarray(points, np.float32), {}, []
    cells = np.floor((points[:, : len(shape)] - np.float32(origin)) / np.float32(sizes))
    for point, cell in zip(points, map(tuple, cells), strict=True):
        is_inside = all(0 <= c < size for c, size in zip(cell, shape, strict=True))
        if is_inside and (cell in members or len(members) != max_voxels):
            members.setdefault(cell, []).append(point)
        owners.append(list(members).index(cell) if cell in members else -1)
    kept = [each[:max_points] for each in members.values()]
    groups = np.zeros((len(kept), max_points, points.shape[1]), np.float32)
    for group, each in zip(groups, kept, strict=True):
        group[:] = sum(each) / np.float32(len(each)) if pads_with_mean else 0
        group[: len(each)] = each
    voxels = np.int32(list(members)).reshape(-1, len(shape))
    return groups, voxels, np.int32([len(each) for each in kept]), np.int32(owners)
