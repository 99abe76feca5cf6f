from cpython.exc cimport PyErr_SetObject
from libc.stdint cimport int64_t, uintptr_t
from libcpp.memory cimport shared_ptr

from cpp cimport core as cpp

cdef enum:
    ALLOCATOR_ALIGNMENT = 256


cdef Array checked_allocation(allocator, int64_t size, const cpp.Stream& stream):
    name = "the allocator's result"
    cdef Array array = import_array(allocator(size, wrap_stream(stream)), name)
    require_device(array, name, stream.device)
    require_writable(array, name)
    if array.native.bytes() < size or <uintptr_t>array.native.view.data % ALLOCATOR_ALIGNMENT:
        raise ArgumentError(
            f"{name} has {array.nbytes} bytes at {array.address:#x}; "
            f"expected {size}, aligned to {ALLOCATOR_ALIGNMENT}"
        )
    return array


cdef shared_ptr[cpp.Storage] call_allocator(
    void* allocator, int64_t size, const cpp.Stream& stream
) noexcept with gil:
    cdef shared_ptr[cpp.Storage] storage
    try:
        return checked_allocation(<object>allocator, size, stream).native.storage
    except BaseException as error:
        failure = error
    # The exception stays set while C++ unwinds, and reaches the caller as it is.
    PyErr_SetObject(type(failure), failure)
    return storage


def set_allocator(allocator):
    """Take GPU memory from `allocator(nbytes, stream)` instead of pixvox's pool; None undoes it.

    It returns any contiguous array of at least `nbytes` on `stream.device`, aligned to 256 bytes.
    pixvox drops that array once its work on it has ended.
    """
    if allocator is not None and not callable(allocator):
        raise wrong_type("allocator", allocator, "a function or None")
    cpp.set_allocator(cpp.as_allocator(allocator, call_allocator))


def free_temporary_memory():
    """Wait for the GPUs, and give all unused memory back to the driver. Live objects stay valid."""
    if any([(<Stream>stream).native.is_capturing() for stream in entered_streams.get()]):
        raise DeviceError("cannot free memory while a graph is being captured")
    with nogil:
        cpp.free_temporary_memory()


def pool_use(device):
    return cpp.pool_use(parse_gpu(device).index)
