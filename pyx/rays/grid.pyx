from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from cpp cimport core as cpp
from cpp cimport rays


cdef rays.Grid grid_of(Frame frame, bits, boxes, tuple shape) except *:
    """`shape` is the levels and the resolution, with 1 to 2**30 cells in all."""
    cdef rays.Grid grid
    grid.n_levels, grid.resolution[0], grid.resolution[1], grid.resolution[2] = shape
    words = ((product_of(shape) + 31) // 32,)
    grid.bits = <uint32_t*>frame.use(frame.read(bits, "grid.bits", words, cpp.DType.i32))
    grid.boxes = <rays.Box*>reals_in(frame, boxes, "grid.boxes", (grid.n_levels, 6))
    return grid


cdef float* find_threshold(Frame frame, const rays.PackGrid& cells, float most) except NULL:
    cdef rays.TallyChunks chunks
    cdef rays.FindThreshold op
    chunks.densities, chunks.n_cells = cells.densities, cells.n_cells
    chunks.tallies = <rays.Tally*>temporary(frame, chunks.n_rays() * sizeof(rays.Tally))
    op.tallies, op.n_tallies, op.most = chunks.tallies, chunks.n_rays(), most
    op.threshold = <float*>temporary(frame, sizeof(float))
    with nogil:
        frame.call.get().launch(chunks)
        frame.call.get().launch(op)
    return op.threshold


def pack_grid(Frame frame, float threshold):
    cdef Array cells = frame.inputs[0]
    cdef rays.PackGrid op
    op.n_cells = cells.native.view.size()
    op.flags = NULL
    op.densities = NULL
    op.threshold = NULL
    if cells.native.view.dtype == cpp.DType.boolean:
        op.flags = flags_in(frame, cells, "cells", ("...",))
    else:
        op.densities = reals_in(frame, cells, "cells", ("...",))
        op.threshold = find_threshold(frame, op, threshold)
    op.bits = <uint32_t*>result_at(frame, 0)
    with nogil:
        frame.call.get().launch(op)


def draw_cells(Frame frame, tuple shape, tuple counts, uint64_t seed):
    bits, boxes, step = frame.inputs
    cdef rays.DrawCells op
    op.grid, op.seed = grid_of(frame, bits, boxes, shape), seed
    op.step = indices_in(frame, step, "step", ())
    op.takes_all = not counts
    op.n_uniform, op.n_draws = counts[0] if counts else 0, frame.specs[0][0][0]
    op.cells, op.points = <int64_t*>result_at(frame, 0), <float*>result_at(frame, 1)
    with nogil:
        frame.call.get().launch(op)


def update_grid(Frame frame, float decay):
    densities, cells, measured = frame.inputs
    cdef rays.UpdateGrid op
    op.densities = reals_in(frame, densities, "densities", ("...",))
    op.cells = indices_in(frame, cells, "cells", ("draws",))
    op.measured = reals_in(frame, measured, "measured", cells.shape)
    op.n_cells, op.n_measured, op.decay = product_of(densities.shape), cells.shape[0], decay
    require_indices(frame, op.cells, "cells", op.n_measured, op.n_cells - 1, False)
    op.updated = <int32_t*>result_at(frame, 0)
    with nogil:
        frame.call.get().launch(op)
