from libc.stdint cimport int64_t, uint8_t

from cpp cimport rays


def find_visible(Frame frame, str kind, float min_transmittance, float min_alpha):
    values, starts, ends, offsets = frame.inputs
    cdef rays.FindVisible op
    op.layout = layout_of(frame, values, offsets)
    op.medium = medium_of(frame, kind, values, starts, ends, (None,) * 3)
    op.min_transmittance, op.min_alpha = min_transmittance, min_alpha
    op.visible = <uint8_t*>result_at(frame, 0)
    with nogil:
        frame.call.get().launch(op)


def prune_samples(Frame frame):
    keep, starts, ends, offsets = frame.inputs
    cdef rays.CountKept count
    cdef rays.MoveKept move
    move.layout = layout_of(frame, keep, offsets)
    move.keep = flags_in(frame, keep, "keep", keep.shape)
    move.starts = reals_in(frame, starts, "starts", keep.shape)
    move.ends = reals_in(frame, ends, "ends", keep.shape)
    count.layout, count.keep, count.counts = move.layout, move.keep, <int64_t*>result_at(frame, 3)
    move.kept_offsets, move.kept = count.counts, packed_results(frame)
    move.sources = <int64_t*>result_at(frame, 4)
    with nogil:
        frame.call.get().launch(count)
    sum_counts(frame, count.counts, move.layout.n_rays + 1)
    with nogil:
        frame.call.get().launch(move)
