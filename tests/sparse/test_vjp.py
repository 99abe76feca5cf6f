"""Backward passes with no framework, and results in each framework's own arrays."""

import numpy as np
import pytest
import torch

import pixvox as pv
from oracle_sparse import cloud
from pixvox import sparse
from support import assert_close, converter, run_python


def network(sites):
    def run(features, down, up, scale):
        x = sparse.SparseTensor(features, sites, merge="mean")
        coarse = sparse.batch_norm(sparse.conv(x, down, 2, stride=2, activation="relu"), scale)
        y = sparse.conv_transpose(coarse, up) + sparse.activate(x, "tanh")
        return sparse.cat(sparse.broadcast(y, sparse.global_pool(y, "max")), sparse.conv(y, up, 2))

    return run


@pytest.mark.parametrize("framework", ["pixvox", "native", "jax"])
def test_vjp_equals_autograd(device, rng, framework):
    native = "numpy" if device == "cpu" else "cupy"
    convert = converter(native if framework == "native" else framework, device)
    sites = np.concatenate([cloud(rng, 200)] * 2)
    shapes = (400, 4), (8, 4, 4), (8, 4, 4), (4,), (200, 8)
    *arrays, upstream = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    y, backward = sparse.vjp(network(convert(sites)), *map(convert, arrays))
    gradients = backward(convert(upstream))

    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    want = network(torch.tensor(sites))(*leaves).features
    wanted = torch.autograd.grad(want, leaves, torch.tensor(upstream))
    for got, expected in zip([y.features, *gradients], [want, *wanted], strict=True):
        assert type(got) is type(y.coordinates) is type(convert(sites))
        assert_close(pv.asarray(got), expected, 1e-5)


def test_vjp_says_when_the_result_was_computed_elsewhere(rng):
    sites, features = cloud(rng, 5), np.ones((5, 1), np.float32)
    with pytest.raises(pv.ArgumentError, match="does not come from the arrays"):
        sparse.vjp(lambda f: sparse.activate(sparse.SparseTensor(2 * f, sites)), features)
    _, backward = sparse.vjp(
        lambda f, unused: sparse.activate(sparse.SparseTensor(f, sites)), features, sites
    )
    assert backward(features)[1] is None


def test_a_gradient_is_never_dropped_silently():
    result = run_python(
        "import torch, pixvox as pv\n"
        "x = pv.sparse.SparseTensor(torch.ones(1, 1, requires_grad=True), torch.tensor([[0, 0]]))\n"
        "pv.sparse.activate(x)"
    )
    assert "import pixvox.torch" in result.stderr.splitlines()[-1]
