# Taking arrays from other libraries and giving results back. No framework is imported here: one
# whose array we were handed is in sys.modules already.
cimport cython
from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport int64_t, uintptr_t
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from cpp cimport core as cpp

import sys

from pixvox.errors import TracedArrayError


cdef bint is_from(source, str module, str type_name) except -1:
    # Asking None for the type would raise and clear an AttributeError, which is slow.
    found = sys.modules.get(module)
    return found is not None and isinstance(source, getattr(found, type_name, ()))


# A call needs these several times for each array, so they are looked up only once.
cdef object torch = None, tensor_type = None, forward_ad = None
cdef object is_grad_enabled, is_jit_tracing, count_dispatch_modes
cdef object parameter_type = None, increment_version = None
cdef const cpp.DLPackExchangeAPI* tensor_table = NULL


cdef bint is_tensor(source) except -1:
    global torch, tensor_type, forward_ad, is_grad_enabled, is_jit_tracing, count_dispatch_modes
    global tensor_table
    if tensor_type is None:
        forward_ad = sys.modules.get("torch.autograd.forward_ad")
        if forward_ad is None:
            return False
        torch = sys.modules["torch"]
        is_grad_enabled, is_jit_tracing = torch.is_grad_enabled, torch._C._is_tracing
        tensor_table = table_of(torch.Tensor)
        count_dispatch_modes, tensor_type = torch._C._len_torch_dispatch_stack, torch.Tensor
    return PyObject_TypeCheck(source, <PyTypeObject*>tensor_type)


cdef bint is_plain_tensor(tensor) except -1:
    global parameter_type
    if type(tensor) is tensor_type:
        return True
    if parameter_type is None:
        parameter_type = torch.nn.Parameter
    return type(tensor) is parameter_type


cdef cpp.Stream stream_for_producer(cpp.Device device) except *:
    cdef cpp.Stream stream = current_stream_on(device), default
    default.device = device
    # A producer would tie a capturing stream to work outside the capture, and void it.
    return default if stream.is_capturing() else stream


cdef Array import_by_data_ptr(tensor, str name):
    """For a PyTorch from before the exchange table, whose DLPack is slow and waits on streams."""
    dtype_name = str(tensor.dtype).removeprefix("torch.")
    if dtype_name not in dtype_names:
        raise ArgumentTypeError(
            f"{name} has an unsupported dtype ({dtype_name}); expected a real, integer or bool type"
        )
    if not tensor.is_cuda and not tensor.is_cpu:
        raise ArgumentError(f"{name} is on {tensor.device}; expected the CPU or a CUDA GPU")
    cdef vector[int64_t] shape = tuple(tensor.shape), strides = tensor.stride()
    cdef cpp.Imported imported
    imported.view = cpp.make_view(
        <void*><uintptr_t>tensor.data_ptr(), parse_dtype(dtype_name), shape.size(), shape.data(),
        strides.data(), name,
    )
    # An alias keeps the memory even if the tensor is given other data.
    imported.owner = cpp.hold(tensor.detach())
    cdef cpp.Stream stream
    if tensor.is_cuda:
        gpu = tensor.get_device()
        handle = torch.cuda.current_stream(gpu).cuda_stream
        stream = cpp.Stream.borrow(cpp.require_gpu(gpu), handle, shared_ptr[void]())
    return wrap_array(imported.on(stream, cpp.Origin.framework))


cdef void require_jax_buffer(source, str name) except *:
    if is_from(source, "jax.core", "Tracer"):
        raise TracedArrayError(
            f"{name} is being traced, and this call needs its values; for a field, use pixvox.jax"
        )
    if source.is_deleted():
        raise ArgumentError(f"{name} has been deleted or donated; expected a live array")


cdef Array import_by_dlpack(source, str name):
    cdef bint is_jax = is_from(source, "jax", "Array")
    if is_jax:
        require_jax_buffer(source, name)
    device_type, index = source.__dlpack_device__()
    cdef cpp.Device device = cpp.device_of(device_type, index, name)
    cdef cpp.Stream stream
    cdef cpp.Origin origin = cpp.Origin.foreign
    handle = None
    if device.is_gpu():
        if is_from(source, "cupy", "ndarray"):
            current = sys.modules["cupy"].cuda.get_current_stream(device.index)
            stream = cpp.Stream.borrow(device, current.ptr, cpp.hold(current))
            origin = cpp.Origin.framework
        else:
            stream = stream_for_producer(device)
        handle = protocol_handle(stream)
    try:
        capsule = source.__dlpack__(stream=handle, max_version=(1, 0))
    except TypeError:
        # The standard's way to talk to a producer from before DLPack 1.0.
        capsule = source.__dlpack__(stream=handle)
    cdef cpp.Imported imported = cpp.import_capsule(capsule, name)
    imported.read_only |= is_jax
    return wrap_array(imported.on(stream, origin))


cdef cpp.Imported import_by_interface(source, interface, str name) except *:
    if interface.get("mask") is not None:
        raise ArgumentError(f"{name} is masked; expected a plain array")
    cdef cpp.DType dtype = parse_dtype(_numpy().dtype(interface["typestr"]))
    cdef int size = cpp.info(dtype).size
    byte_strides = interface.get("strides") or ()
    if any([stride % size for stride in byte_strides]):
        raise ArgumentError(f"{name} has strides that are not whole elements; pass a copy")
    cdef vector[int64_t] shape = interface["shape"]
    cdef vector[int64_t] strides = [stride // size for stride in byte_strides]
    cdef void* data = <void*><uintptr_t>interface["data"][0]
    cdef cpp.Imported imported
    imported.view = cpp.make_view(
        data, dtype, shape.size(), shape.data(), strides.data() if byte_strides else NULL, name
    )
    imported.read_only = interface["data"][1]
    imported.owner = cpp.hold(source)
    return imported


cdef Array import_by_host_interface(source, str name):
    cdef cpp.Stream host
    cdef cpp.Imported imported = import_by_interface(source, source.__array_interface__, name)
    return wrap_array(imported.on(host, cpp.Origin.foreign))


cdef Array import_by_cuda_interface(source, str name):
    interface = source.__cuda_array_interface__
    cdef cpp.Imported imported = import_by_interface(source, interface, name)
    cdef cpp.Device device = cpp.gpu_holding(imported.view.data, name)
    cdef cpp.Stream stream = stream_for_producer(device)
    if interface.get("stream") is not None:
        stream = cpp.Stream.borrow(device, interface["stream"], imported.owner)
    return wrap_array(imported.on(stream, cpp.Origin.foreign))


cdef const cpp.DLPackExchangeAPI* table_of(array_type) except? NULL:
    return cpp.exchange_table(getattr(array_type, "__dlpack_c_exchange_api__", None))


cdef cpp.Array native_by_table(const cpp.DLPackExchangeAPI* table, source, str name) except *:
    cdef cpp.Imported imported = cpp.import_by_table(table, source, name)
    return imported.on(cpp.current_stream_by_table(table, imported.device), cpp.Origin.framework)


cdef Array import_by_table(const cpp.DLPackExchangeAPI* table, source, str name):
    return wrap_array(native_by_table(table, source, name))


cdef cpp.Array borrow_tensor(tensor, const char* name) except *:
    """For a plain tensor during one call, if there is a `tensor_table`."""
    cdef cpp.Imported imported = cpp.borrow_by_table(tensor_table, tensor, name)
    cdef cpp.Stream stream = cpp.current_stream_by_table(tensor_table, imported.device)
    return imported.on(stream, cpp.Origin.framework)


cdef void require_within_storage(tensor, Array array, str name) except *:
    """A view keeps its shape when its storage shrinks, and a wrapper such as DTensor has none."""
    cdef cpp.View* view = &array.native.view
    if view.size() == 0:
        return
    cdef int64_t size = cpp.info(view.dtype).size, first = tensor.storage_offset(), last = first
    for axis in range(view.ndim):
        last += (view.shape[axis] - 1) * view.strides[axis]
    if (
        <uintptr_t>view.data == <uintptr_t>(first * size)
        or (last + 1) * size > <int64_t>tensor.untyped_storage().nbytes()
    ):
        raise ArgumentError(
            f"{name} has no memory behind it: its storage was freed or shrunk, or it wraps another "
            "tensor; expected a plain one, such as a DTensor's to_local()"
        )


cdef Array import_array(source, str name, bint is_transient=False, bint is_constant=False):
    """With `is_transient`, the result is dropped when the call ends.

    With `is_constant`, no gradient is expected, so a tensor may require one.
    """
    if type(source) is Array:
        return source
    cdef bint is_torch = is_tensor(source)
    if is_torch:
        require_no_lost_derivative(source, name, is_constant)
        # DLPack has no word for a lazily negated tensor.
        if source.is_neg():
            source = source.resolve_neg()
    elif is_from(source, "numpy.ma", "MaskedArray"):
        raise ArgumentError(f"{name} is masked; expected a plain array")
    elif is_from(source, "numpy", "ndarray") and not source.flags.writeable:
        # Before 2.1, NumPy's DLPack refuses these.
        return import_by_host_interface(source, name)

    cdef bint is_plain = is_torch and is_plain_tensor(source)
    cdef const cpp.DLPackExchangeAPI* table = tensor_table if is_plain else table_of(type(source))
    cdef Array array
    try:
        if is_torch:
            if table == NULL:
                array = import_by_data_ptr(source, name)
            elif is_plain and is_transient:
                array = wrap_array(borrow_tensor(source, name))
            else:
                array = import_by_table(table, source, name)
            array.is_transient = is_transient
            require_within_storage(source, array, name)
            return array
        if table != NULL:
            return import_by_table(table, source, name)
        if hasattr(source, "__dlpack__"):
            return import_by_dlpack(source, name)
    except (BufferError, RuntimeError) as error:
        if isinstance(error, DeviceError):
            raise
        reason = str(error).partition("\n")[0]
        raise ArgumentTypeError(f"{name} cannot be shared: {reason}") from error
    if hasattr(source, "__cuda_array_interface__"):
        return import_by_cuda_interface(source, name)
    raise wrong_type(name, source, "an array of NumPy, PyTorch, CuPy, JAX or pixvox")


cdef object new_tensor(like, tuple shape, str dtype):
    """`dtype` is None for that of `like`. PyTorch parses plain sizes the fastest."""
    cdef tuple sizes = shape or (shape,)
    if dtype is None:
        return like.new_empty(*sizes)
    return like.new_empty(*sizes, dtype=getattr(torch, dtype))


cdef object new_result(like, tuple shape, str dtype, const cpp.Stream& stream):
    """Return room for a result beside `like`, from its framework's allocator if it can."""
    if is_tensor(like):
        require_no_tracer()
        return new_tensor(like, shape, dtype)
    if is_from(like, "cupy", "ndarray"):
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)
    return allocate(shape, parse_dtype(dtype), stream, "the result")


cdef cpp.Array native_result(result) except *:
    """What `new_result` returned needs no checks."""
    if tensor_table != NULL and type(result) is tensor_type:
        return borrow_tensor(result, b"the result")
    return import_array(result, "the result").native


cdef Array import_result(result):
    return wrap_array(native_result(result))


@cython.internal
cdef class TorchAllocator:
    cdef cpp.Allocator native

    def __init__(self, device):
        self.native = cpp.allocator_by_table(
            tensor_table,
            cpp.as_allocator(
                lambda size, stream: torch.empty(size, dtype=torch.uint8, device=device),
                call_allocator,
            ),
        )


cdef dict torch_allocators = {}


cdef cpp.Allocator scratch_allocator(like, cpp.Device gpu) except *:
    """PyTorch keeps what it frees, so its calls' scratch has to come from it too."""
    cdef cpp.Allocator none
    if not gpu.is_gpu() or entered_stream_on(gpu) is not None:
        return none
    if not is_tensor(like) or not like.is_cuda:
        return none
    if gpu.index not in torch_allocators:
        torch_allocators[gpu.index] = TorchAllocator(gpu.name())
    return (<TorchAllocator>torch_allocators[gpu.index]).native


cdef object in_type_of(like, result):
    """Turn what `new_result` returned, now filled, into the array type of `like`."""
    if type(result) is not Array or type(like) is Array:
        return result
    if is_from(like, "numpy", "ndarray"):
        return result.numpy()
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(result)
    return result


cdef void mark_written(target) except *:
    global increment_version
    if not is_tensor(target):
        return
    require_no_tracer()
    if increment_version is None:
        increment_version = torch.autograd.graph.increment_version
    # Autograd would otherwise compute gradients from values that are no longer there.
    if not target.is_inference():
        increment_version(target)
