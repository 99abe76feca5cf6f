from libc.stdint cimport int64_t

from cpp cimport rays


def find_brackets(Frame frame):
    keys, values, key_offsets, offsets = frame.inputs
    cdef rays.FindBrackets op
    op.key_layout = layout_of(frame, keys, key_offsets, "key_offsets")
    op.layout = layout_of(frame, values, offsets)
    op.keys = reals_in(frame, keys, "keys", ("...",))
    op.values = reals_in(frame, values, "values", ("...",))
    op.lefts, op.rights = <int64_t*>result_at(frame, 0), <int64_t*>result_at(frame, 1)
    with nogil:
        frame.call.get().launch(op)


def resample(Frame frame, int64_t n_intervals):
    edges, cdfs, offsets, jitter, counts = frame.inputs
    cdef rays.Resample op
    op.layout, op.n_intervals = layout_of(frame, edges, offsets), n_intervals
    shape = edges.shape[:-1] if offsets is None else (op.layout.n_rays,)
    op.edges = reals_in(frame, edges, "edges", edges.shape)
    op.cdfs = reals_in(frame, cdfs, "cdfs", edges.shape)
    op.jitter = reals_in(frame, jitter, "jitter", shape)
    op.counts = indices_in(frame, counts, "counts", shape)
    require_indices(frame, op.counts, "counts", op.layout.n_rays, n_intervals, False)
    op.new_edges, op.samples = <float*>result_at(frame, 0), <float*>result_at(frame, 1)
    with nogil:
        frame.call.get().launch(op)
