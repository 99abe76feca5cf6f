"""The spconv drop-in's convolutions and pools, against dense PyTorch in float64."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from pixvox.compat.spconv import constants
from pixvox.compat.spconv import pytorch as spconv
from spconv_support import (
    check_both_ways,
    occupied,
    random_tensor,
    require_sites,
    rows_at,
    scattered,
)
from support import assert_close, require_autocast

pytestmark = pytest.mark.usefixtures("poisoned_allocations")
with_repeats = pytest.mark.parametrize("repeats", [0, 25])
# The shape, and then the kernel, stride, padding and dilation.
every_window = pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((61,), (4, 3, 2, 2)),
        ((61,), (5, 4, 6, 6)),
        ((50,), (2, 5, 0, 1)),
        ((9, 12), ((3, 2), (2, 1), (0, 1), (1, 3))),
        ((9, 12), (1, 2, 1, 1)),
        ((7, 8, 9), (2, 2, 0, 1)),
        ((7, 8, 9), (3, 2, (0, 1, 1), 1)),
        ((7, 8, 9), ((3, 1, 1), (2, 1, 1), 0, 1)),
        ((5, 6, 4), (3, 1, 1, 1)),
    ],
)


def layer_for(x, kind, *arguments, **options):
    layer = getattr(spconv, f"{kind}{len(x.spatial_shape)}d")(*arguments, **options)
    return layer.to(x.features.device, x.features.dtype)


def dense_conv(dense, weight, bias, *spacing):
    conv = getattr(functional, f"conv{dense.ndim - 2}d")
    return conv(dense, weight.movedim(-1, 1), bias, *spacing)


def dense_transposed(dense, weight, bias, layer, shape):
    """The whole result, cut to `shape` from the layer's padding on."""
    conv = getattr(functional, f"conv_transpose{dense.ndim - 2}d")
    whole = conv(dense, weight.movedim(-1, 0), None, layer.stride, dilation=layer.dilation)
    sides = zip(layer.padding, shape, whole.shape[2:], strict=True)
    margins = [margin for p, n, size in reversed([*sides]) for margin in (-p, n + p - size)]
    return functional.pad(whole, margins) + bias.view(-1, *[1] * len(shape))


def ones_for(layer):
    return torch.ones(1, *layer.kernel_size, 1, dtype=torch.float64)


def check_submanifold(x, layer, y):
    padding = [k // 2 * d for k, d in zip(layer.kernel_size, layer.dilation, strict=True)]
    is_first = torch.zeros(len(x.indices), 1, dtype=torch.float64)
    is_first[np.unique(x.indices.cpu().numpy(), axis=0, return_index=True)[1]] = 1

    def oracle(features, weight, bias):
        firsts = scattered(x, features * is_first)
        centre = weight.flatten(1, -2)[:, weight[0, ..., 0].numel() // 2]
        own = (features - rows_at(firsts, x)) @ centre.T
        return rows_at(dense_conv(firsts, weight, bias, 1, padding, layer.dilation), x) + own

    assert y.indices is x.indices
    check_both_ways(y.features, oracle, x.features, layer.weight, layer.bias)


def check_strided(x, layer, y):
    spacing = layer.stride, layer.padding, layer.dilation
    require_sites(y, dense_conv(occupied(x), ones_for(layer), None, *spacing))
    check_both_ways(
        y.features,
        lambda f, w, b: rows_at(dense_conv(scattered(x, f), w, b, *spacing), y),
        *(x.features, layer.weight, layer.bias),
    )


def check_inverse(x, partner, coarse, layer):
    coarse = coarse.replace_feature(coarse.features.detach().requires_grad_())
    y = layer(coarse)

    def oracle(features, weight, bias):
        dense = scattered(coarse, features)
        return rows_at(dense_transposed(dense, weight, bias, partner, x.spatial_shape), x)

    assert y.indices is x.indices
    assert y.spatial_shape == x.spatial_shape
    check_both_ways(y.features, oracle, coarse.features, layer.weight, layer.bias)


@with_repeats
@pytest.mark.parametrize(
    ("shape", "size", "dilation"),
    [
        ((50,), 5, 2),
        ((9, 8), (3, 5), (2, 1)),
        ((4, 5, 6), 3, 1),
        ((4, 5, 6), (1, 3, 3), 1),
        ((4, 5, 6), 5, 1),
    ],
)
def test_submanifold(device, rng, shape, size, dilation, repeats):
    x = random_tensor(rng, device, shape, repeats=repeats)
    layer = layer_for(x, "SubMConv", 3, 5, size, 2, 7, dilation).eval()
    check_submanifold(x, layer, layer(x))


@with_repeats
@every_window
def test_a_strided_layer_and_its_inverse(device, rng, shape, window, repeats):
    x = random_tensor(rng, device, shape, repeats=repeats)
    down = layer_for(x, "SparseConv", 3, 4, *window, indice_key="k")
    y = down(x)
    check_strided(x, down, y)
    check_inverse(x, down, y, layer_for(x, "SparseInverseConv", 4, 2, window[0], "k"))


@with_repeats
@every_window
def test_transposed(device, rng, shape, window, repeats):
    x = random_tensor(rng, device, shape, repeats=repeats)
    layer = layer_for(x, "SparseConvTranspose", 3, 4, *window)
    layer.output_padding[0] = 1
    axes = shape, layer.kernel_size, layer.stride, layer.padding, layer.output_padding
    grown = [(n - 1) * s - 2 * p + k + more for n, k, s, p, more in zip(*axes, strict=True)]

    y = layer(x)

    require_sites(y, dense_transposed(occupied(x), ones_for(layer), torch.zeros(1), layer, grown))
    check_both_ways(
        y.features,
        lambda f, w, b: rows_at(dense_transposed(scattered(x, f), w, b, layer, grown), y),
        *(x.features, layer.weight, layer.bias),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("inputs", "outputs", "repeats"), [(5, 19, 0), (72, 136, 0), (96, 40, 9)])
def test_every_precision_and_width(device, rng, dtype, inputs, outputs, repeats):
    x = random_tensor(rng, device, (9, 12, 13), inputs, 300, repeats, dtype)
    same = layer_for(x, "SubMConv", inputs, outputs, 3)
    down = layer_for(x, "SparseConv", inputs, outputs, 2, 2, indice_key="k")
    check_submanifold(x, same, same(x))
    check_strided(x, down, y := down(x))
    check_inverse(x, down, y, layer_for(x, "SparseInverseConv", outputs, inputs, 2, "k"))


def test_four_axes_equal_three_when_one_is_flat(device, rng):
    x = random_tensor(rng, device, (5, 6, 7))
    flat = spconv.SparseConvTensor(x.features, functional.pad(x.indices, (0, 1)), (5, 6, 7, 1), 3)
    three, four = (
        layer_for(x, "SparseConv", 3, 4, 3, 2, 1),
        layer_for(flat, "SparseConv", 3, 4, 3, 2, 1),
    )
    three.load_state_dict({"weight": four.weight[..., 1, :], "bias": four.bias})
    assert_close(four(flat).dense()[..., 0], three(x).dense(), 1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_in_eval_mode(device, rng, dtype):
    require_autocast(device, dtype)
    x = random_tensor(rng, device, (4, 5, 6), 8, repeats=5, dtype=torch.float32)
    same, down = (layer_for(x, kind, 8, 8, 3).eval() for kind in ("SubMConv", "SparseConv"))
    with torch.autocast(x.features.device.type, dtype):
        results = same(x), down(x), spconv.SparseMaxPool3d(2)(x), spconv.SparseAvgPool3d(2)(x)
    assert {y.features.dtype for y in results} == {dtype}
    check_submanifold(x, same, results[0])
    check_strided(x, down, results[1])


def test_tf32_follows_the_constant(device, rng, monkeypatch):
    x = random_tensor(rng, device, (4, 5, 6), 32, dtype=torch.float32)
    layer = layer_for(x, "SubMConv", 32, 32, 3)
    exact = layer(x).features
    monkeypatch.setattr(constants, "SPCONV_ALLOW_TF32", True)
    assert_close(layer(x).features, exact, 2e-3)


@pytest.mark.parametrize("kind", ["SubMConv", "SparseConv", "SparseConvTranspose"])
def test_a_pointwise_weight_is_reinterpreted(device, rng, kind):
    x, other = (random_tensor(rng, device, (9, 9), channels) for channels in (3, 5))
    layer = layer_for(x, kind, 3, 5, 1, indice_key="k")
    y = layer(x, other)
    assert_close(
        y.features, x.features @ layer.weight.view(3, 5) + layer.bias + other.features, 1e-12
    )
    assert y.indices is x.indices
    assert not y.indice_dict


def windows_of(x, layer, y):
    """Whether each input row lies in each result row's window."""
    fine, coarse = x.indices.cpu().numpy(), y.indices.cpu().numpy()
    inside = np.zeros((len(coarse), len(fine)), bool)
    for tap in itertools.product(*map(range, layer.kernel_size)):
        read = coarse * [1, *layer.stride] + [0, *np.multiply(tap, layer.dilation) - layer.padding]
        inside |= (read[:, None] == fine).all(2)
    return torch.tensor(inside)


@with_repeats
@every_window
@pytest.mark.parametrize("kind", ["SparseMaxPool", "SparseAvgPool"])
def test_pooling_and_its_inverse(device, rng, kind, shape, window, repeats):
    x = random_tensor(rng, device, shape, repeats=repeats)
    # Mostly negative, and often tied.
    x = x.replace_feature((x.features.detach().round() - 1).requires_grad_())
    layer = layer_for(x, kind, *window, indice_key="k")
    y = layer(x)
    inside = windows_of(x, layer, y)[..., None]

    def oracle(features):
        if kind == "SparseAvgPool":
            return (inside * features).sum(1) / inside.sum(1)
        values = features.detach()
        peaks = torch.where(inside, values, -torch.inf).amax(1)
        return peaks + (inside * (values == peaks[:, None]) * (features - values)).sum(1)

    spacing = layer.stride, layer.padding, layer.dilation
    require_sites(y, dense_conv(occupied(x), ones_for(layer), None, *spacing))
    check_both_ways(y.features.mul_(1), oracle, x.features)
    check_inverse(x, layer, y, layer_for(x, "SparseInverseConv", 3, 2, window[0], "k"))


@pytest.mark.parametrize(
    ("layer", "reduce"),
    [(spconv.SparseGlobalMaxPool(), torch.amax), (spconv.SparseGlobalAvgPool(), torch.mean)],
)
def test_global_pooling(device, rng, layer, reduce):
    x = random_tensor(rng, device, (9, 9), repeats=9)
    batch = x.indices[:, 0].cpu()
    check_both_ways(
        layer(x),
        lambda f: torch.stack([reduce(f[batch == 0], 0), 0 * f[0], reduce(f[batch == 2], 0)]),
        x.features,
    )


@pytest.mark.parametrize("count", [0, 1])
def test_an_empty_tensor_goes_through_everything(device, count):
    """The one site lies in the slab that the stride drops."""
    features = torch.ones(count, 3, device=device, requires_grad=True)
    indices = torch.tensor([[0, 8, 8, 8]], dtype=torch.int32, device=device)[:count]
    net = spconv.SparseSequential(
        spconv.SubMConv3d(3, 4, 3),
        spconv.SparseConv3d(4, 5, 2, 2, indice_key="k"),
        torch.nn.Linear(5, 6),
        spconv.SubMConv3d(6, 6, 3),
        spconv.SparseMaxPool3d(2, indice_key="p"),
        spconv.SparseInverseConv3d(6, 6, 2, "p"),
        spconv.SparseInverseConv3d(6, 7, 2, "k"),
    ).to(device)

    y = net(spconv.SparseConvTensor(features, indices, [9] * 3, 1))
    (y.dense().sum() + spconv.SparseGlobalAvgPool()(y).sum()).backward()

    assert torch.equal(y.features, net[-1].bias.expand(count, 7))
    assert not any(leaf.grad.any() for leaf in [features, *net.parameters()][:-1])
