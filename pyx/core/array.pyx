cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_C_CONTIGUOUS,
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
)
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SetItem
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from cpp cimport core as cpp

import functools
import importlib
import operator


@functools.cache
def _numpy():
    """On first use, since it takes longer to import than all of pixvox."""
    return importlib.import_module("numpy")


cdef list dtype_names = [cpp.info(<cpp.DType>i).name for i in range(cpp.dtype_count)]

cdef enum:
    DLPACK_CPU = 1
    DLPACK_CUDA = 2
    # How DLPack and the CUDA array interface spell the legacy default stream.
    LEGACY_STREAM = 1


cdef cpp.DType parse_dtype(dtype) except *:
    """Accept a name, a dtype of NumPy or PyTorch, or a NumPy scalar type."""
    name = dtype
    if type(dtype) is not str:
        name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name not in dtype_names:
        raise ArgumentTypeError(f"dtype is {dtype!r}; expected one of {', '.join(dtype_names)}")
    return <cpp.DType><int>dtype_names.index(name)


cdef vector[int64_t] parse_shape(shape) except *:
    try:
        return [operator.index(n) for n in (shape if _numpy().iterable(shape) else [shape])]
    except (TypeError, OverflowError):
        raise ArgumentError(f"shape is {shape!r}; expected sizes below 2**63") from None


cdef uintptr_t protocol_handle(const cpp.Stream& stream) noexcept:
    return <uintptr_t>stream.handle if stream.handle else LEGACY_STREAM


cdef Array wrap_array(const cpp.Array& native):
    cdef Array array = Array.__new__(Array, from_native)
    array.native = native
    return array


cdef object from_native = object()


@cython.final
cdef class Array:
    """A buffer on the host or on a GPU, which other libraries can take without a copy.

    Make one with `asarray`, `empty` or `zeros`.
    """

    cdef cpp.Array native
    cdef Py_ssize_t buffer_shape[8]
    cdef Py_ssize_t buffer_strides[8]
    # It stands for a PyTorch tensor during one call, so dropping it waits for nothing.
    cdef bint is_transient
    cdef object __weakref__

    def __cinit__(self, key=None):
        if key is not from_native:
            raise ArgumentTypeError("make an Array with pixvox.asarray, empty or zeros")

    def __dealloc__(self):
        if not self.is_transient:
            # Freeing may wait for the GPU, or for a thread that itself waits for the GIL.
            with nogil:
                self.native.storage.reset()

    @property
    def shape(self):
        cdef cpp.View* view = &self.native.view
        # Every operation reads it, and a list on the way would double the time.
        cdef tuple shape = PyTuple_New(view.ndim)
        for axis in range(view.ndim):
            size = <object>view.shape[axis]
            Py_INCREF(size)
            PyTuple_SetItem(shape, axis, size)
        return shape

    @property
    def strides(self):
        """The step along each axis, in elements."""
        return tuple([self.native.view.strides[i] for i in range(self.native.view.ndim)])

    @property
    def dtype(self):
        """The name of the element type, such as "float32"."""
        return dtype_names[<int>self.native.view.dtype]

    @property
    def device(self):
        """Either "cpu" or "cuda:N"."""
        return self.native.device().name()

    @property
    def nbytes(self):
        return self.native.bytes()

    @property
    def address(self):
        """The address of the first element."""
        return <uintptr_t>self.native.view.data

    def copy(self, device=None):
        """Return a contiguous copy, on `device` if one is given."""
        cdef cpp.Device target = self.native.device() if device is None else parse_device(device)
        cdef cpp.Stream stream = stream_between(self, target)
        cdef cpp.Array result
        with nogil:
            result = cpp.copy_to(self.native, target, stream)
        return wrap_array(result)

    def copy_from(self, source):
        """Overwrite this contiguous array with `source`, of the same shape and dtype."""
        overwrite(self, source, "source")

    def numpy(self):
        """Return the values as a NumPy array: a view on the host, a copy from a GPU."""
        if cpp.info(self.native.view.dtype).buffer_format == NULL:
            raise ArgumentTypeError(f"the array is {self.dtype}, which NumPy does not have")
        return _numpy().asarray(memoryview(asarray(self, "cpu")))

    def __array__(self, dtype=None, copy=None):
        if self.native.device().is_gpu():
            raise ArgumentTypeError(f"the array is on {self.device}; copy it with .numpy()")
        return _numpy().array(self.numpy(), dtype=dtype, copy=bool(copy))

    def __dlpack_device__(self):
        cdef cpp.Device device = self.native.device()
        return DLPACK_CUDA if device.is_gpu() else DLPACK_CPU, max(device.index, 0)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        cdef Array exported = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] not in (DLPACK_CPU, DLPACK_CUDA):
                raise BufferError(f"the array is on {self.device}, not DLPack device {dl_device}")
            exported = self.copy("cpu" if dl_device[0] == DLPACK_CPU else f"cuda:{dl_device[1]}")
        elif copy:
            exported = self.copy()
        cdef bint versioned = max_version is not None and max_version[0] >= 1
        if exported.native.read_only and not versioned:
            raise BufferError("the array is read-only, which DLPack before 1.0 cannot express")
        cdef cpp.Device device = exported.native.device()
        if device.is_gpu() and stream != -1:
            exported.native.storage.get().lend_to(
                cpp.Stream.borrow(device, stream or 0, shared_ptr[void]())
            )
        return cpp.export_capsule(exported.native, versioned, exported is not self)

    @property
    def __cuda_array_interface__(self):
        if not self.native.device().is_gpu():
            raise AttributeError("an array on the host has no __cuda_array_interface__")
        cdef cpp.DTypeInfo dtype = cpp.info(self.native.view.dtype)
        # The consumer's stream is unknown, so the data goes through the one that lasts for ever.
        cdef cpp.Stream default
        default.device = self.native.device()
        self.native.storage.get().lend_to(default)
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": f"{'<' if dtype.size > 1 else '|'}{chr(dtype.kind)}{dtype.size}",
            "data": (self.address if self.nbytes else 0, self.native.read_only),
            "strides": (
                None if self.native.is_contiguous()
                else tuple([stride * dtype.size for stride in self.strides])
            ),
            "stream": LEGACY_STREAM,
        }

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        cdef cpp.View* view = &self.native.view
        cdef cpp.DTypeInfo dtype = cpp.info(view.dtype)
        cdef bint strided = flags & PyBUF_STRIDES == PyBUF_STRIDES
        cdef int orders = (PyBUF_C_CONTIGUOUS | PyBUF_F_CONTIGUOUS | PyBUF_ANY_CONTIGUOUS)
        if self.native.device().is_gpu() or dtype.buffer_format == NULL:
            raise BufferError(f"a {self.dtype} array on {self.device} has no host buffer")
        if flags & PyBUF_WRITABLE and self.native.read_only:
            raise BufferError("the array is read-only")
        if (not strided or flags & orders & ~PyBUF_STRIDES) and not self.native.is_contiguous():
            raise BufferError("the array is not contiguous")
        if flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS and view.ndim > 1:
            raise BufferError("the array is not column-major")
        for axis in range(view.ndim):
            self.buffer_shape[axis] = view.shape[axis]
            self.buffer_strides[axis] = view.strides[axis] * dtype.size
        buffer.buf = view.data
        buffer.obj = self
        buffer.len = self.native.bytes()
        buffer.itemsize = dtype.size
        buffer.readonly = self.native.read_only
        buffer.ndim = view.ndim if flags & PyBUF_ND else 1
        buffer.format = <char*>dtype.buffer_format if flags & PyBUF_FORMAT else NULL
        buffer.shape = &self.buffer_shape[0] if flags & PyBUF_ND else NULL
        buffer.strides = &self.buffer_strides[0] if strided else NULL
        buffer.suboffsets = NULL
        buffer.internal = NULL

    def __reduce__(self):
        cdef Array host = self.copy("cpu")
        data = PyBytes_FromStringAndSize(<const char*>host.native.view.data, host.native.bytes())
        return _array_from_bytes, (data, self.shape, self.dtype, self.device)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __repr__(self):
        return f"Array(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r})"


cdef Array allocate(
    vector[int64_t] shape, cpp.DType dtype, const cpp.Stream& stream, const char* purpose,
    bint cleared=False,
):
    cdef cpp.Array native
    with nogil:
        if cleared:
            native = cpp.Array.zeros(shape, dtype, stream, purpose)
        else:
            native = cpp.Array.empty(shape, dtype, stream, purpose)
    return wrap_array(native)


def empty(shape, dtype="float32", device="cpu"):
    """Return a new array whose values are arbitrary."""
    cdef cpp.Stream stream = current_stream_on(parse_device(device))
    return allocate(parse_shape(shape), parse_dtype(dtype), stream, "an array")


def zeros(shape, dtype="float32", device="cpu"):
    """Return a new array of zeros."""
    cdef cpp.Stream stream = current_stream_on(parse_device(device))
    return allocate(parse_shape(shape), parse_dtype(dtype), stream, "an array", cleared=True)


def asarray(source, device=None):
    """Return an `Array` that shares the memory of `source`, or a copy if `device` is another.

    `source` is any array that offers DLPack or the CUDA array interface.
    """
    cdef Array array = import_array(source, "source")
    if device is None or parse_device(device).index == array.native.device().index:
        return array
    return array.copy(device)


def _array_from_bytes(bytes data not None, shape, dtype, device):
    cdef Array host = empty(shape, dtype)
    if len(data) != host.nbytes:
        raise ArgumentError(f"the pickle holds {len(data)} bytes; expected {host.nbytes}")
    memcpy(host.native.view.data, <const char*>data, host.native.bytes())
    return asarray(host, device)


def from_dlpack(source):
    """Return an `Array` that shares the memory of `source`."""
    return import_array(source, "source")


def as_argument(source, str name):
    """`from_dlpack`, with errors that call `source` by the caller's name for it."""
    return import_array(source, name)


def overwrite(Array target not None, source, str name):
    """`Array.copy_from`, with errors that call `source` by the caller's name for it."""
    cdef Array values = import_array(source, name)
    require_dtype(values, name, target.native.view.dtype)
    require_shape(values, name, target.shape)
    require_writable(target, "the array")
    if values.native.overlaps(target.native):
        values = values.copy()
    cdef cpp.Stream stream = stream_between(values, target.native.device())
    with nogil:
        cpp.copy(values.native, target.native, stream)
