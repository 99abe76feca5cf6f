"""`features` can be assigned, so an operation that follows a map has to count the rows itself."""

import numpy as np
import pytest

import pixvox as pv
from pixvox import sparse

SITES = np.int32([[i % 2, i, 0, 0] for i in range(10)])


def filled(like, *shape):
    return pv.asarray(np.ones(shape, np.float32), like.features.device)


def points(like):
    return pv.asarray(SITES.astype(np.float32), like.features.device)


def half_of(x):
    return sparse.prune(x, pv.asarray(SITES[:, 0] > 0, x.features.device))


# Of the tensor with the wrong rows, and a sound one on the same sites.
OPERATIONS = {
    "conv": lambda x, _: sparse.conv(x, filled(x, 27, 4, 4), kernel_size=3),
    "channelwise_conv": lambda x, _: sparse.channelwise_conv(x, filled(x, 27, 4), kernel_size=3),
    "pool": lambda x, _: sparse.pool(x, "max", 2, stride=2),
    "global_pool": lambda x, _: sparse.global_pool(x, "mean"),
    "instance_norm": lambda x, _: sparse.instance_norm(x),
    "prune": lambda x, _: half_of(x),
    "left operand": lambda x, sound: x + half_of(sound),
    "right operand": lambda x, sound: half_of(sound) + x,
    "union": lambda x, sound: sparse.union(x, half_of(sound)),
    "cat": lambda x, sound: sparse.cat(sound, x),
    "to_dense": lambda x, _: sparse.to_dense(x),
    "interpolate": lambda x, _: sparse.interpolate(x, points(x)),
    "broadcast add": lambda x, sound: sparse.broadcast(x, sparse.global_pool(sound, "sum")),
    "broadcast multiply": lambda x, sound: sparse.broadcast(
        x, sparse.global_pool(sound, "sum"), "multiply"
    ),
}


@pytest.mark.parametrize("rows", [3, 1000])
@pytest.mark.parametrize("name", OPERATIONS)
def test_features_of_another_length_are_refused(device, name, rows):
    sound = sparse.SparseTensor(pv.zeros((10, 4), device=device), pv.asarray(SITES, device))
    x = sound.with_features(sound.features)
    x.features = filled(sound, rows, 4)

    with pytest.raises(pv.ArgumentError, match=rf"has shape \({rows}, 4\); expected \(10, "):
        OPERATIONS[name](x, sound)
