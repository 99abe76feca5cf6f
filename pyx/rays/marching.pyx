from libc.stdint cimport int32_t, int64_t, uint8_t

from cpp cimport core as cpp
from cpp cimport rays


cdef cpp.Array describe_march(rays.March& op, Frame frame, inputs, tuple settings) except *:
    """Return the room for the sums, which has one more word for a status."""
    origins, directions, bits, boxes, nears, fars = inputs
    shape, op.near, op.far, op.step, op.cone, op.max_per_ray = settings
    op.origins = reals_in(frame, origins, "origins", ("rays", 3))
    op.ray_count = origins.shape[0]
    if op.ray_count > 1 << 30:
        raise ArgumentError(f"origins has shape {origins.shape}; expected at most 2**30 rays")
    op.directions = reals_in(frame, directions, "directions", origins.shape)
    op.nears = reals_in(frame, nears, "near", (op.ray_count,))
    op.fars = reals_in(frame, fars, "far", (op.ray_count,))
    op.grid = grid_of(frame, bits, boxes, shape)
    cdef cpp.Array sums = frame.call.get().allocate([op.ray_count + 2], cpp.DType.i64)
    op.sums = <int64_t*>frame.use(sums)
    op.stalled = NULL
    op.marks_runs = False
    op.first_steps = <int32_t*>temporary(frame, op.ray_count * sizeof(int32_t))
    return sums


cdef void launch_march(rays.March& op, Frame frame, bint writes) except *:
    op.writes = writes
    with nogil:
        frame.call.get().launch(op)
    if not writes:
        sum_counts(frame, op.sums, op.ray_count + 1)


def march_padded(Frame frame, tuple settings, int64_t capacity):
    cdef rays.March op
    describe_march(op, frame, frame.inputs, settings)
    op.capacity, op.samples = capacity, packed_results(frame)
    op.offsets, op.stops = <int64_t*>result_at(frame, 3), <float*>result_at(frame, 4)
    op.n_fitted, op.needed = <int64_t*>result_at(frame, 5), <int64_t*>result_at(frame, 6)
    launch_march(op, frame, False)
    launch_march(op, frame, True)


cdef int64_t count_samples(rays.March& op, Frame frame, const cpp.Array& sums) except -1:
    cdef cpp.Device host
    cdef cpp.Array found
    op.stalled = op.sums + op.ray_count + 1
    with nogil:
        cpp.clear(sums.slice(op.ray_count + 1, 1), frame.stream)
    launch_march(op, frame, False)
    with nogil:
        found = cpp.copy_to(sums.slice(op.ray_count, 2), host, frame.stream)
    if (<int64_t*>found.view.data)[1]:
        raise ArgumentError(
            f"a ray never ends at a step of {op.step:g}; expected directions of unit length, "
            "and steps above 2**-23 of the distances"
        )
    return (<int64_t*>found.view.data)[0]


def march(tuple inputs, tuple settings, bint marks_runs):
    """Return the stops, then the ray indices, starts, ends, offsets, two counts and any runs."""
    cdef Array origins = import_array(inputs[0], "origins")
    for source, name in zip(inputs[1:], ("directions", "grid.bits", "grid.boxes")):
        if source is None:
            raise ArgumentTypeError(f"{name} is None; expected an array")
    cdef Frame frame = begin_frame(inputs[0], origins)
    cdef rays.March op
    cdef cpp.Array sums
    try:
        if frame.stream.is_capturing():
            raise DeviceError(
                "march reads its count back, which a graph cannot do; use march_padded"
            )
        sums = describe_march(op, frame, (origins, *inputs[1:]), settings)
        op.marks_runs = marks_runs
        op.stops = <float*>frame.use(frame.make((op.ray_count,), cpp.DType.f32))
        op.capacity = count_samples(op, frame, sums)
        op.samples.ray_indices = <int64_t*>frame.use(frame.make((op.capacity,), cpp.DType.i64))
        op.samples.starts = <float*>frame.use(frame.make((op.capacity,), cpp.DType.f32))
        op.samples.ends = <float*>frame.use(frame.make((op.capacity,), cpp.DType.f32))
        op.offsets = <int64_t*>frame.use(frame.make((op.ray_count + 1,), cpp.DType.i64))
        op.n_fitted = <int64_t*>frame.use(frame.make((), cpp.DType.i64))
        op.needed = <int64_t*>frame.use(frame.make((), cpp.DType.i64))
        if marks_runs:
            op.begins_run = <uint8_t*>frame.use(frame.make((op.capacity,), cpp.DType.boolean))
        launch_march(op, frame, True)
        return frame.finish()
    finally:
        frame.close()
