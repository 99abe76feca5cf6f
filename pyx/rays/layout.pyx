from libc.stdint cimport int64_t

from cpp cimport rays


def ray_offsets(Frame frame, int64_t n_rays):
    cdef Array indices = frame.inputs[0]
    cdef rays.FindOffsets op
    op.ray_indices = indices_in(frame, indices, "ray_indices", ("samples",))
    op.n_samples, op.n_rays = indices.native.view.size(), n_rays
    cdef int64_t used = op.n_samples
    if not frame.stream.device.is_gpu():
        while used and index_at(op.ray_indices, used - 1) == -1:
            used -= 1
        require_indices(frame, op.ray_indices, "ray_indices", used, n_rays - 1, True)
    op.offsets = <int64_t*>result_at(frame, 0)
    with nogil:
        frame.call.get().launch(op)


def running_sum(Frame frame, bint is_exclusive, bint is_reversed):
    values, offsets = frame.inputs
    cdef rays.RunningSum op
    op.layout = layout_of(frame, values, offsets)
    op.values = reals_in(frame, values, "values", ("...",))
    op.is_exclusive, op.is_reversed = is_exclusive, is_reversed
    op.sums = <float*>result_at(frame, 0)
    with nogil:
        frame.call.get().launch(op)
