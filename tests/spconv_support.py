"""Random tensors for the spconv drop-in, and comparisons with dense float64 PyTorch."""

import numpy as np
import torch

from pixvox.compat.spconv import pytorch as spconv
from support import assert_close

TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 2e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}


def random_tensor(rng, device, shape, channels=3, count=60, repeats=0, dtype=torch.float64):
    """Three batches, interleaved, of which the middle one has no rows."""
    cells = rng.permutation(2 * np.prod(shape))[:count]
    cells = rng.permutation(np.append(cells, rng.choice(cells, repeats) if repeats else cells[:0]))
    indices = np.stack(np.unravel_index(cells, (2, *shape)), 1) * [2, *[1] * len(shape)]
    features = torch.tensor(rng.normal(size=(len(cells), channels))).to(device, dtype)
    indices = torch.tensor(indices, dtype=torch.int32, device=device)
    return spconv.SparseConvTensor(features.requires_grad_(), indices, shape, 3)


def columns(x):
    return x.indices.cpu().long().unbind(1)


def scattered(x, features):
    """``(batch, channels, axes...)``, in which rows that share a site add up."""
    grid = features.new_zeros(x.batch_size, *x.spatial_shape, features.shape[1])
    return grid.index_put(columns(x), features, accumulate=True).movedim(-1, 1)


def occupied(x):
    return scattered(x, torch.ones(len(x.indices), 1, dtype=torch.float64))


def rows_at(dense, x):
    return dense.movedim(1, -1)[columns(x)]


def require_sites(y, reached):
    """`y` has each site at which `reached` is positive, once."""
    assert y.spatial_shape == list(reached.shape[2:])
    assert y.indices.dtype == torch.int32
    assert torch.equal(occupied(y), (reached > 0).double())


def check_both_ways(result, oracle, *leaves):
    """`oracle` takes the leaves in float64 on the host."""
    exact = [leaf.detach().cpu().double().requires_grad_() for leaf in leaves]
    wanted, tolerance = oracle(*exact), TOLERANCES[result.dtype]
    upstream = (torch.arange(wanted.numel()) ** 2 % 1009 % 7 / 4 - 1).view(wanted.shape)
    assert_close(result, wanted, tolerance)
    found = torch.autograd.grad(result, leaves, upstream.to(result))
    for got, want in zip(found, torch.autograd.grad(wanted, exact, upstream.double()), strict=True):
        assert_close(got, want, tolerance)
