import numpy as np
import pytest
import torch

import pixvox as pv
from oracle_sparse import (
    TOLERANCES,
    check,
    cloud,
    convolve,
    cube,
    neighbours,
    random,
    sites_of,
    taken,
    tensor_on,
)
from pixvox import sparse
from support import assert_close

DTYPES = list(TOLERANCES)
# Each width of each kernel, exactly and one past it, and rows that are not whole packs.
CHANNELS = [
    (1, 1),
    (3, 32),
    (8, 20),
    (32, 32),
    (33, 31),
    (64, 64),
    (48, 65),
    (96, 96),
    (128, 96),
    (128, 128),
    (72, 200),
    (256, 256),
    (131, 259),
    (384, 264),
]


def check_conv(rng, device, dtype, sites, inputs, outputs, size=3, tolerance=None, **options):
    x = tensor_on(rng, sites, inputs, device, dtype)
    offsets = cube(*[size] * x.dimension)
    weight = random(rng, (len(offsets), inputs, outputs), device, dtype)
    bias = random(rng, outputs, device, dtype)

    y = sparse.conv(x, weight, size, bias=bias, **options)

    tables = neighbours(sites, sites_of(y), offsets)
    check(
        rng,
        y.features,
        [x.features, weight, bias],
        lambda f, w, b: convolve(f, w, tables) + b,
        tolerance,
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), CHANNELS)
def test_any_channel_count(device, rng, dtype, inputs, outputs):
    check_conv(rng, device, dtype, cloud(rng, 613, density=0.1), inputs, outputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("channels", [16, 72])
@pytest.mark.parametrize("n", [0, 1, 31, 256, 257, 20_011])
def test_any_row_count(device, rng, dtype, channels, n):
    check_conv(rng, device, dtype, cloud(rng, n), channels, channels)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("dimension", "size"), [(1, 5), (2, 4), (3, 1), (3, 2), (3, 5), (4, 3), (7, 2)]
)
@pytest.mark.parametrize("stride", [1, 2])
def test_any_dimension_and_size(device, rng, dtype, dimension, size, stride):
    check_conv(rng, device, dtype, cloud(rng, 400, dimension), 40, 48, size, stride=stride)


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 32), (64, 64), (96, 96), (128, 120)])
def test_tf32_keeps_11_bits(device, rng, inputs, outputs):
    sites = cloud(rng, 500)
    check_conv(rng, device, torch.float32, sites, inputs, outputs, tolerance=5e-4, tf32=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("side", [90, 137, 140])
def test_rows_on_both_sides_of_one_sorting_window(device, rng, dtype, side):
    is_site = torch.tensor(rng.random((1, 1, side, side, side)) < 0.4)
    dense = (torch.tensor(rng.integers(1, 4, (1, 8, side, side, side))) * is_site).float()
    weight = torch.tensor(rng.integers(-2, 3, (27, 8, 8))).float()
    x = sparse.from_dense(dense.to(device, dtype))

    y = sparse.conv(x, weight.to(device, dtype))

    kernel = weight.view(3, 3, 3, 8, 8).permute(4, 3, 2, 1, 0)
    want = torch.nn.functional.conv3d(dense, kernel, padding=1) * is_site
    assert (len(x) > 1 << 20) == (side == 140)
    assert torch.equal(sparse.to_dense(y).float().cpu(), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("n", "inputs", "outputs", "size"),
    [(34_100, 40, 40, 3), (34_100, 72, 136, 2), (70_001, 200, 96, 1)],
)
def test_a_block_that_takes_several_tiles(cuda, rng, dtype, n, inputs, outputs, size):
    check_conv(rng, cuda, dtype, cloud(rng, n), inputs, outputs, size)


@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_layer_so_wide_that_no_offset_is_split(cuda, rng, weight_dtype):
    sites = cloud(rng, 600, density=0.9)
    x = tensor_on(rng, sites, 1024, cuda, torch.bfloat16)
    weight = random(rng, (27, 1024, 1024), cuda, weight_dtype)
    tables = neighbours(sites, sites, cube(3, 3, 3))

    y = sparse.conv(x, weight)

    tolerance = TOLERANCES[torch.bfloat16]
    check(rng, y.features, [x.features, weight], lambda f, w: convolve(f, w, tables), tolerance)


def test_float32_gradients_keep_channels_of_any_magnitude(device, rng):
    sites, scales = cloud(rng, 2000), torch.logspace(-12, 12, 96, device=device)
    x = tensor_on(rng, sites, 96, device, torch.float32)
    weight = random(rng, (27, 96, 96), device, torch.float32)

    def slope(by_input, by_output):
        y = sparse.conv(x.with_features(x.features * by_input), weight).features
        return torch.autograd.grad(y, weight, x.features * by_output)[0]

    scaled = slope(scales, scales.flip(0)).double() / scales[:, None] / scales.flip(0)
    assert_close(scaled, slope(1, 1), TOLERANCES[torch.float32])


@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "gelu"])
@pytest.mark.parametrize(
    ("dtype", "channels"), [(torch.float64, 5), (torch.float32, 24), (torch.float16, 64)]
)
def test_activation_follows_the_bias(device, rng, activation, dtype, channels):
    sites = cloud(rng, 300)
    x = tensor_on(rng, sites, channels, device, dtype)
    weight = random(rng, (27, channels, channels), device, dtype)
    bias = random(rng, channels, device, dtype)

    y = sparse.conv(x, weight, bias=bias, activation=activation)

    tables = neighbours(sites, sites, cube(3, 3, 3))
    function = getattr(torch.nn.functional, activation)
    # The backward pass rounds once more, between the activation and the convolution.
    check(
        rng,
        y.features,
        [x.features, weight, bias],
        lambda f, w, b: function(convolve(f, w, tables) + b),
        2 * TOLERANCES[dtype],
    )


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(("dtype", "channels"), [(torch.float64, 5), (torch.bfloat16, 96)])
@pytest.mark.parametrize("size", [2, 3])
def test_transposed_convolution_lands_on_the_fine_map_or_expands(
    device, rng, dtype, channels, size, expand
):
    fine = tensor_on(rng, cloud(rng, 500), 1, device)
    coarse = sparse.pool(fine, "sum")
    x = coarse.with_features(random(rng, (len(coarse), channels), device, dtype))
    weight = random(rng, (size**3, channels, channels), device, dtype)

    y = sparse.conv_transpose(x, weight, size, expand=expand)

    offsets = cube(size, size, size)
    reached = (sites_of(x)[:, None] + np.insert(offsets, 0, 0, axis=1)).reshape(-1, 4)
    assert (y.key == fine.key) != expand
    assert not expand or np.array_equal(np.unique(sites_of(y), axis=0), np.unique(reached, axis=0))
    tables = neighbours(sites_of(x), sites_of(y), -offsets)
    check(rng, y.features, [x.features, weight], lambda f, w: convolve(f, w, tables))


@pytest.mark.parametrize(
    ("options", "offsets"),
    [
        (
            {"kernel_size": (5, 3), "region": "cross"},
            [(0, 0), (1, 0), (2, 0), (-2, 0), (-1, 0), (0, 1), (0, -1)],
        ),
        (
            {"kernel_size": (3, 2), "dilation": (2, 1)},
            [(-2, 0), (0, 0), (2, 0), (-2, 1), (0, 1), (2, 1)],
        ),
        ({"region": [(1, 2), (0, 0), (-1, -2)]}, [(1, 2), (0, 0), (-1, -2)]),
        ({"region": [(1, 0)], "dilation": 2}, [(2, 0)]),
    ],
)
def test_offsets_are_in_tensor_strides(device, rng, options, offsets):
    sites = cloud(rng, 200, 2) * np.int32([1, 3, 4])
    x = tensor_on(rng, sites, 3, device, tensor_stride=(3, 4))
    weight = random(rng, (len(offsets), 3, 2), device)

    y = sparse.conv(x, weight, **options)

    np.testing.assert_array_equal(sparse.kernel_offsets(2, **options), offsets)
    tables = neighbours(sites, sites, np.multiply(offsets, (3, 4)))
    check(rng, y.features, [x.features, weight], lambda f, w: convolve(f, w, tables))


def test_onto_given_sites_from_an_empty_tensor_gives_the_bias(device, rng):
    x = tensor_on(rng, cloud(rng, 0), 64, device, torch.float16)
    weight = random(rng, (27, 64, 64), device, torch.float16)
    bias = random(rng, 64, device, torch.float16)

    y = sparse.conv(x, weight, bias=bias, onto=torch.tensor(cloud(rng, 9), device=device))
    y.features.sum().backward()

    assert torch.equal(y.features, bias.expand(9, 64))
    assert not weight.grad.any()
    assert (bias.grad == 9).all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("n", "channels", "stride"), [(0, 8, 1), (300, 5, 2), (9001, 16, 1)])
def test_channelwise_convolution_matches_the_oracle(device, rng, dtype, n, channels, stride):
    sites = cloud(rng, n)
    x = tensor_on(rng, sites, channels, device, dtype)
    weight, bias = random(rng, (27, channels), device, dtype), random(rng, channels, device, dtype)

    y = sparse.channelwise_conv(x, weight, stride=stride, bias=bias)

    tables = neighbours(sites, sites_of(y), cube(3, 3, 3))
    check(
        rng,
        y.features,
        [x.features, weight, bias],
        lambda f, w, b: sum(taken(f, rows) * w[j] for j, rows in enumerate(tables)) + b,
    )


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [(torch.float32, 32), (torch.float32, 96), (torch.float16, 32), (torch.float16, 128)],
)
def test_results_and_gradients_repeat_exactly(device, rng, dtype, channels):
    sites = torch.tensor(cloud(rng, 30_000), device=device)
    features = random(rng, (len(sites), channels), device, dtype)
    weight = random(rng, (27, channels, channels), device, dtype)

    def run():
        y = sparse.conv(sparse.SparseTensor(features, sites), weight / 64).features
        return y, *torch.autograd.grad(y, [features, weight], features)

    for first, second in zip(run(), run(), strict=True):
        assert torch.equal(first, second)


@pytest.mark.parametrize("layout", ["transposed", "columns", "unaligned"])
def test_non_contiguous_arrays(device, rng, layout):
    sites = torch.tensor(cloud(rng, 100), device=device)
    store = random(rng, 100 * 24 + 1, device, torch.float16).detach()
    features = {
        "transposed": store[:1600].view(16, 100).T,
        "columns": store[:2400].view(100, 24)[:, 3:19],
        "unaligned": store[1:1601].view(100, 16),
    }[layout]
    weight = random(rng, (27, 8, 16), device, torch.float16).detach().mT

    y = sparse.conv(sparse.SparseTensor(features, sites.T.contiguous().T), weight)

    plain = sparse.SparseTensor(features.clone(memory_format=torch.contiguous_format), sites)
    assert torch.equal(y.features, sparse.conv(plain, weight.contiguous()).features)


@pytest.mark.huge
@pytest.mark.parametrize("outputs", [8, 256])
def test_features_past_2_to_the_31(cuda, outputs):
    n = (1 << 23) + 999
    sites = torch.nn.functional.pad(
        torch.arange(n, dtype=torch.int32, device=cuda)[:, None], (1, 0)
    )
    features = torch.zeros(n, 256, dtype=torch.float16, device=cuda)
    features[-50:] = torch.randint(-2, 3, (50, 256))
    weight = torch.randint(-1, 2, (3, 256, outputs)).to(features)

    def run(features, sites):
        leaves = features.requires_grad_(), weight.clone().requires_grad_()
        x = sparse.SparseTensor(leaves[0], sites)
        y = sparse.conv(sparse.prune(x, sites[:, 1] > 0), leaves[1]).features
        by_features, by_weight = torch.autograd.grad(y, leaves, y.detach().sign())
        return y[-60:], by_features[-60:], by_weight

    tail = features[-100:].clone()
    for got, want in zip(run(features, sites), run(tail, sites[-100:]), strict=True):
        assert want.any()
        assert torch.equal(got, want)


def test_a_nan_reaches_only_its_neighbours(device, rng):
    sites = cloud(rng, 500)
    features = torch.ones(500, 64, device=device, dtype=torch.float16)
    features[0] = torch.nan

    y = sparse.conv(
        sparse.SparseTensor(features, torch.tensor(sites, device=device)),
        torch.ones(27, 64, 64).to(features),
        activation="relu",
    )

    is_near = (np.abs(sites - sites[0]) <= [0, 1, 1, 1]).all(1)
    np.testing.assert_array_equal(y.features.isnan().any(1).cpu(), is_near)


def test_a_step_on_cached_maps_replays_from_a_graph(cuda, rng):
    x = tensor_on(rng, cloud(rng, 3000), 64, cuda, torch.float16)
    weight = random(rng, (27, 64, 64), cuda, torch.float16)

    def step():
        y = sparse.conv(x, weight).features
        return y.detach(), *torch.autograd.grad(y, [x.features, weight], x.features)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
        with pytest.raises(pv.DeviceError, match="run the step once first"):
            sparse.conv(x, weight, dilation=2)
    weight.detach().mul_(0.5)
    graph.replay()

    for got, want in zip(replayed, step(), strict=True):
        assert_close(got, want, 0)


@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        ((8, 4, 2), {}, pv.ArgumentError, r"weight has shape \(8, 4, 2\); expected \(27, inputs"),
        ((27, 5, 2), {}, pv.ArgumentError, r"expected \(27, 4, output channels\)"),
        ((27, 4, 0), {}, pv.ArgumentError, "expected 1 to 65536 channels"),
        ((27, 4, 2), {"kernel_size": 17}, pv.ArgumentError, "4913 offsets; expected 1 to 4096"),
        ((27, 4, 2), {"kernel_size": 10**9}, pv.ArgumentError, "expected 1 to 4096"),
        ((27, 4, 2), {"kernel_size": (3, 3)}, pv.ArgumentError, "one integer or 3"),
        ((27, 4, 2), {"stride": 0}, pv.ArgumentError, "stride is 0"),
        ((27, 4, 2), {"stride": 1.5}, pv.ArgumentTypeError, "expected integers"),
        (
            (125, 4, 2),
            {"kernel_size": 5, "dilation": 2**30},
            pv.ArgumentError,
            "the kernel reaches",
        ),
        ((4, 4, 2), {"kernel_size": 2, "region": "cross"}, pv.ArgumentError, "odd sizes"),
        ((2, 4, 2), {"region": [(0, 0, 1), (0, 0, 1)]}, pv.ArgumentError, "repeated row"),
        ((1, 4, 2), {"region": [(0, 0, 0.5)]}, pv.ArgumentTypeError, "expected integers"),
        ((27, 4, 2), {"activation": "swish"}, pv.ArgumentError, "activation is 'swish'"),
    ],
)
def test_bad_arguments_are_named(device, rng, shape, options, error, message):
    x = tensor_on(rng, cloud(rng, 10), 4, device)
    with pytest.raises(error, match=message):
        sparse.conv(x, random(rng, shape, device), **options)


def test_mixed_dtypes_and_managers_are_refused(device, rng):
    x, other = (tensor_on(rng, cloud(rng, 10), 4, device, torch.float16) for _ in range(2))
    weight = random(rng, (27, 4, 2), device, torch.float16)
    with pytest.raises(pv.ArgumentTypeError, match="weight is bfloat16; expected float16"):
        sparse.conv(x, weight.bfloat16())
    assert torch.equal(sparse.conv(x, weight.float()).features, sparse.conv(x, weight).features)
    with pytest.raises(pv.ArgumentError, match=r"bias has shape \(3,\)"):
        sparse.conv(x, weight, bias=weight[0, :3, 0])
    with pytest.raises(pv.ArgumentError, match="different managers"):
        sparse.conv(x, weight, onto=other)
    with pytest.raises(pv.ArgumentError, match="another manager"):
        sparse.conv(x, weight, onto=other.key)
    with pytest.raises(pv.ArgumentError, match="divide the tensor stride"):
        sparse.conv_transpose(x, weight, 3)


def test_mixed_devices_are_refused(cuda, rng):
    x = tensor_on(rng, cloud(rng, 10), 4, cuda)
    with pytest.raises(pv.ArgumentError, match="weight is on cpu; expected cuda"):
        sparse.conv(x, random(rng, (27, 4, 2), "cpu"))
    with pytest.raises(pv.ArgumentError, match="mask is on cpu"):
        sparse.prune(x, torch.ones(10, dtype=torch.bool))
    with pytest.raises(pv.ArgumentError, match="features is on cpu"):
        sparse.SparseTensor(x.features.cpu(), x.coordinates)
    with pytest.raises(pv.ArgumentError, match="coordinates is on cpu"):
        tensor_on(rng, cloud(rng, 10), 4, "cpu", manager=x.manager)
    with pytest.raises(pv.ArgumentError, match="points is on cpu"):
        sparse.interpolate(x, torch.zeros(1, 4))


@pytest.mark.parametrize("channels", [4, 64, 100])
@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("extreme", [np.inf, -np.inf, np.nan, np.finfo(np.float32).max])
@pytest.mark.parametrize("which", range(3), ids=["features", "weight", "gradient"])
def test_float32_keeps_infinity_and_its_largest_value(cuda, rng, channels, tf32, extreme, which):
    sites = cloud(rng, 300)
    shapes = (len(sites), channels), (27, channels, channels), (len(sites), channels)
    arrays = [rng.uniform(0.01, 0.9, shape) * rng.choice([-1, 1], shape) for shape in shapes]
    # One value: whether a sum of several overflows depends on its order.
    arrays[which][(7, 1, 2)[: arrays[which].ndim]] = extreme
    results = []

    for device in (cuda, "cpu"):
        features, weight, gradient = (pv.asarray(np.float32(each), device) for each in arrays)
        x = sparse.SparseTensor(features, pv.asarray(np.int32(sites), device))
        y, backward = sparse.vjp(
            lambda f, w, x=x: sparse.conv(x.with_features(f), w, tf32=tf32), features, weight
        )
        results.append([each.numpy() for each in (y.features, *backward(gradient))])

    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-3, atol=3e-2 if tf32 else 1e-4)
