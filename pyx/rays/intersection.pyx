from libc.stdint cimport uint8_t

from cpp cimport rays


def intersect_boxes(Frame frame, float near, float far, float miss):
    origins, directions, boxes = frame.inputs
    cdef rays.IntersectBoxes op
    op.origins = reals_in(frame, origins, "origins", ("rays", 3))
    op.directions = reals_in(frame, directions, "directions", origins.shape)
    op.boxes = <rays.Box*>reals_in(frame, boxes, "boxes", ("boxes", 6))
    op.n_rays, op.n_boxes = origins.shape[0], boxes.shape[0]
    op.near, op.far, op.miss = near, far, miss
    op.entries, op.exits = <float*>result_at(frame, 0), <float*>result_at(frame, 1)
    op.hits = <uint8_t*>result_at(frame, 2)
    with nogil:
        frame.call.get().launch(op)
