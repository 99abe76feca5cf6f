import numpy as np
import pytest
import torch

import pixvox as pv
from pixvox import _core
from support import on, poisoned

SHAPES = [(0, 3), (1, 1), (257, 13), (40_001, 2)]
REALS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def column_major(array):
    """The same memory, read as its transpose."""
    if array.device == "cpu":
        return pv.asarray(array.numpy().T)
    interface = array.__cuda_array_interface__
    size = np.dtype(array.dtype).itemsize
    interface |= {"shape": array.shape[::-1], "strides": (size, size * array.shape[1])}
    return pv.asarray(type("View", (), {"__cuda_array_interface__": interface, "base": array})())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("transposed", [False, True])
def test_one_hot_rows_sets_one_column_and_clears_the_rest(device, shape, transposed):
    out = column_major(poisoned(device, shape[::-1])) if transposed else poisoned(device, shape)

    _core.one_hot_rows(out, shape[1] - 1, 128.0)

    want = np.zeros(shape)
    want[:, -1] = 128
    np.testing.assert_array_equal(out.numpy(), want)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_scale_multiplies_in_place(device, rng, shape, dtype):
    values = rng.normal(size=shape).astype(dtype)
    array = on(device, values, dtype)

    _core.scale(array, -1.25)

    np.testing.assert_array_equal(array.numpy(), values * dtype(-1.25))


@pytest.mark.parametrize("source_type", REALS)
@pytest.mark.parametrize("target_type", REALS)
def test_trim_and_cast_keeps_the_first_columns_in_any_dtype(device, rng, source_type, target_type):
    source = torch.tensor(rng.normal(size=(257, 16)).astype(np.float32)).to(source_type)
    out = pv.asarray(torch.full((257, 5), torch.nan, dtype=target_type), device)

    _core.trim_and_cast(pv.asarray(source, device), out)

    assert torch.equal(torch.from_dlpack(out.copy("cpu")), source[:, :5].to(target_type))


def test_bad_matrices_are_refused():
    with pytest.raises(TypeError, match="int32; expected a floating-point type"):
        _core.scale(np.ones((2, 2), np.int32), 2)
    with pytest.raises(ValueError, match="column is 2"):
        _core.one_hot_rows(np.ones((2, 2)), 2, 1)
    with pytest.raises(ValueError, match="expected at most"):
        _core.trim_and_cast(np.ones((2, 2)), np.ones((2, 3)))


@pytest.mark.huge
def test_every_launch_helper_reaches_past_2_31_elements(device):
    if pv.memory_info(device).free < 14 << 30 or pv.memory_info("cpu").free < 14 << 30:
        pytest.skip("needs 14 GiB of memory")
    rows = 2**31 // 64 + 1001
    first = pv.zeros((rows, 64), "float16", device)
    second = pv.zeros((64, rows), "float16", device)

    _core.one_hot_rows(first, 63, 2.0)  # array of structures
    _core.scale(first, 1.5)
    _core.trim_and_cast(first, column_major(second))  # structure of arrays
    first.copy_from(column_major(second))  # linear

    del second
    bits = first.numpy().view(np.uint16)
    assert (bits[:, 63].view(np.float16) == 3).all()
    assert np.count_nonzero(bits) == rows
