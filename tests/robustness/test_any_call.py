"""Whatever an operation is given, it gives the oracle's answer or one of pixvox's errors."""

import inspect
import math

import numpy as np
import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st

import pixvox as pv
from calls import MAKERS, Draw

pytestmark = [
    pytest.mark.usefixtures("poisoned_allocations"),
    pytest.mark.filterwarnings("ignore:the mask keeps no rows"),
]
every_operation = pytest.mark.parametrize("name", MAKERS)
seeds = st.integers(0, 2**32 - 1)

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]
STRANGE_VALUES = [None, "text", b"", -1, 0, 1.5, 2**31, 2**63 - 1, 2**200, math.nan, math.inf]
STRANGE_VALUES += [object(), (), [1] * 9, {"a": 1}, [None], np.array([1, 2])]


def relaid(tensor, rng):
    """Return the same values with shuffled axes and gaps, at an address that no vector fits."""
    order, steps = rng.permutation(tensor.ndim).tolist(), rng.integers(1, 3, tensor.ndim).tolist()
    if rng.random() < 0.5:
        order, steps = sorted(order), [1] * tensor.ndim
    shape = [tensor.shape[axis] * step for axis, step in zip(order, steps, strict=True)]
    room = tensor.new_zeros(math.prod(shape) + 1)[1:].view(shape)
    view = room[tuple(slice(None, None, step) for step in steps)]
    view = view.permute(np.argsort(order).tolist()).copy_(tensor)
    # Images that lie as PyTorch's channels_last are refused, as the likelier slip.
    return tensor if view.ndim == 4 and view.stride(1) == 1 else view


def misshapen(tensor):
    """Yield what a slip might pass in place of a tensor."""
    yield from (None, "text", 1.5, tensor.tolist(), tensor[None], tensor[..., None], tensor.ravel())
    for axis, size in enumerate(tensor.shape):
        yield from (tensor.narrow(axis, 0, kept) for kept in {0, min(size, 1), max(size - 1, 0)})
    yield tensor.new_zeros(())
    yield tensor.to("meta")


def spoiled(tensor, rng):
    if tensor.is_floating_point():
        limits = torch.finfo(tensor.dtype)
        extremes = [math.nan, math.inf, -math.inf, limits.max, limits.min, limits.tiny / 4, -0.0]
    else:
        limits = torch.iinfo(torch.uint8 if tensor.dtype == torch.bool else tensor.dtype)
        extremes = [limits.min, limits.max, limits.max - 1, limits.max // 2, limits.min + 1]
    values = torch.tensor(extremes, dtype=tensor.dtype)[
        rng.integers(len(extremes), size=tensor.numel())
    ]
    is_hit = torch.tensor(rng.random(tensor.shape) < rng.choice([0.02, 0.3, 1]))
    return torch.where(
        is_hit.to(tensor.device), values.view(tensor.shape).to(tensor.device), tensor
    )


def inputs_of(call):
    """Leave out the running statistics, which are updated in place and must be contiguous."""
    return [
        (name, value)
        for name, value in call.arguments.items()
        if torch.is_tensor(value) and not name.startswith("running_")
    ]


def attempt(call):
    try:
        return call.run()
    except pv.PixvoxError as error:
        refusal = str(error)
    assert refusal
    assert "\n" not in refusal
    return None


@every_operation
@settings(max_examples=15)
@given(seed=seeds)
def test_any_shape_dtype_and_layout_gives_the_oracles_answer(device, name, seed):
    draw = Draw(seed, device)
    call = MAKERS[name](draw)
    for argument, tensor in inputs_of(call):
        call = call.with_argument(argument, relaid(tensor, draw.rng))
    call.check()


@every_operation
@pytest.mark.parametrize("factor", [0, 0.9])
def test_the_comparison_notices_a_zeroed_or_shrunken_result(name, factor):
    for seed in range(6):
        call = MAKERS[name](Draw(seed, "cpu"))
        results = call.run()
        for index, result in enumerate(results):
            # What cancels to nothing leaves no more than rounding.
            if result.is_floating_point() and (result.isfinite() & (result.abs() > 1e-5)).any():
                with pytest.raises(AssertionError, match=f"result {index} is off"):
                    call.compare([*results[:index], factor * result, *results[index + 1 :]])


@every_operation
@pytest.mark.parametrize("seed", [1, 2])
def test_any_wrong_argument_is_refused_or_understood(device, name, seed):
    call = MAKERS[name](Draw(seed, device))
    failures = []
    for argument, value in call.arguments.items():
        others = [None, 0, 1] if isinstance(value, bool) else STRANGE_VALUES
        if torch.is_tensor(value):
            others = [*misshapen(value), *(value.to(dtype) for dtype in DTYPES)]
        for other in others:
            wrong = call.with_argument(argument, other)
            try:
                if (results := attempt(wrong)) is not None:
                    wrong.compare(results)
            except Exception as error:
                shown = (other.dtype, tuple(other.shape)) if torch.is_tensor(other) else other
                failures.append(f"{argument}={shown!r:.40}: {error!r:.150}")
    assert not failures, "\n".join(failures)
    MAKERS[name](Draw(seed, device)).check()


@every_operation
@settings(max_examples=15)
@given(seed=seeds)
def test_extreme_values_are_refused_or_give_the_same_result_each_time(device, name, seed):
    draw = Draw(seed, device)
    call = MAKERS[name](draw)
    for argument, tensor in inputs_of(call):
        if draw.flag():
            call = call.with_argument(argument, spoiled(tensor, draw.rng))
            note(f"{argument} is spoiled")

    first, second = attempt(call), attempt(call)

    torch.testing.assert_close(first, second, equal_nan=True)
    MAKERS[name](Draw(seed, device)).check()


@pytest.mark.parametrize("part", ["detect", "rays", "sparse"])
def test_no_public_function_is_left_out(part):
    module = getattr(pv, part)
    names = [name for name in module.__all__ if inspect.isfunction(getattr(module, name))]
    # A forward pass is called with its backward pass.
    assert {f"{part}.{name.replace('_forward', '_backward')}" for name in names} <= MAKERS.keys()
