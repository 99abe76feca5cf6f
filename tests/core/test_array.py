import gc
import hashlib
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pixvox as pv
from pixvox import _core

HAS_DLPACK_1 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

DTYPES = ["float16", "float32", "float64", "bool"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (7, 5)])
def test_every_dtype_makes_the_round_trip(device, rng, dtype, shape):
    values = np.asarray(rng.integers(0, 100, shape)).astype(dtype)

    array = pv.asarray(values, device)

    assert (array.shape, array.dtype, array.device) == (shape, dtype, device)
    assert array.nbytes == values.nbytes
    np.testing.assert_array_equal(array.numpy(), values, strict=True)
    zeros = pv.zeros(shape, np.dtype(dtype), device).numpy()
    np.testing.assert_array_equal(zeros, np.zeros_like(values), strict=True)


def test_bfloat16_crosses_to_pytorch_but_not_to_numpy(device):
    tensor = torch.tensor([1.5, -3e30], dtype=torch.bfloat16)
    array = pv.asarray(tensor, device)

    assert torch.equal(torch.from_dlpack(array.copy("cpu")), tensor)
    with pytest.raises(TypeError, match="bfloat16"):
        array.numpy()


@given(st.data())
def test_a_copy_of_any_view_holds_its_values(device, data):
    shape = data.draw(hnp.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=5))
    base = np.arange(np.prod(shape)).reshape(shape).astype(data.draw(st.sampled_from(DTYPES)))
    view = base[tuple(data.draw(st.slices(size)) for size in shape)].T

    np.testing.assert_array_equal(pv.asarray(view).copy(device).numpy(), view, strict=True)


def test_host_memory_is_shared_in_every_direction():
    values = np.zeros((3, 4), np.float32)[:, ::2]
    array = pv.from_dlpack(values)

    views = [np.from_dlpack(array), np.asarray(array), torch.from_dlpack(array).numpy()]
    views.append(np.asarray(memoryview(array)))
    values[2, 1] = 7

    assert (array.address, array.strides) == (values.ctypes.data, (4, 2))
    assert [view[2, 1] for view in views] == [7] * 4
    tensor = torch.ones(3)
    assert pv.asarray(tensor).address == tensor.data_ptr()


def test_the_source_lives_exactly_as_long_as_its_users():
    values = np.arange(5.0)
    alive = weakref.ref(values)
    array = pv.asarray(values)
    view, unused_capsule = np.from_dlpack(array), array.__dlpack__()
    del values, array
    assert view.sum() == 10
    del view
    assert alive() is not None
    del unused_capsule
    gc.collect()
    assert alive() is None


def test_read_only_stays_read_only():
    array = pv.asarray(np.frombuffer(bytes(8), np.float32))

    assert not array.numpy().flags.writeable
    assert not HAS_DLPACK_1 or not np.from_dlpack(array).flags.writeable
    assert memoryview(array).readonly
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__()
    with pytest.raises(ValueError, match="read-only"):
        array.copy_from(np.ones(2, np.float32))


def test_a_read_only_view_is_shared_as_it_lies():
    view = np.broadcast_to(np.arange(12, dtype=np.int16)[::-3], (2, 4))
    array = pv.asarray(view)
    assert (array.address, array.numpy().tolist()) == (view.ctypes.data, view.tolist())


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.float32])
def test_a_pytorch_from_before_the_exchange_table(device, monkeypatch, dtype):
    monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    monkeypatch.delattr(torch.Tensor, "__dlpack__")
    tensor = torch.arange(24, device=device).to(dtype).view(4, 6)[1:, ::2]
    want, address = tensor.clone(), tensor.data_ptr()

    array = pv.asarray(tensor)
    tensor.data = torch.zeros_like(tensor)

    assert (array.address, array.strides, array.device) == (address, (6, 2), device)
    assert torch.equal(_core.copy_beside(array, want), want)
    for unshareable in (want.to("meta"), want.to_sparse(), want.to(torch.complex64)):
        with pytest.raises(pv.PixvoxError, match="source"):
            pv.asarray(unshareable)


def test_a_consumer_of_plain_bytes_never_gets_a_strided_buffer():
    values = np.arange(6, dtype=np.uint8).reshape(2, 3)
    assert hashlib.sha256(pv.asarray(values)).digest() == hashlib.sha256(values).digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha256(pv.asarray(values.T))


def test_a_producer_from_before_dlpack_1():
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    assert pv.asarray(Old()).numpy().tolist() == [0, 1, 2]


@pytest.mark.skipif(not HAS_DLPACK_1, reason="needs NumPy 2.1")
def test_a_consumer_can_ask_for_a_copy_on_the_host(device):
    array = pv.asarray(np.arange(3), device)
    copied = np.from_dlpack(array, device="cpu", copy=True)
    copied[0] = 9
    assert (copied.tolist(), array.numpy().tolist()) == ([9, 1, 2], [0, 1, 2])


def test_copying_from_an_overlapping_view():
    values = np.arange(100_000)
    pv.asarray(values).copy_from(values[::-1])
    np.testing.assert_array_equal(values, np.arange(100_000)[::-1])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([1, 2], "source is of type list"),
        (np.ones(2, np.complex64), "unsupported dtype"),
        (np.ones(2, ">f4"), "cannot be shared"),
        (np.ones((1,) * 9), "9 axes"),
        (np.ma.ones(2), "masked"),
        (np.frombuffer(bytes(9), np.float32, offset=1), "not aligned"),
        (torch.ones(2, device="meta"), "source"),
        (torch.ones(2).to_sparse(), "source"),
    ],
    ids=range(8),
)
def test_what_cannot_be_shared_is_refused(source, message):
    with pytest.raises(pv.PixvoxError, match=message):
        pv.asarray(source)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([(2, -1)], ValueError),
        ([(2.5,)], ValueError),
        ([2**64], ValueError),
        ([(1,) * 9], ValueError),
        ([2, "float128"], TypeError),
        ([(2**40, 2**40)], MemoryError),
        ([2**45], MemoryError),
    ],
)
def test_impossible_arrays_are_refused(device, arguments, error):
    with pytest.raises(error) as caught:
        pv.empty(*arguments, device=device)
    assert isinstance(caught.value, pv.PixvoxError)
    assert pv.zeros(2, device=device).numpy().tolist() == [0, 0]


def test_an_array_cannot_be_made_without_memory():
    with pytest.raises(TypeError, match="asarray"):
        pv.Array()
