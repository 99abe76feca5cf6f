import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional

import pixvox as pv
from detect_support import (
    assert_equal,
    assert_rounded,
    exact,
    in_each_dtype,
    nchw,
    nhwc,
    normal,
    tensor,
)
from pixvox import detect


def check(device, rng, shape, dtype, kernel, stride, padding, dilation=1):
    # Few values, so that most windows have a tie.
    values = rng.choice(
        [-np.inf, -2, -1, 0, 1, 2, np.nan], shape, p=[0.2, 0.2, 0.2, 0.2, 0.1, 0.07, 0.03]
    )
    x = tensor(values, device, dtype)
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    y, context = detect.max_pool_forward(x, kernel, **window)
    dy = normal(rng, y.shape, device, dtype)
    dx = detect.max_pool_backward(dy, context)

    wide = exact(x)
    want = nhwc(functional.max_pool2d(nchw(wide).contiguous(), kernel, **window))
    want.backward(exact(dy))
    assert_equal(y, want, equal_nan=True)
    assert_equal(detect.max_pool(x, kernel, **window), want, equal_nan=True)
    assert_rounded(dx, wide.grad, slack=2)
    assert_equal(dx[(wide.grad == 0).to(device)].unique(), wide.grad[wide.grad == 0].unique())


@in_each_dtype
@pytest.mark.parametrize("shape", [(2, 13, 10, 8), (3, 8, 77, 72), (2, 5, 6, 128), (1, 3, 4, 5)])
@pytest.mark.parametrize(
    "window", [(3, 2, 1), (3, 2, 0), (2, 2, 0), (2, 2, 1), (3, 1, 1), (3, 2, (0, 1))]
)
def test_common_windows_match_pytorch(device, rng, dtype, shape, window):
    check(device, rng, shape, dtype, *window)


pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))


@given(kernel=pairs, stride=pairs, dilation=pairs, padding=pairs, channels=st.sampled_from([1, 8]))
def test_any_window_matches_pytorch(device, kernel, stride, dilation, padding, channels):
    padding = [pad % (taps // 2 + 1) for pad, taps in zip(padding, kernel, strict=True)]
    assume(max(kernel) > 1)
    check(
        device,
        np.random.default_rng(0),
        (2, 14, 17, channels),
        torch.float16,
        kernel,
        stride,
        padding,
        dilation,
    )


@pytest.mark.parametrize("kernel", [16, 17])
def test_windows_around_256_taps(device, rng, kernel):
    x = normal(rng, (2, 20, 19, 8), device)
    x[:, kernel - 1, kernel - 1] = 9
    y, context = detect.max_pool_forward(x, kernel)
    assert_equal(context.winners.int(), np.full((2, 1, 1, 8), kernel**2 - 1))
    assert_equal(detect.max_pool_backward(y, context), x * (x == 9))


@pytest.mark.parametrize("channels", [1, 8])
def test_tied_windows_send_their_gradient_to_their_first_pixel(device, channels):
    x = torch.ones(1, 3, 3, channels, dtype=torch.float16, device=device)
    y, context = detect.max_pool_forward(x, 3, stride=2, padding=1)
    assert_equal(
        detect.max_pool_backward(y, context)[0, ..., -1], [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
    )


def test_a_window_of_padding_alone_gives_minus_infinity(device):
    y, context = detect.max_pool_forward(
        torch.ones(1, 1, 1, 2, device=device), 2, padding=1, dilation=2
    )
    assert_equal(y, np.full((1, 1, 1, 2), -np.inf))
    assert_equal(detect.max_pool_backward(torch.ones_like(y), context), np.zeros((1, 1, 1, 2)))


def test_a_pair_may_be_an_array():
    assert detect.max_pool(torch.ones(1, 6, 6, 1), np.array([2, 3])).shape == (1, 3, 2, 1)


def test_an_empty_batch_gives_empty_results(device):
    y, context = detect.max_pool_forward(torch.ones(0, 6, 6, 8, device=device), 2)
    assert (y.shape, detect.max_pool_backward(y, context).shape) == ((0, 3, 3, 8), (0, 6, 6, 8))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 4, 4, 2), {"kernel_size": 5}, "larger than the input"),
        ((1, 4, 4, 2), {"kernel_size": 3, "dilation": 2}, "larger than the input"),
        ((1, 0, 4, 2), {"kernel_size": 2, "padding": 1}, "larger than the input"),
        ((1, 4, 4, 2), {"kernel_size": 3, "padding": 2}, "at most half the kernel"),
        ((1, 4, 4, 2), {"kernel_size": 2, "stride": 0}, "stride is 0"),
        ((1, 4, 4, 2), {"kernel_size": (1, 2, 3)}, "one number or two"),
        ((1, 4, 4, 2), {"kernel_size": 2.0}, "expected an integer"),
        ((4, 4, 2), {"kernel_size": 2}, "images, height, width, channels"),
    ],
)
def test_bad_arguments_are_named(shape, options, message):
    with pytest.raises(pv.PixvoxError, match=message):
        detect.max_pool(torch.ones(shape), **options)


def test_a_gradient_of_another_shape_is_refused():
    _, context = detect.max_pool_forward(torch.ones(1, 4, 4, 2), 2)
    with pytest.raises(pv.ArgumentError, match=r"gradient has shape \(1, 3, 2, 2\)"):
        detect.max_pool_backward(torch.ones(1, 3, 2, 2), context)
