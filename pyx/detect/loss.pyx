from cpp cimport core as cpp
from cpp cimport detect


cdef tuple describe_loss(
    detect.Multibox& op, Frame frame, deltas, targets, labels, bint anchors_last
):
    """Return the numbers of images and anchors."""
    op.logits = head_of(frame, frame.first, anchors_last)
    op.deltas = read_deltas(frame, deltas, op.logits)
    shape = op.logits.images, op.logits.anchors
    op.targets = read_boxes(frame, targets, "targets", (*shape, 4))
    op.labels = integers_of(frame, read_integers(frame, labels, "labels", shape))
    return shape


def multibox_loss(deltas, logits, targets, labels, bint anchors_last, int negatives_per_positive):
    """Return the loss, and each anchor's softmax and weight."""
    cdef Frame frame = frame_for_logits(logits, anchors_last)
    cdef detect.MultiboxLoss op
    shape = describe_loss(op, frame, deltas, targets, labels, anchors_last)
    op.negatives_per_positive = negatives_per_positive
    op.loss = <float*>new_room(frame, (), cpp.DType.f32)
    op.softmaxes = <detect.Softmax*>new_room(frame, (*shape, 2), cpp.DType.f32)
    op.weights = <float*>new_room(frame, shape, cpp.DType.f32)
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()


def multibox_backward(
    deltas, logits, targets, labels, bint anchors_last, softmaxes, weights, gradient
):
    cdef Frame frame = frame_for_logits(logits, anchors_last)
    cdef detect.MultiboxBackward op
    shape = describe_loss(op, frame, deltas, targets, labels, anchors_last)
    op.softmaxes = <detect.Softmax*>read_floats(frame, softmaxes, "softmaxes", (*shape, 2))
    op.weights = read_floats(frame, weights, "weights", shape)
    op.loss_gradient = read_floats(frame, gradient, "gradient", ())
    op.deltas_gradient = reals_of(
        frame, frame.make(head_shape(shape[0], shape[1], 4, anchors_last), op.deltas.values.dtype)
    )
    op.logits_gradient = reals_of(frame, frame.make_like(frame.first))
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()
