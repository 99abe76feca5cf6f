# The kinds of array that the ray calls take. Numbers arrive checked, from pixvox.rays.
from libc.stdint cimport int32_t, int64_t, uint8_t

from cpp cimport core as cpp
from cpp cimport rays


cdef void* result_at(Frame frame, int index) except? NULL:
    return frame.use(frame.result(index))


cdef void* temporary(Frame frame, int64_t n_bytes) except? NULL:
    return frame.use(frame.call.get().allocate([n_bytes], cpp.DType.u8))


cdef float* reals_in(Frame frame, source, str name, tuple shape) except? NULL:
    """Any floating-point array, in f32. Null for None."""
    if source is None:
        return NULL
    cdef Array array = import_array(source, name)
    require_floating(array, name)
    require_shape(array, name, shape)
    cdef cpp.Array taken = frame.take(array, name)
    if taken.view.dtype != cpp.DType.f32:
        with nogil:
            taken = frame.call.get().cast(taken, cpp.DType.f32)
    return <float*>frame.use(taken)


cdef uint8_t* flags_in(Frame frame, source, str name, tuple shape) except? NULL:
    return <uint8_t*>frame.use(frame.read(source, name, shape, cpp.DType.boolean))


cdef rays.Integers indices_in(Frame frame, source, str name, tuple shape) except *:
    if source is None:
        return rays.Integers(NULL, False)
    cdef Array array = import_array(source, name)
    cdef cpp.DType dtype = array.native.view.dtype
    if dtype != cpp.DType.i32 and dtype != cpp.DType.i64:
        raise ArgumentTypeError(f"{name} is {array.dtype}; expected int32 or int64")
    require_shape(array, name, shape)
    return rays.Integers(frame.use(frame.take(array, name)), dtype == cpp.DType.i64)


cdef inline int64_t index_at(rays.Integers indices, int64_t i) noexcept:
    return (<int64_t*>indices.data)[i] if indices.is_wide else (<int32_t*>indices.data)[i]


cdef void require_indices(
    Frame frame, rays.Integers indices, str name, int64_t count, int64_t most, bint rising
) except *:
    """Only on the CPU, since reading a GPU's values would mean waiting for it."""
    cdef int64_t i, index, least = 0
    if frame.stream.device.is_gpu() or indices.data == NULL:
        return
    for i in range(count):
        index = index_at(indices, i)
        if not least <= index <= most:
            raise ArgumentError(f"{name}[{i}] is {index}; expected {least} to {most}")
        if rising:
            least = index


cdef int64_t product_of(tuple sizes) except -1:
    cdef int64_t product = 1
    for size in sizes:
        product *= size
    return product


cdef rays.Layout layout_of(Frame frame, Array samples, Array offsets, str name="offsets") except *:
    """The operation's `results` has checked the two arrays' shapes."""
    cdef rays.Layout layout
    layout.offsets = indices_in(frame, offsets, name, ("rays + 1",))
    layout.n_slots = samples.native.view.size()
    layout.per_ray = samples.native.view.shape[samples.native.view.ndim - 1]
    if offsets is None:
        layout.n_rays = product_of(samples.shape[:-1])
    else:
        layout.n_rays = offsets.native.view.size() - 1
        require_indices(frame, layout.offsets, name, layout.n_rays + 1, layout.n_slots, True)
    return layout


cdef void sum_counts(Frame frame, int64_t* counts, int64_t length) except *:
    cdef rays.SumCounts op
    op.counts, op.length = counts, length
    with nogil:
        frame.call.get().launch(op)


cdef rays.PackedSamples packed_results(Frame frame) except *:
    return rays.PackedSamples(
        <int64_t*>result_at(frame, 0), <float*>result_at(frame, 1), <float*>result_at(frame, 2)
    )
