# Batch norm of rows in 16 or 32 bits, with a residual and a ReLU: whole, or in two passes.
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from cpp cimport channel_pass
from cpp cimport core as cpp


cdef channel_pass.Channels take_norm_rows(Frame frame, features, bint needs_two) except *:
    require_real(features, "features")
    frame.alignment = cpp.pack_bytes
    take_features(frame, features, "features")
    cdef channel_pass.Channels channels = channel_pass.Channels(
        frame.first.view.dtype, frame.first.view.shape[0], channels_of(frame)
    )
    if channels.count == 0:
        raise ArgumentError("features has no channels; expected 1 or more")
    if needs_two and channels.rows < 2:
        raise ArgumentError(f"features has {channels.rows} rows; training needs two")
    return channels


cdef void describe_batch(
    channel_pass.BatchNorm* op, Frame frame, list inputs, bint is_training, bint is_counted
) except *:
    features, weight, bias, running_mean, running_var, batches = inputs
    op.channels, op.is_training = take_norm_rows(frame, features, is_training), is_training
    per_channel = (op.channels.count,)
    op.input = frame.use(frame.first)
    op.weight = read_floats(frame, weight, "weight", per_channel)
    op.bias = read_floats(frame, bias, "bias", per_channel)
    is_tracked = running_mean is not None
    if is_tracked != (running_var is not None) or not (is_training or is_tracked):
        raise ArgumentError("a running statistic is missing; expected running_mean and running_var")
    cdef cpp.DType f32 = cpp.DType.f32
    cdef cpp.Array means, variances
    if is_training:
        means = frame.updated(
            running_mean, "running_mean", per_channel, f32, frame.first, is_counted
        )
        variances = frame.updated(running_var, "running_var", per_channel, f32, means, is_counted)
        op.batches = <int64_t*>frame.use(
            frame.updated(batches, "num_batches_tracked", (), cpp.DType.i64, frame.first)
        )
    else:
        means = frame.read(running_mean, "running_mean", per_channel, f32)
        variances = frame.read(running_var, "running_var", per_channel, f32)
    op.running_mean, op.running_variance = <float*>frame.use(means), <float*>frame.use(variances)


def normalize_rows(
    Frame frame, bint is_training, bint rectifies, float momentum, float epsilon, bint is_counted
):
    features, weight, bias, residual, running_mean, running_var, batches = frame.inputs
    cdef channel_pass.BatchNorm op
    memset(&op, 0, sizeof(op))
    batch = [features, weight, bias, running_mean, running_var, batches]
    describe_batch(&op, frame, batch, is_training, is_counted)
    op.residual = read_alike(frame, residual, "residual")
    op.rectifies, op.momentum, op.epsilon = rectifies, momentum, epsilon
    op.out, op.mean = room_for(frame, 0), <float*>room_for(frame, 1)
    op.mask = <uint8_t*>room_for(frame, 2)
    op.inverse_deviation = op.mean + op.channels.count if op.mean != NULL else NULL
    with nogil:
        frame.call.get().launch(op)


def measure_rows(Frame frame, float momentum, float epsilon, bint is_counted):
    cdef channel_pass.MeasureBatch op
    memset(&op, 0, sizeof(op))
    cdef channel_pass.BatchNorm* norm = <channel_pass.BatchNorm*>&op
    describe_batch(norm, frame, frame.inputs, True, is_counted)
    norm.momentum, norm.epsilon = momentum, epsilon
    norm.mean = <float*>room_for(frame, 0)
    norm.inverse_deviation = norm.mean + norm.channels.count
    norm.kept_weight = norm.mean + 2 * norm.channels.count
    norm.kept_offset = norm.mean + 3 * norm.channels.count
    norm.out, norm.mask = room_for(frame, 1), <uint8_t*>room_for(frame, 2)
    norm.rectifies = norm.out != NULL
    with nogil:
        if norm.rectifies:
            frame.call.get().launch(norm[0])
        else:
            frame.call.get().launch(op)


cdef channel_pass.NormalizeMeasured describe_measured(
    Frame frame, features, statistics, residual, bint rectifies
) except *:
    """All but the result and the mask."""
    cdef channel_pass.NormalizeMeasured op
    memset(&op, 0, sizeof(op))
    cdef channel_pass.BatchNorm* norm = <channel_pass.BatchNorm*>&op
    norm.channels, norm.rectifies = take_norm_rows(frame, features, False), rectifies
    cdef int64_t count = norm.channels.count
    norm.input, norm.residual = frame.use(frame.first), read_alike(frame, residual, "residual")
    norm.mean = read_floats(frame, statistics, "statistics", (4, count))
    norm.inverse_deviation = norm.mean + count
    norm.weight, norm.bias = norm.mean + 2 * count, norm.mean + 3 * count
    return op


def normalize_measured_rows(Frame frame, bint rectifies):
    features, statistics, residual = frame.inputs
    cdef channel_pass.NormalizeMeasured op
    op = describe_measured(frame, features, statistics, residual, rectifies)
    cdef channel_pass.BatchNorm* norm = <channel_pass.BatchNorm*>&op
    norm.out, norm.mask = room_for(frame, 0), <uint8_t*>room_for(frame, 1)
    with nogil:
        frame.call.get().launch(op)


cdef void rectify_into(
    Frame frame, features, statistics, residual, const cpp.Array& out
) except *:
    cdef channel_pass.NormalizeMeasured op
    op = describe_measured(frame, features, statistics, residual, True)
    (<channel_pass.BatchNorm*>&op).out = frame.use(out)
    with nogil:
        frame.call.get().launch(op)


def normalize_rows_backward(Frame frame, bint is_training, bint is_measured):
    """Statistics from `measure_rows` hold the weight too."""
    features, gradient, weight, statistics, mask = frame.inputs
    cdef channel_pass.BatchNormBackward op
    op.channels, op.is_training = take_norm_rows(frame, features, False), is_training
    cdef int64_t count = op.channels.count
    op.input, op.out_gradient = frame.use(frame.first), read_alike(frame, gradient, "the gradient")
    op.mean = read_floats(frame, statistics, "statistics", (4 if is_measured else 2, count))
    op.inverse_deviation = op.mean + count
    if is_measured:
        op.weight = op.mean + 2 * count
    else:
        op.weight = read_floats(frame, weight, "weight", (count,))
    mask_shape = ((op.channels.rows * count + 7) // 8,)
    op.mask = <uint8_t*>frame.use(frame.read(mask, "the mask", mask_shape, cpp.DType.u8))
    op.in_gradient, op.residual_gradient = room_for(frame, 0), room_for(frame, 3)
    op.weight_gradient, op.bias_gradient = <float*>room_for(frame, 1), <float*>room_for(frame, 2)
    with nogil:
        frame.call.get().launch(op)
