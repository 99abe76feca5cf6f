# Checking array arguments, and choosing the stream that a call runs on.
from cpp cimport core as cpp


cdef void require_dtype(Array array, str name, cpp.DType dtype) except *:
    if array.native.view.dtype != dtype:
        raise ArgumentTypeError(f"{name} is {array.dtype}; expected {dtype_names[<int>dtype]}")


cdef bint is_real(cpp.DType dtype) noexcept:
    return dtype in (cpp.DType.f32, cpp.DType.f16, cpp.DType.bf16)


cdef bint is_floating(cpp.DType dtype) noexcept:
    return is_real(dtype) or dtype == cpp.DType.f64


cdef void require_real(Array array, str name) except *:
    if not is_real(array.native.view.dtype):
        raise ArgumentTypeError(f"{name} is {array.dtype}; expected float32, float16 or bfloat16")


cdef void require_floating(Array array, str name) except *:
    if not is_floating(array.native.view.dtype):
        raise ArgumentTypeError(f"{name} is {array.dtype}; expected a floating-point type")


cdef bint starts_open(tuple shape) except -1:
    return len(shape) > 0 and type(shape[0]) is str and <str>shape[0] == "..."


cdef void require_shape(Array array, str name, tuple shape) except *:
    """An axis that `shape` gives as a string may have any size, and "..." is any leading axes."""
    cdef int axis = array.native.view.ndim - len(shape)
    cdef bint matches = axis == 0 or (axis >= -1 and starts_open(shape))
    for size in shape:
        if matches and type(size) is not str:
            matches = array.native.view.shape[axis] == size
        axis += 1
    if not matches:
        expected = str(shape).replace("'", "")
        raise ArgumentError(f"{name} has shape {array.shape}; expected {expected}")


cdef void require_device(Array array, str name, cpp.Device device) except *:
    if array.native.device().index != device.index:
        raise ArgumentError(f"{name} is on {array.device}; expected {device.name()}")


cdef void require_writable(Array array, str name) except *:
    if array.native.read_only:
        raise ArgumentError(f"{name} is read-only; expected a writable array")
    if not array.native.is_contiguous():
        raise ArgumentError(f"{name} has strides {array.strides}; expected a contiguous array")


cdef Array typed_argument(source, str name, tuple shape, cpp.DType dtype, bint is_transient=False):
    cdef Array array = import_array(source, name, is_transient)
    require_dtype(array, name, dtype)
    require_shape(array, name, shape)
    return array


cdef Array float_argument(source, str name, tuple shape):
    return typed_argument(source, name, shape, cpp.DType.f32)


cdef Array input_argument(source, str name, tuple shape, cpp.Device device):
    cdef Array array = float_argument(source, name, shape)
    require_device(array, name, device)
    return array


cdef Array real_argument(source, str name, tuple shape, cpp.Device device):
    cdef Array array = import_array(source, name)
    require_real(array, name)
    require_shape(array, name, shape)
    require_device(array, name, device)
    return array


cdef void require_plainly_writable(source, Array array, str name) except *:
    if is_tensor(source) and source.is_neg():
        raise ArgumentError(f"{name} is a negated view; expected a plain tensor")
    require_writable(array, name)


cdef void require_apart(Array array, str name, const cpp.Array& other) except *:
    if array.native.overlaps(other):
        raise ArgumentError(f"{name} overlaps an input; expected separate memory")


cdef void require_output(source, Array array, str name, inputs) except *:
    """`array` is what `source` was imported as."""
    cdef Array other
    require_plainly_writable(source, array, name)
    for other in inputs:
        require_apart(array, name, other.native)
    mark_written(source)


cdef Array output_argument(source, str name, tuple shape, cpp.Device device, tuple inputs):
    cdef Array array = input_argument(source, name, shape, device)
    require_output(source, array, name, inputs)
    return array


cdef cpp.Stream stream_for(cpp.Device device, tuple arrays) except *:
    """A `with` block's stream wins, then the current one of the arrays' framework."""
    cdef Array array
    if device.is_gpu() and entered_stream_on(device) is None:
        for array in arrays:
            if (
                array.native.storage.get().origin() == cpp.Origin.framework
                and array.native.device().index == device.index
            ):
                return array.native.storage.get().last_stream()
    return current_stream_on(device)


cdef cpp.Stream stream_between(Array source, cpp.Device target) except *:
    return stream_for(target if target.is_gpu() else source.native.device(), (source,))
