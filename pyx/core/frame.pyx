cimport cython
from libc.stdint cimport uintptr_t
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp


@cython.final
cdef class Frame:
    """One call: its stream, its scratch, and results in the array type of `like`."""

    cdef object like
    cdef cpp.Stream stream
    cdef unique_ptr[cpp.ScratchCall] call
    cdef list results
    # An argument whose address is no multiple of this is copied.
    cdef uintptr_t alignment
    # The first argument: contiguous, and the one whose dtype the others must have.
    cdef cpp.Array first
    # For an operation: its inputs, in the order that it declares them.
    cdef list inputs
    # For an operation: the shape and dtype of each result, or None if it is not wanted.
    cdef tuple specs
    # For an operation: the dtype of `like` if that is a tensor, or else None.
    cdef str tensor_dtype
    # For an operation: the caller's own array for each result, or None.
    cdef list out
    # Temporary results, and the caller's misaligned arrays that they are copied to at the end.
    cdef list copies

    def __init__(self):
        raise ArgumentTypeError("only pixvox makes a Frame")

    def __dealloc__(self):
        self.close()

    cdef cpp.Array take(self, Array array, str name) except *:
        require_device(array, name, self.stream.device)
        if array.native.is_contiguous() and not <uintptr_t>array.native.view.data % self.alignment:
            return array.native
        cdef cpp.Array taken
        with nogil:
            taken = self.call.get().compacted(array.native)
        return taken

    cdef cpp.Array read(self, source, str name, tuple shape, cpp.DType dtype) except *:
        """An absent array for None."""
        cdef cpp.Array absent
        if source is None:
            return absent
        return self.take(typed_argument(source, name, shape, dtype, True), name)

    cdef cpp.Array updated(
        self, source, str name, tuple shape, cpp.DType dtype, const cpp.Array& other,
        bint is_counted=True,
    ) except *:
        """For an argument that is written where it lies, apart from `other`. Absent for None.

        Unless `is_counted`, autograd is not told of the change.
        """
        cdef cpp.Array absent
        if source is None:
            return absent
        cdef Array array = typed_argument(source, name, shape, dtype, True)
        require_device(array, name, self.stream.device)
        require_plainly_writable(source, array, name)
        require_apart(array, name, other)
        if is_counted:
            mark_written(source)
        return array.native

    cdef void* use(self, const cpp.Array& array) except? NULL:
        """Return its address, and keep it until the call ends. Null for an absent array."""
        if not array.storage or not array.device().is_gpu():
            return self.call.get().use(array)
        cdef void* data
        with nogil:
            data = self.call.get().use(array)
        return data

    cdef cpp.Array make(self, tuple shape, cpp.DType dtype) except *:
        """Add a result to a call that is no operation."""
        result = new_result(self.like, shape, dtype_names[<int>dtype], self.stream)
        self.results.append(result)
        return native_result(result)

    cdef cpp.Array make_like(self, const cpp.Array& model) except *:
        return self.make(tuple(model.shape()), model.view.dtype)

    cdef cpp.Array result(self, int index) except *:
        """Return room for one of an operation's results; an absent array if it is not wanted."""
        cdef cpp.Array room
        spec = self.specs[index]
        if spec is None:
            return room
        if self.out is None or self.out[index] is None:
            shape, dtype = <tuple>spec
            if self.tensor_dtype is None:
                made = new_result(self.like, shape, dtype, self.stream)
            else:
                made = new_tensor(self.like, shape, None if dtype == self.tensor_dtype else dtype)
            self.results[index] = made
            return native_result(made)
        room = (<Array>self.out[index]).native
        if <uintptr_t>room.view.data % cpp.pack_bytes:
            room = self.call.get().allocate(room.shape(), room.view.dtype)
            self.copies.append((wrap_array(room), self.out[index]))
        return room

    cdef void make_copy(self, const cpp.Array& source) except *:
        cdef cpp.Array result = self.make_like(source)
        with nogil:
            cpp.copy(source, result, self.stream)

    cdef void close(self) noexcept:
        if not self.stream.device.is_gpu():
            self.call.reset()
        elif self.call:
            with nogil:
                self.call.reset()

    cdef tuple finish(self):
        self.close()
        if self.tensor_dtype is not None:
            return tuple(self.results)
        return tuple([in_type_of(self.like, result) for result in self.results])


cdef Frame begin_frame(like, Array array):
    """`array` is what `like` was imported as."""
    cdef Frame frame = Frame.__new__(Frame)
    cdef cpp.Device device = array.native.device()
    frame.like, frame.results, frame.alignment = like, [], 1
    frame.stream = stream_for(device, (array,))
    cdef cpp.Allocator allocator = scratch_allocator(like, device)
    # Only on a GPU can a call wait as it begins, takes an array or ends.
    if device.is_gpu():
        with nogil:
            frame.call.reset(new cpp.ScratchCall(frame.stream, allocator))
    else:
        frame.call.reset(new cpp.ScratchCall(frame.stream, allocator))
    return frame


cdef Frame open_frame(like, Array array, str name):
    cdef Frame frame = begin_frame(like, array)
    frame.first = frame.take(array, name)
    return frame


cdef Frame frame_beside(like):
    return open_frame(like, import_array(like, "like"), "like")


cdef void* room_for(Frame frame, int result) except? NULL:
    return frame.use(frame.result(result))


cdef float* read_floats(Frame frame, source, str name, tuple shape) except? NULL:
    return <float*>frame.use(frame.read(source, name, shape, cpp.DType.f32))


cdef void* read_alike(Frame frame, source, str name) except? NULL:
    if source is None:
        return NULL
    return frame.use(frame.read(source, name, tuple(frame.first.shape()), frame.first.view.dtype))


def copy_beside(source, like):
    """Return a copy of `source` with the array type and device of `like`."""
    cdef Frame frame = frame_beside(like)
    frame.make_copy(import_array(source, "source").native)
    return frame.finish()[0]
