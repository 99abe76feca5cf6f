from libc.stdint cimport int64_t, uint8_t

from cpp cimport core as cpp
from cpp cimport detect


cdef detect.Channels channels_in(const cpp.Array& array) noexcept:
    cdef int64_t count = size_of(array, array.view.ndim - 1)
    return detect.Channels(array.view.dtype, array.view.size() // count, count)


cdef void* read_alike(Frame frame, source, str name) except? NULL:
    return frame.use(frame.read(source, name, tuple(frame.first.shape()), frame.first.view.dtype))


cdef tuple mask_shape(Frame frame):
    return ((frame.first.view.size() + 7) // 8,)


def dense_norm(
    x, residual, weight, bias, running_mean, running_var, bint is_training, bint rectifies,
    float momentum, float epsilon, bint wants_mask, batches,
):
    """Return the result, the mean, the inverse deviation and the mask."""
    cdef Frame frame = frame_for_activations(x, "x", ("...", "channels"))
    cdef detect.BatchNorm op
    op.channels = channels_in(frame.first)
    if is_training and op.channels.rows < 2:
        raise ArgumentError(
            f"x has shape {tuple(frame.first.shape())}; training needs two values in each channel"
        )
    per_channel = (op.channels.count,)
    op.input, op.residual = frame.use(frame.first), read_alike(frame, residual, "residual")
    op.weight = read_floats(frame, weight, "weight", per_channel)
    op.bias = read_floats(frame, bias, "bias", per_channel)
    # These three are written where they lie.
    frame.alignment = 1
    cdef cpp.Array means = frame.read(running_mean, "running_mean", per_channel, cpp.DType.f32)
    op.running_mean = <float*>frame.use(means)
    op.running_variance = read_floats(frame, running_var, "running_var", per_channel)
    if is_training and running_mean is not None:
        require_updatable(running_mean, "running_mean", frame.first)
        require_updatable(running_var, "running_var", means)
    op.batches = <int64_t*>frame.use(frame.read(batches, "num_batches_tracked", (), cpp.DType.i64))
    if batches is not None:
        require_updatable(batches, "num_batches_tracked", frame.first)
    op.is_training, op.rectifies = is_training, rectifies
    op.momentum, op.epsilon = momentum, epsilon
    op.out = frame.use(frame.make_like(frame.first))
    op.mean = <float*>new_room(frame, per_channel, cpp.DType.f32)
    op.inverse_deviation = <float*>new_room(frame, per_channel, cpp.DType.f32)
    op.mask = <uint8_t*>new_room(frame, mask_shape(frame), cpp.DType.u8, rectifies and wants_mask)
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()


def dense_norm_backward(
    gradient, x, weight, mean, inverse_deviation, mask, bint is_training, bint wants_residual
):
    """Return the gradients of x, the weight, the bias and the residual."""
    cdef Frame frame = frame_for_activations(x, "x", ("...", "channels"))
    cdef detect.BatchNormBackward op
    op.channels, op.is_training = channels_in(frame.first), is_training
    per_channel = (op.channels.count,)
    op.input = frame.use(frame.first)
    op.out_gradient = read_alike(frame, import_array(gradient, "gradient"), "gradient")
    op.weight = read_floats(frame, weight, "weight", per_channel)
    op.mean = read_floats(frame, import_array(mean, "the mean"), "the mean", per_channel)
    name = "the inverse deviation"
    op.inverse_deviation = read_floats(
        frame, import_array(inverse_deviation, name), name, per_channel
    )
    op.mask = <uint8_t*>frame.use(frame.read(mask, "the mask", mask_shape(frame), cpp.DType.u8))
    op.in_gradient = frame.use(frame.make_like(frame.first))
    op.weight_gradient = <float*>new_room(frame, per_channel, cpp.DType.f32)
    op.bias_gradient = <float*>new_room(frame, per_channel, cpp.DType.f32)
    op.residual_gradient = frame.use(frame.make_like(frame.first, wants_residual))
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()
