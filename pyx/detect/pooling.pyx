from cpp cimport core as cpp
from cpp cimport detect

MAX_NARROW_TAPS = detect.max_narrow_taps


cdef cpp.DType describe_pooling(
    detect.Pooling& op, Frame frame, tuple shape, tuple kernel, tuple settings
) except *:
    """Return the dtype of the winners."""
    op.window = window_of(shape, kernel, settings)
    op.dtype, op.channels, op.source = frame.first.view.dtype, shape[3], frame.use(frame.first)
    return cpp.DType.u8 if kernel[0] * kernel[1] <= detect.max_narrow_taps else cpp.DType.i32


def max_pool(x, tuple kernel, tuple settings, bint wants_winners):
    cdef Frame frame = frame_for_activations(x, "x", NHWC)
    cdef detect.MaxPool op
    cdef cpp.DType winner = describe_pooling(
        op, frame, tuple(frame.first.shape()), kernel, settings
    )
    shape = output_shape(op.window, op.channels)
    op.to = new_room(frame, shape, op.dtype)
    op.winners = new_room(frame, shape, winner, wants_winners)
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()


def max_pool_backward(gradient, winners, tuple input_size, tuple kernel, tuple settings):
    cdef Frame frame = frame_for_activations(gradient, "gradient", NHWC)
    cdef detect.MaxPoolBackward op
    input_shape = (size_of(frame.first, 0), *input_size, size_of(frame.first, 3))
    cdef cpp.DType winner = describe_pooling(op, frame, input_shape, kernel, settings)
    cdef Array taps = import_array(winners, "the winners")
    require_shape(wrap_array(frame.first), "gradient", taps.shape)
    shape = output_shape(op.window, op.channels)
    op.winners = frame.use(frame.read(taps, "the winners", shape, winner))
    op.to = new_room(frame, input_shape, op.dtype)
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()[0]
