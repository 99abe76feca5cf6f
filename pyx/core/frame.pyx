cimport cython
from libc.stdint cimport uintptr_t
from libcpp.memory cimport unique_ptr

from cpp cimport core as cpp


@cython.final
@cython.internal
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

    def __dealloc__(self):
        if self.call:
            with nogil:
                self.call.reset()

    cdef cpp.Array take(self, Array array, str name) except *:
        cdef cpp.Array taken = array.native
        require_device(array, name, self.stream.device)
        if not taken.is_contiguous() or <uintptr_t>taken.view.data % self.alignment:
            with nogil:
                taken = self.call.get().compacted(taken)
        return taken

    cdef cpp.Array read(self, source, str name, tuple shape, cpp.DType dtype) except *:
        """An absent array for None."""
        cdef cpp.Array absent
        if source is None:
            return absent
        cdef Array array = import_array(source, name)
        require_dtype(array, name, dtype)
        require_shape(array, name, shape)
        return self.take(array, name)

    cdef void* use(self, const cpp.Array& array) except? NULL:
        """Return its address, and keep it until the call ends. Null for an absent array."""
        cdef void* data
        with nogil:
            data = self.call.get().use(array)
        return data

    cdef cpp.Array make(self, tuple shape, cpp.DType dtype, bint is_wanted=True) except *:
        """Add a result, which is None and an absent array if it is not wanted."""
        cdef cpp.Array absent
        if not is_wanted:
            self.results.append(None)
            return absent
        result = new_result(self.like, shape, dtype_names[<int>dtype], self.stream)
        self.results.append(result)
        return import_result(result).native

    cdef cpp.Array make_like(self, const cpp.Array& model, bint is_wanted=True) except *:
        return self.make(tuple(model.shape()), model.view.dtype, is_wanted)

    cdef void make_copy(self, const cpp.Array& source) except *:
        cdef cpp.Array result = self.make_like(source)
        with nogil:
            cpp.copy(source, result, self.stream)

    cdef tuple finish(self):
        with nogil:
            self.call.reset()
        return tuple([in_type_of(self.like, result) for result in self.results])


cdef Frame open_frame(like, Array array, str name, int alignment=1):
    """`array` is what `like` was imported as."""
    cdef Frame frame = Frame.__new__(Frame)
    cdef cpp.Device device = array.native.device()
    frame.like, frame.results, frame.alignment = like, [], alignment
    frame.stream = stream_for(device, (array,))
    cdef cpp.Allocator allocator = scratch_allocator(like, device)
    with nogil:
        frame.call.reset(new cpp.ScratchCall(frame.stream, allocator))
    frame.first = frame.take(array, name)
    return frame


cdef Frame frame_beside(like):
    return open_frame(like, import_array(like, "like"), "like")


cpdef int choice_of(value, str name, tuple choices) except -1:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} is {value!r}; expected one of {', '.join(choices)}")
    return choices.index(value)


def copy_beside(source, like):
    """Return a copy of `source` with the array type and device of `like`."""
    cdef Frame frame = frame_beside(like)
    frame.make_copy(import_array(source, "source").native)
    return frame.finish()[0]
