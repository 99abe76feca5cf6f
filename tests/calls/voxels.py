"""Each call starts from features and coordinates, and gives its gradients too."""

import itertools

import numpy as np
import torch
from torch.nn import functional

from calls.call import Call, collector
from oracle_sparse import (
    cloud,
    convolve,
    cube,
    first_occurrences,
    grouped_points,
    neighbours,
    rows_at,
    taken,
)
from pixvox import sparse
from pixvox.sparse import SparseTensor, TensorField

PART, MAKERS = "sparse", {}
maker = collector(MAKERS)
DIFFERENTIATED = {"features", "weight", "bias", "dense", "others"}
REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "first": lambda x, _: x[0]}


def differentiated(function):
    """`function` returns sites, or None, and features. Rows are put in the order of their sites."""

    def both_ways(**given):
        leaves = {
            name: value.detach().requires_grad_()
            for name, value in given.items()
            if name in DIFFERENTIATED and torch.is_tensor(value) and value.is_floating_point()
        }
        result = function(**given | leaves)
        sites, y = (
            (result.coordinates.cpu(), result.features)
            if isinstance(result, SparseTensor)
            else result
        )
        if sites is not None:
            order = np.lexsort(np.asarray(sites).T)
            sites, y = sites[order], torch.as_tensor(y)[order]
        if not torch.is_tensor(y) or not y.requires_grad:
            return sites, y, [torch.zeros_like(each) for each in leaves.values()]
        # Exact in every dtype, and with a period that no number of channels shares.
        upstream = (torch.arange(y.numel()) ** 2 % 1009 % 7 / 4 - 1).to(y).view(y.shape)
        return (
            sites,
            y,
            torch.autograd.grad(y, [*leaves.values()], upstream, materialize_grads=True),
        )

    return both_ways


def call(function, oracle, arguments):
    return Call(differentiated(function), differentiated(oracle), arguments)


def tensor_call(function, oracle, arguments):
    """Here the oracle's first two arguments are the features and their sites."""

    def on_tensor(features, coordinates, **others):
        return function(SparseTensor(features, coordinates), **others)

    def on_rows(features, coordinates, **others):
        sites, features = merged(features, coordinates.numpy(), "first")
        return oracle(features, sites, **others)

    return call(on_tensor, on_rows, arguments)


def features_for(draw, count, channels=None):
    """A channel's values are distinct and exact in every type, so that no maximum is tied."""
    draw.dtype = draw.one_of(draw.dtype, draw.dtype, torch.float64)
    ranks = draw.rng.random((count, channels or draw.size(1, 20))).argsort(0)
    return draw.tensor((ranks - count // 2 + 0.5) / 32, draw.dtype)


def rows(draw, least=0):
    sites = cloud(draw.rng, draw.size(least, 120), draw.size(1, 3), batches=(0, 2))
    coordinates = draw.tensor(sites, draw.one_of(torch.int32, torch.int64))
    return {"features": features_for(draw, len(sites)), "coordinates": coordinates}


def distinct(sites):
    sites = np.asarray(sites).astype(np.int64)
    return sites[first_occurrences(sites)]


def reduced(features, groups, mode):
    each = [REDUCTIONS[mode](features[g], 0) if len(g) else features.sum(0) * 0 for g in groups]
    return torch.stack(each) if each else features[:0]


def merged(features, sites, mode):
    cells = distinct(sites)
    return cells, reduced(features, [np.flatnonzero((sites == c).all(1)) for c in cells], mode)


def snapped(sites, stride):
    steps = np.insert(np.broadcast_to(stride, sites.shape[1] - 1), 0, 1).astype(np.int64)
    return sites // steps * steps


def offsets_for(sites, kernel_size, dilation=1):
    return cube(*np.broadcast_to(kernel_size, sites.shape[1] - 1).astype(int)) * np.array(dilation)


def batches_of(sites):
    return sites * (np.arange(sites.shape[1]) == 0)


def window(draw, given):
    dimension = given["coordinates"].shape[1] - 1
    sizes = tuple(draw.size(1, 3) for _ in range(dimension))
    return int(np.prod(sizes)), {"kernel_size": sizes, "dilation": draw.size(1, 2)}


def convolved(features, sites, weight, bias, kernel_size, dilation, stride):
    targets = distinct(snapped(sites, stride))
    tables = neighbours(sites, targets, offsets_for(sites, kernel_size, dilation))
    return targets, convolve(features, weight, tables) + (0 if bias is None else bias)


@maker
def conv(draw):
    given, outputs = rows(draw), draw.size(1, 20)
    volume, kernel = window(draw, given)
    given["weight"] = draw.reals(volume, given["features"].shape[1], outputs)
    given |= {"bias": draw.reals(outputs), "stride": draw.size(1, 3)}
    return tensor_call(sparse.conv, convolved, given | kernel)


@maker
def channelwise_conv(draw):
    def expected(features, sites, weight, **others):
        return convolved(features, sites, weight.diag_embed(), **others)

    given = rows(draw)
    (volume, kernel), channels = window(draw, given), given["features"].shape[1]
    given |= {"weight": draw.reals(volume, channels), "bias": draw.reals(channels)}
    return tensor_call(sparse.channelwise_conv, expected, given | kernel | {"stride": 2})


def grown(features, sites, weight, kernel_size, dilation):
    offsets = offsets_for(sites, kernel_size, dilation)
    targets = distinct(np.concatenate([sites + np.insert(step, 0, 0) for step in offsets]))
    return targets, convolve(features, weight, neighbours(sites, targets, -offsets))


@maker
def conv_transpose(draw):
    def generative(x, **others):
        return sparse.conv_transpose(x, **others, stride=1, expand=True)

    given = rows(draw)
    volume, kernel = window(draw, given)
    given["weight"] = draw.reals(volume, given["features"].shape[1], draw.size(1, 20))
    return tensor_call(generative, grown, given | kernel)


@maker
def pool(draw):
    def expected(features, sites, mode, stride):
        return merged(features, snapped(sites, stride), mode)

    def by_cell(x, mode, stride):
        return sparse.pool(x, mode, stride, stride=stride)

    options = {"mode": draw.one_of("sum", "mean", "max"), "stride": draw.size(1, 4)}
    return tensor_call(by_cell, expected, rows(draw) | options)


@maker
def pool_transpose(draw):
    def there_and_back(x, stride):
        return sparse.pool_transpose(
            sparse.pool(x, "max", stride, stride=stride), stride, stride=stride
        )

    def expected(features, sites, stride):
        cells, largest = merged(features, snapped(sites, stride), "max")
        return sites, largest[rows_at(cells, snapped(sites, stride))]

    return tensor_call(there_and_back, expected, rows(draw) | {"stride": draw.size(2, 3)})


@maker
def global_pool(draw):
    def expected(features, sites, mode):
        return merged(features, batches_of(sites), mode)

    mode = draw.one_of("sum", "mean", "max")
    return tensor_call(sparse.global_pool, expected, rows(draw) | {"mode": mode})


@maker
def broadcast(draw):
    def expected(features, sites, mode):
        origins, largest = merged(features, batches_of(sites), "max")
        spread = largest[rows_at(origins, batches_of(sites))]
        joined = torch.cat([features, spread], 1)
        results = {"add": features + spread, "multiply": features * spread, "concatenate": joined}
        return sites, results.get(mode, spread)

    def with_largest(x, mode):
        return sparse.broadcast(x, sparse.global_pool(x, "max"), mode)

    mode = draw.one_of("add", "multiply", "copy", "concatenate")
    return tensor_call(with_largest, expected, rows(draw) | {"mode": mode})


def norm_arguments(draw):
    given = rows(draw)
    dtype, channels = torch.promote_types(draw.dtype, torch.float32), given["features"].shape[1]
    weight, bias = draw.reals(2, channels, dtype=dtype)
    return given | {"weight": weight, "bias": bias, "eps": 0.1}


def normalized(features, groups, weight, bias, eps):
    def mean_of(values):
        members, means = merged(values, groups, "mean")
        return means[rows_at(members, groups)]

    centred = features - mean_of(features)
    y = centred / (mean_of(centred**2) + eps).sqrt()
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


@maker
def batch_norm(draw):
    def expected(features, sites, **others):
        return sites, normalized(features, 0 * sites, **others)

    return tensor_call(sparse.batch_norm, expected, norm_arguments(draw))


@maker
def instance_norm(draw):
    def expected(features, sites, **others):
        return sites, normalized(features, batches_of(sites), **others)

    return tensor_call(sparse.instance_norm, expected, norm_arguments(draw))


@maker
def activate(draw):
    def expected(features, sites, activation):
        return sites, getattr(functional, activation)(features)

    name = draw.one_of("relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh", "softplus")
    return tensor_call(sparse.activate, expected, rows(draw) | {"activation": name})


@maker
def prune(draw):
    def expected(features, sites, mask):
        return sites[mask.bool().numpy()], features[mask.bool()]

    given = rows(draw)
    mask = draw.tensor(np.arange(len(given["features"])) % draw.size(1, 4) == 0, torch.bool)
    return tensor_call(sparse.prune, expected, given | {"mask": mask})


@maker
def cat(draw):
    def joined(x, others):
        return sparse.cat(x, x.with_features(others))

    def expected(features, sites, others):
        return sites, torch.cat([features, others], 1)

    given = rows(draw)
    others = draw.reals(len(given["features"]), draw.size(1, 9))
    return tensor_call(joined, expected, given | {"others": others})


@maker
def union(draw):
    def summed(x, others, elsewhere):
        return sparse.union(x, SparseTensor(others, elsewhere, manager=x.manager))

    def expected(features, sites, others, elsewhere):
        elsewhere, others = merged(others, elsewhere.numpy(), "first")
        return merged(torch.cat([features, others]), np.concatenate([sites, elsewhere]), "sum")

    given = rows(draw)
    sites = cloud(draw.rng, draw.size(0, 50), given["coordinates"].shape[1] - 1)
    others = draw.reals(len(sites), given["features"].shape[1])
    given |= {"others": others, "elsewhere": draw.tensor(sites, torch.int32)}
    return tensor_call(summed, expected, given)


@maker
def to_dense(draw):
    def expected(features, sites, shape, origin):
        shape = (
            sites.max(0) + 1 - np.insert([origin] * (sites.shape[1] - 1), 0, 0)
            if shape is None
            else shape
        )
        dense = features.new_zeros(*np.array(shape, int).tolist(), features.shape[1])
        start = np.insert(np.broadcast_to(origin, sites.shape[1] - 1), 0, 0)
        return None, dense.index_put(tuple(torch.tensor(sites - start).T), features).movedim(-1, 1)

    given = rows(draw, 1)
    reach = int(given["coordinates"].abs().max())
    shape = (3, *[2 * reach + 1] * (given["coordinates"].shape[1] - 1))
    given |= {"shape": shape, "origin": -reach}
    return tensor_call(lambda x, **others: (None, sparse.to_dense(x, **others)), expected, given)


@maker
def from_dense(draw):
    def expected(dense, keep_zeros):
        cells = dense.movedim(1, -1)
        is_kept = (cells != 0).any(-1) | bool(keep_zeros)
        return is_kept.nonzero().numpy(), cells[is_kept]

    dense = draw.reals(*(draw.size(1, 5) for _ in range(draw.size(3, 5)))).relu()
    return call(sparse.from_dense, expected, {"dense": dense, "keep_zeros": draw.flag()})


def points_in(draw, dimension):
    count = draw.size(0, 100)
    points = draw.rng.integers(-24, 24, (count, 1 + dimension)) / 8
    points[:, 0] = draw.rng.integers(0, 2, count)
    return draw.tensor(points, torch.float32)


def corner_weights(points):
    """Yield each corner of the points' cells, and its multilinear weights."""
    points = points.double().numpy()
    cells = np.floor(points)
    for step in itertools.product([0], *[[0, 1]] * (points.shape[1] - 1)):
        shares = np.where(step, points - cells, 1 - (points - cells)).prod(1)
        yield (cells + step).astype(np.int64), torch.tensor(shares)[:, None]


@maker
def interpolate(draw):
    def expected(features, sites, points):
        corners = corner_weights(points)
        return None, sum(taken(features, rows_at(sites, at)) * share for at, share in corners)

    given = rows(draw)
    given["points"] = points_in(draw, given["coordinates"].shape[1] - 1)
    return tensor_call(lambda x, points: (None, sparse.interpolate(x, points)), expected, given)


def field_arguments(draw):
    points = points_in(draw, draw.size(1, 3))
    return {"features": features_for(draw, len(points)), "points": points}


@maker
def splat(draw):
    def expected(features, points):
        corners, shares = zip(*corner_weights(points), strict=True)
        return merged(torch.cat([features * s for s in shares]), np.concatenate(corners), "sum")

    return call(lambda **given: TensorField(**given).splat(), expected, field_arguments(draw))


@maker
def to_sparse_and_slice(draw):
    def there_and_back(features, points, merge):
        field = TensorField(features, points)
        return None, field.slice(field.to_sparse(merge=merge)).features

    def expected(features, points, merge):
        sites = points.double().floor().numpy()
        cells, values = merged(features, sites, merge)
        return None, values[rows_at(cells, sites)]

    return call(
        there_and_back, expected, field_arguments(draw) | {"merge": draw.one_of(*REDUCTIONS)}
    )


@maker
def voxelize(draw):
    def expected(features, points, voxel_size, merge):
        cells = np.floor(points.double().numpy() / voxel_size)
        return merged(features, np.insert(cells, 0, 0, axis=1), merge)

    options = {"voxel_size": draw.one_of(0.5, 2), "merge": draw.one_of(*REDUCTIONS)}
    return call(sparse.voxelize, expected, field_arguments(draw) | options)


@maker
def quantize(draw):
    def expected(points, voxel_size, labels, ignore_label):
        cells = np.floor(points.double().numpy() / voxel_size)
        voxels = distinct(cells)
        owners = rows_at(voxels, cells).numpy()
        firsts = np.unique(owners, return_index=True)[1]
        if labels is None:
            return voxels, firsts, owners
        votes = [labels[owners == voxel].unique().tolist() for voxel in range(len(voxels))]
        agreed = np.array([vote[0] if len(vote) == 1 else ignore_label for vote in votes])
        return voxels, firsts, owners, agreed.reshape(len(voxels), *labels.shape[1:])

    points = points_in(draw, draw.size(1, 3))
    given = {"points": points, "voxel_size": 2.0, "labels": draw.integers(0, 2, len(points))}
    return Call(sparse.quantize, expected, given | {"ignore_label": -1})


@maker
def group_points(draw):
    def expected(points, voxel_size, shape, max_points, max_voxels, origin, padding):
        is_mean = padding == "mean"
        return grouped_points(points, voxel_size, shape, origin, max_points, max_voxels, is_mean)

    dimension = draw.size(1, 4)
    given = {"points": points_in(draw, dimension), "voxel_size": 1.5, "shape": (3,) * dimension}
    given |= {"max_points": draw.size(1, 5), "max_voxels": draw.size(1, 30), "origin": -2.0}
    return Call(sparse.group_points, expected, given | {"padding": draw.one_of("zeros", "mean")})


@maker
def collate(draw):
    def expected(coordinates, features):
        sites = torch.cat([functional.pad(coordinates.double(), (1, 0), value=b) for b in (0, 1)])
        return sites, torch.cat([features] * 2)

    def twice(coordinates, features):
        return sparse.collate([coordinates] * 2, [features] * 2)

    given = rows(draw)
    return Call(twice, expected, given | {"features": given["features"].float()})


@maker
def kernel_offsets(draw):
    def expected(dimension, kernel_size, dilation):
        return offsets_for(np.empty((0, 1 + dimension)), kernel_size, dilation)

    given = {"dimension": draw.size(1, 4), "kernel_size": draw.size(1, 4), "dilation": 2}
    return Call(sparse.kernel_offsets, expected, given)


@maker
def kernel_map(draw):
    def pairs(coordinates, features, **kernel):
        x = SparseTensor(features, coordinates)
        inputs, outputs, starts = sparse.kernel_map(x, x, **kernel)
        return inputs, outputs, np.array(starts)

    def expected(coordinates, features, **kernel):
        sites = distinct(coordinates)
        table = torch.stack(neighbours(sites, sites, offsets_for(sites, **kernel)))
        starts = functional.pad((table >= 0).sum(1).cumsum(0), (1, 0))
        return table[table >= 0], (table >= 0).nonzero()[:, 1], starts

    given = rows(draw)
    return Call(pairs, expected, given | window(draw, given)[1])


@maker
def vjp(draw):
    def both_ways(features, coordinates, gradient):
        y, pull_back = sparse.vjp(lambda f: sparse.activate(SparseTensor(f, coordinates)), features)
        return y.features, pull_back(gradient)

    def expected(features, coordinates, gradient):
        return features.relu(), gradient * (features > 0)

    given = rows(draw)
    return Call(both_ways, expected, given | {"gradient": draw.reals(*given["features"].shape)})


@maker
def manager_maps(draw):
    def maps(dimension, coordinates, tensor_stride, name, stride, coarse_name):
        manager = sparse.CoordinateManager(dimension)
        key, kept, owners = manager.insert(coordinates, tensor_stride, name)
        coarse = manager.stride(key, stride, coarse_name)
        return kept, owners, manager.coordinates(coarse), np.array(manager.size(key))

    def expected(dimension, coordinates, tensor_stride, name, stride, coarse_name):
        sites = distinct(coordinates)
        owners = rows_at(sites, coordinates).numpy()
        steps = np.multiply(tensor_stride, stride)
        cells = snapped(sites, steps) if np.all(steps) else batches_of(sites)
        return (
            np.unique(owners, return_index=True)[1],
            owners,
            distinct(cells),
            np.array(len(sites)),
        )

    coordinates = draw.integers(-3, 3, draw.size(0, 200), draw.size(2, 8))
    given = {"dimension": coordinates.shape[1] - 1, "coordinates": coordinates, "tensor_stride": 1}
    return Call(maps, expected, given | {"name": "", "stride": draw.size(1, 4), "coarse_name": "b"})
