"""Convolution and pooling equal PyTorch's dense ones, read at the result's sites."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from oracle_sparse import check, random, sites_of, tensor_on
from pixvox import sparse

F = torch.nn.functional
SIDE = 7


@st.composite
def geometries(draw):
    dimension = draw(st.integers(1, 3))
    per_axis = [draw(st.tuples(*[st.integers(1, most)] * dimension)) for most in (4, 3, 2)]
    return *per_axis, draw(st.floats(0.05, 1)), draw(st.integers(0, 2**16))


def grid_tensor(rng, dimension, density, channels, device):
    is_site = rng.random((2, *[SIDE] * dimension)) < density
    is_site.flat[0] = True
    return tensor_on(rng, rng.permutation(np.argwhere(is_site)).astype(np.int32), channels, device)


def margins(size, dilation):
    """How far the kernel reaches before its site, along the batch index and each axis."""
    return [0, *(d * (k // 2) if k % 2 else 0 for k, d in zip(size, dilation, strict=True))]


def padded_grid(features, sites, size, dilation, fill=0.0):
    """Index i of a plain dense layer's result is then the window at coordinate i."""
    grid = features.new_full(
        (2, *[SIDE + d * k for k, d in zip(size, dilation, strict=True)], features.shape[1]), fill
    )
    return grid.index_put(tuple(torch.tensor(sites + margins(size, dilation)).T), features).movedim(
        -1, 1
    )


def read(dense, sites):
    return dense.movedim(1, -1)[tuple(torch.tensor(sites).long().T)]


def dense_kernel(weight, size):
    axes = len(size)
    return weight.view(*size[::-1], *weight.shape[1:]).permute(*range(axes + 1, -1, -1))


@given(geometries())
def test_convolution(device, geometry):
    size, stride, dilation, density, seed = geometry
    rng = np.random.default_rng(seed)
    x = grid_tensor(rng, len(size), density, 3, device)
    weight = random(rng, (np.prod(size), 3, 2), device)

    y = sparse.conv(x, weight, size, stride=stride, dilation=dilation)

    def dense(features, weight):
        grid = padded_grid(features, sites_of(x), size, dilation)
        return read(
            getattr(F, f"conv{len(size)}d")(grid, dense_kernel(weight, size), dilation=dilation),
            sites_of(y),
        )

    cells = sites_of(x) // (1, *stride) * (1, *stride)
    np.testing.assert_array_equal(np.unique(sites_of(y), axis=0), np.unique(cells, axis=0))
    check(rng, y.features, [x.features, weight], dense)


@given(geometries())
def test_generative_convolution(device, geometry):
    size, stride, dilation, density, seed = geometry
    rng = np.random.default_rng(seed)
    cells = sites_of(grid_tensor(rng, len(size), density, 1, "cpu"))
    x = tensor_on(rng, cells * np.int32([1, *stride]), 3, device, tensor_stride=stride)
    weight = random(rng, (np.prod(size), 3, 2), device)

    y = sparse.conv_transpose(x, weight, size, stride=stride, dilation=dilation, expand=True)

    def dense(features, weight):
        grid = padded_grid(features, cells, [1] * len(size), dilation)
        kernel = dense_kernel(weight, size).transpose(0, 1)
        spread = getattr(F, f"conv_transpose{len(size)}d")(
            grid, kernel, stride=stride, dilation=dilation
        )
        return read(spread, sites_of(y) + margins(size, dilation))

    check(rng, y.features, [x.features, weight], dense)


@given(geometries(), st.sampled_from(["sum", "mean", "max"]))
def test_pooling(device, geometry, mode):
    size, stride, dilation, density, seed = geometry
    rng = np.random.default_rng(seed)
    x = grid_tensor(rng, len(size), density, 2, device)

    y = sparse.pool(x, mode, size, stride=stride, dilation=dilation)

    def dense(features):
        # A window of one cell starts at the cell's corner, undilated.
        steps = [1] * len(size) if size == stride else dilation
        shift = [0, *[k // 2 if k % 2 and size == stride else 0 for k in size]]
        if mode == "max":
            grid = padded_grid(features, sites_of(x) - shift, size, steps, -np.inf)
            peaks = getattr(F, f"max_pool{len(size)}d")(grid, size, 1, dilation=steps)
            return read(peaks, sites_of(y)).nan_to_num(neginf=0)

        def window_sums(values):
            grid = padded_grid(values, sites_of(x) - shift, size, steps)
            ones = values.new_ones(2, 1, *size)
            return read(
                getattr(F, f"conv{len(size)}d")(grid, ones, dilation=steps, groups=2), sites_of(y)
            )

        return window_sums(features) / (
            window_sums(torch.ones_like(features)).clamp(min=1) if mode == "mean" else 1
        )

    check(rng, y.features, [x.features], dense)
