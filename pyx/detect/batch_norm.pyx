from libc.stdint cimport int64_t, uint8_t

from cpp cimport channel_pass
from cpp cimport core as cpp


cdef channel_pass.Channels channels_in(const cpp.Array& array) noexcept:
    cdef int64_t count = size_of(array, array.view.ndim - 1)
    return channel_pass.Channels(array.view.dtype, array.view.size() // count, count)


def dense_norm(Frame frame, bint is_training, bint rectifies, float momentum, float epsilon):
    x, weight, bias, residual, running_mean, running_var, batches = frame.inputs
    take_activations(frame, x, "x", ("...", "channels"))
    cdef channel_pass.BatchNorm op
    op.kept_weight = op.kept_offset = NULL
    op.channels = channels_in(frame.first)
    if is_training and op.channels.rows < 2:
        raise ArgumentError(
            f"x has shape {tuple(frame.first.shape())}; training needs two values in each channel"
        )
    per_channel = (op.channels.count,)
    op.input, op.residual = frame.use(frame.first), read_alike(frame, residual, "residual")
    op.weight = read_floats(frame, weight, "weight", per_channel)
    op.bias = read_floats(frame, bias, "bias", per_channel)
    cdef cpp.DType f32 = cpp.DType.f32
    cdef cpp.Array means, variances
    if is_training:
        means = frame.updated(running_mean, "running_mean", per_channel, f32, frame.first)
        variances = frame.updated(running_var, "running_var", per_channel, f32, means)
    else:
        means = frame.read(running_mean, "running_mean", per_channel, f32)
        variances = frame.read(running_var, "running_var", per_channel, f32)
    op.running_mean, op.running_variance = <float*>frame.use(means), <float*>frame.use(variances)
    op.batches = <int64_t*>frame.use(
        frame.updated(batches, "num_batches_tracked", (), cpp.DType.i64, frame.first)
    )
    op.is_training, op.rectifies = is_training, rectifies
    op.momentum, op.epsilon = momentum, epsilon
    op.out, op.mask = room_for(frame, 0), <uint8_t*>room_for(frame, 3)
    op.mean, op.inverse_deviation = <float*>room_for(frame, 1), <float*>room_for(frame, 2)
    with nogil:
        frame.call.get().launch(op)


def dense_norm_backward(Frame frame, bint is_training):
    x, gradient, weight, mean, inverse_deviation, mask = frame.inputs
    take_activations(frame, x, "x", ("...", "channels"))
    cdef channel_pass.BatchNormBackward op
    op.channels, op.is_training = channels_in(frame.first), is_training
    per_channel = (op.channels.count,)
    op.input, op.out_gradient = frame.use(frame.first), read_alike(frame, gradient, "gradient")
    op.weight = read_floats(frame, weight, "weight", per_channel)
    op.mean = read_floats(frame, mean, "the mean", per_channel)
    op.inverse_deviation = read_floats(
        frame, inverse_deviation, "the inverse deviation", per_channel
    )
    op.mask = <uint8_t*>frame.use(frame.read(mask, "the mask", ("bytes",), cpp.DType.u8))
    op.in_gradient, op.residual_gradient = room_for(frame, 0), room_for(frame, 3)
    op.weight_gradient, op.bias_gradient = <float*>room_for(frame, 1), <float*>room_for(frame, 2)
    with nogil:
        frame.call.get().launch(op)
