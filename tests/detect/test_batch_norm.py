import numpy as np
import pytest
import torch
from torch.nn import functional

import pixvox as pv
from detect_support import (
    assert_equal,
    assert_rounded,
    exact,
    host,
    in_each_dtype,
    nchw,
    normal,
    tensor,
)
from pixvox import detect
from support import assert_close


def check(device, rng, shape, dtype, relu, adds, training=True):
    channels = shape[-1]
    x = (normal(rng, shape, device) * 2 + normal(rng, channels, device)).to(dtype)
    z, dy = normal(rng, shape, device, dtype), normal(rng, shape, device, dtype)
    weight, bias, mean = (normal(rng, channels, device) for _ in range(3))
    variance = tensor(rng.uniform(0.5, 2, channels), device, torch.float32)
    wide = [exact(a) for a in (x, weight, bias, z)]
    running = [exact(a).detach() for a in (mean, variance)]

    options = {"residual": z if adds else None, "relu": relu, "training": training, "momentum": 0.3}
    plain = detect.batch_norm(
        x, weight, bias, running_mean=mean.clone(), running_var=variance.clone(), **options
    )
    y, context = detect.batch_norm_forward(
        x, weight, bias, running_mean=mean, running_var=variance, **options
    )
    gradients = detect.batch_norm_backward(dy, context)

    rows = wide[0].reshape(-1, channels)
    want = functional.batch_norm(rows, *running, *wide[1:3], training, 0.3).reshape(shape)
    want = want + wide[3] if adds else want
    assert_rounded(y, want.relu() if relu else want)
    assert_equal(plain, y)
    assert_rounded(mean, running[0])
    assert_rounded(variance, running[1])
    if relu:
        passed = host(y) > 0
        assert_equal(context.mask, np.packbits(passed.ravel(), bitorder="little"))
        want = want * torch.tensor(passed)
    want.backward(exact(dy))
    for got, source in zip(gradients, wide[: 3 + adds], strict=False):
        assert_rounded(got, source.grad, slack=2)
    assert (gradients.residual is None) != adds


@in_each_dtype
@pytest.mark.parametrize(
    ("relu", "adds"), [(False, False), (True, False), (False, True), (True, True)]
)
@pytest.mark.parametrize("training", [True, False])
def test_each_form_matches_float64(device, rng, dtype, relu, adds, training):
    check(device, rng, (3, 11, 13, 24), dtype, relu, adds, training)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        (1031, 1),
        (7, 1),
        (5, 3),
        (4099, 3),
        (257, 10),
        (67, 340),
        (131, 513),
        (33, 1021),
        (9, 8200),
        (2, 5, 7, 2, 64),
    ],
)
def test_any_channel_count(device, rng, dtype, training, shape):
    check(device, rng, shape, dtype, True, True, training)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((350_003, 64), torch.float16), ((60_013, 131), torch.float32), ((11, 70_001), torch.float16)],
)
def test_more_than_fits_on_the_chip(cuda, rng, shape, dtype):
    check(cuda, rng, shape, dtype, True, True)


def test_the_statistics_of_four_values_are_the_known_ones(device):
    mean, variance = torch.zeros(1, device=device), torch.ones(1, device=device)
    x = tensor([[1], [2], [3], [4]], device, torch.float16)
    _, context = detect.batch_norm_forward(x, running_mean=mean, running_var=variance, eps=1e-4)
    got = [float(a) for a in (context.mean, context.inverse_std, mean, variance)]
    assert got == pytest.approx([2.5, 0.894391, 0.25, 1.066667], abs=1e-6)


@pytest.mark.parametrize("outlier", [0, -3000])
def test_a_mean_that_dwarfs_the_variance(device, rng, outlier):
    values = 1e5 + rng.standard_normal((200_000, 8))
    values[[0, -1]] += outlier
    x = tensor(values, device, torch.float32)
    y, context = detect.batch_norm_forward(x)
    wide = np.float64(host(x))
    np.testing.assert_allclose(host(context.inverse_std), (wide.var(0) + 1e-5) ** -0.5, rtol=2e-5)
    assert_close(y, (wide - wide.mean(0)) / np.sqrt(wide.var(0) + 1e-5), 2e-5)


def test_a_constant_channel_gives_its_bias(device):
    y = detect.batch_norm(
        torch.full((1000, 3), 1234.5, device=device),
        bias=tensor([1.0, 2, 3], device, torch.float32),
    )
    assert_close(y, np.tile([1, 2, 3], (1000, 1)), 1e-6)


def test_nan_passes_the_relu_and_stays_in_its_channel(device, rng):
    x = normal(rng, (50, 4), device)
    x[7, 2] = torch.nan
    assert_equal(detect.batch_norm(x, relu=True).isnan(), np.tile(np.arange(4) == 2, (50, 1)))


def test_a_result_that_rounds_to_zero_has_no_gradient(device):
    x = tensor([[0.001, 1]], device, torch.float16)
    zeros, ones = torch.zeros(2, device=device), torch.ones(2, device=device)
    y, context = detect.batch_norm_forward(
        x, 1e-5 * ones, running_mean=zeros, running_var=ones, relu=True, training=False
    )
    assert_equal(y > 0, [[False, True]])
    assert_equal(context.mask, [0b10])


def test_results_repeat_whatever_the_strides_and_address(device, rng):
    x = normal(rng, (3001, 24), device, torch.float16)
    shifted = torch.cat([x.new_zeros(1), x.ravel()])[1:].view_as(x)
    statistics = torch.ones(50, device=device)
    for same in (x, shifted, x.T.contiguous().T):
        running = {"running_mean": statistics[1:25], "running_var": statistics[25:49]}
        assert_equal(detect.batch_norm(same, **running), detect.batch_norm(x))
    assert (statistics[1:25] < 0.8).all()


def test_an_empty_batch_in_evaluation(device):
    ones = torch.ones(5, device=device)
    y, context = detect.batch_norm_forward(
        torch.ones(0, 4, 4, 5, device=device),
        running_mean=ones,
        running_var=ones,
        relu=True,
        training=False,
    )
    gradients = detect.batch_norm_backward(y, context)
    assert gradients.x.shape == (0, 4, 4, 5)
    assert_equal(gradients.weight, np.zeros(5))


@pytest.mark.huge
def test_more_than_2_to_the_31_values(cuda):
    x = torch.zeros((1 << 25) + 2, 64, dtype=torch.float16, device=cuda)
    x[len(x) // 2 :] = 2
    y, context = detect.batch_norm_forward(x, relu=True)
    assert_equal(y[[0, -1]], [[0] * 64, [1] * 64])
    assert_equal(context.mask[[0, -1]], [0, 255])


ONES = torch.ones(3)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.ones(1, 1, 1, 3), {}, "training needs two values"),
        (torch.ones(0, 3), {}, "training needs two values"),
        (torch.ones(4, 0), {}, "1 or more channels"),
        (ONES, {}, "rows of 1 or more channels"),
        (nchw(torch.ones(2, 4, 5, 3)), {}, "channels on axis 1"),
        (torch.ones(4, 3).double(), {}, "x is float64"),
        (torch.ones(4, 3), {"weight": torch.ones(4)}, r"weight has shape \(4,\)"),
        (torch.ones(4, 3), {"bias": ONES.half()}, "bias is float16"),
        (torch.ones(4, 3), {"residual": torch.ones(3, 3)}, "residual has shape"),
        (torch.ones(4, 3), {"training": False}, "both running_mean and running_var"),
        (torch.ones(4, 3), {"running_mean": ONES, "running_var": ONES}, "overlaps"),
        (torch.ones(4, 3), {"running_mean": torch.ones(6)[::2], "running_var": ONES}, "contiguous"),
        (torch.ones(4, 3), {"eps": float("nan")}, "eps is nan"),
        (torch.ones(4, 3), {"momentum": None}, "momentum is None"),
    ],
)
def test_bad_arguments_are_named(x, options, message):
    with pytest.raises(pv.PixvoxError, match=message):
        detect.batch_norm(x, **options)
    assert_equal(ONES, np.ones(3))
