"""`vjp` through PyTorch layers while autograd is off."""

import pytest
import torch

from oracle_sparse import cloud
from pixvox import sparse
from support import assert_close

pvt = pytest.importorskip("pixvox.torch")


def test_vjp_follows_a_branch_whose_weights_require_a_gradient(device, rng):
    sites = torch.tensor(cloud(rng, 50), device=device)
    features, upstream = torch.tensor(rng.normal(size=(2, 50, 4)), device=device)
    layer = pvt.SparseConv(4, 4).to(device, torch.float64)

    def residual(features):
        x = sparse.SparseTensor(features, sites)
        return x + layer(x)

    with torch.no_grad():
        _, backward = sparse.vjp(residual, features)
    (gradient,) = backward(upstream)

    leaf = features.clone().requires_grad_()
    (expected,) = torch.autograd.grad(residual(leaf).features, leaf, upstream)
    assert_close(gradient, expected, 1e-12)
