from cpp cimport rays


cdef tuple describe_distortion(rays.Distorted& op, Frame frame):
    """Return the rays' shape."""
    weights, starts, ends, offsets = frame.inputs[:4]
    op.layout = layout_of(frame, weights, offsets)
    op.weights = reals_in(frame, weights, "weights", weights.shape)
    op.starts = reals_in(frame, starts, "starts", weights.shape)
    op.ends = reals_in(frame, ends, "ends", weights.shape)
    return weights.shape[:-1] if offsets is None else (op.layout.n_rays,)


def distortion_loss(Frame frame):
    cdef rays.DistortionLoss op
    describe_distortion(op, frame)
    op.losses = <float*>result_at(frame, 0)
    with nogil:
        frame.call.get().launch(op)


def distortion_backward(Frame frame):
    cdef rays.DistortionBackward op
    shape = describe_distortion(op, frame)
    op.of_losses = reals_in(frame, frame.inputs[4], "gradient", shape)
    op.of_weights, op.of_starts = <float*>result_at(frame, 0), <float*>result_at(frame, 1)
    op.of_ends = <float*>result_at(frame, 2)
    with nogil:
        frame.call.get().launch(op)
