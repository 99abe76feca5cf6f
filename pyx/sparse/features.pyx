# The passes over features that need no kernel map.
from libc.stdint cimport int64_t

from cpp cimport core as cpp
from cpp cimport sparse

# In the order of the enumeration.
OPERATORS = ("add", "subtract", "multiply", "divide")


cdef Frame frame_for_features(features, str name, rows="rows"):
    cdef Array array = import_array(features, name)
    require_floating(array, name)
    require_shape(array, name, (rows, "channels"))
    return open_frame(features, array, name)


cdef inline int64_t channels_of(Frame frame) noexcept:
    return frame.first.view.shape[1]


def combine(operator, left, RowMap left_rows, right, RowMap right_rows, gradient=None):
    """Return the result alone, or with `gradient`, the gradients of both operands."""
    cdef sparse.Operands operands
    operands.op = <sparse.Operator>choice_of(operator, "operator", OPERATORS)
    left_length = "rows"
    if left_rows is not None:
        left_length = left_rows.native.n_in()
    elif right_rows is not None:
        left_length = right_rows.native.n_out()
    cdef Frame frame = frame_for_features(left, "features", left_length)
    cdef cpp.DType dtype = frame.first.view.dtype
    rows = frame.first.view.shape[0] if left_rows is None else left_rows.native.n_out()
    operands.left = frame.first
    operands.right = frame.read(
        right, "the second operand",
        (rows if right_rows is None else right_rows.native.n_in(), channels_of(frame)), dtype,
    )
    if left_rows is not None:
        operands.left_rows = left_rows.native
    if right_rows is not None:
        operands.right_rows = right_rows.native
    cdef cpp.Array out, upstream, by_left, by_right
    if gradient is None:
        out = frame.make((rows, channels_of(frame)), dtype)
        with nogil:
            sparse.combine(operands, out, frame.call.get().scratch())
        return frame.finish()
    upstream = frame.read(gradient, "the gradient", (rows, channels_of(frame)), dtype)
    by_left, by_right = frame.make_like(operands.left), frame.make_like(operands.right)
    with nogil:
        sparse.combine_backward(operands, upstream, by_left, by_right, frame.call.get().scratch())
    return frame.finish()


def add_arrays(left, right):
    """For floating-point arrays of one shape, with any number of axes."""
    cdef Frame frame = frame_beside(left)
    cdef sparse.Operands operands
    operands.op = sparse.Operator.add
    operands.left = frame.first
    operands.right = frame.read(
        right, "a gradient", tuple(frame.first.shape()), frame.first.view.dtype
    )
    cdef cpp.Array out = cpp.as_rows(frame.make_like(frame.first), frame.stream)
    with nogil:
        sparse.combine(operands, out, frame.call.get().scratch())
    return frame.finish()[0]


def activate(kind, features, gradient=None):
    """Return f(features), or with `gradient`, the gradient of `features`."""
    cdef sparse.Nonlinearity nonlinearity = nonlinearity_of(kind)
    cdef Frame frame = frame_for_features(features, "features")
    cdef cpp.Array upstream = frame.read(
        gradient, "the gradient", tuple(frame.first.shape()), frame.first.view.dtype
    )
    cdef cpp.Array out = frame.make_like(frame.first)
    with nogil:
        sparse.activate(nonlinearity, frame.first, upstream, out, frame.call.get().scratch())
    return frame.finish()[0]


def join_columns(parts):
    cdef Frame frame = frame_beside(parts[0])
    cdef list taken = [
        wrap_array(
            frame.read(
                part, "features", (frame.first.view.shape[0], "channels"), frame.first.view.dtype
            )
        )
        for part in parts
    ]
    cdef cpp.Array out = frame.make(
        (frame.first.view.shape[0], sum([part.shape[1] for part in taken])), frame.first.view.dtype
    )
    cdef int64_t at = 0
    cdef Array array
    for array in taken:
        with nogil:
            sparse.copy_columns(
                array.native, 0, out, at, array.native.view.shape[1], frame.call.get().scratch()
            )
        at += array.native.view.shape[1]
    return frame.finish()[0]


def split_columns(features, widths):
    cdef Frame frame = frame_beside(features)
    require_shape(wrap_array(frame.first), "the gradient", ("rows", sum(widths)))
    cdef cpp.Array out
    cdef int64_t width, first = 0
    for width in widths:
        out = frame.make((frame.first.view.shape[0], width), frame.first.view.dtype)
        with nogil:
            sparse.copy_columns(frame.first, first, out, 0, width, frame.call.get().scratch())
        first += width
    return frame.finish()


cdef cpp.DType arithmetic_dtype(Frame frame) noexcept:
    return sparse.arithmetic_dtype(frame.first.view.dtype)


cdef tuple describe_norm(sparse.Norm& norm, Frame frame, RowMap groups, weight, bint is_training):
    """Return the shape of the statistics."""
    norm.is_training = is_training
    norm.layer.input = frame.first
    norm.layer.weight = frame.read(weight, "weight", (channels_of(frame),), arithmetic_dtype(frame))
    if groups is None:
        return 1, 2, channels_of(frame)
    require_shape(wrap_array(frame.first), "features", (groups.native.n_out(), "channels"))
    norm.group_of_row = groups.native
    return groups.native.n_in(), 2, channels_of(frame)


cdef cpp.Array running_statistic(
    Frame frame, source, str name, bint is_updated, const cpp.Array& other
) except *:
    if is_updated:
        require_updatable(source, name, other)
    return frame.read(source, name, (channels_of(frame),), arithmetic_dtype(frame))


def normalize(
    features, RowMap groups, weight, bias, running, bint is_training, double epsilon,
    double momentum,
):
    """Return the result and its statistics. `running` is a mean and a variance, or None."""
    cdef Frame frame = frame_for_features(features, "features")
    cdef sparse.Norm norm
    shape = describe_norm(norm, frame, groups, weight, is_training)
    norm.epsilon, norm.momentum = epsilon, momentum
    norm.layer.bias = frame.read(bias, "bias", (channels_of(frame),), arithmetic_dtype(frame))
    if running is not None:
        norm.running_mean = running_statistic(
            frame, running[0], "running_mean", is_training, frame.first
        )
        norm.running_variance = running_statistic(
            frame, running[1], "running_var", is_training, norm.running_mean
        )
    cdef cpp.Array out = frame.make_like(frame.first)
    norm.statistics = frame.make(shape, arithmetic_dtype(frame))
    with nogil:
        sparse.normalize(norm, out, frame.call.get().scratch())
    return frame.finish()


def normalize_backward(features, RowMap groups, weight, statistics, bint is_training, gradient):
    """Return the gradients of the features, the weight and the bias."""
    cdef Frame frame = frame_for_features(features, "features")
    cdef sparse.Norm norm
    cdef sparse.Layer gradients
    shape = describe_norm(norm, frame, groups, weight, is_training)
    norm.statistics = frame.read(statistics, "statistics", shape, arithmetic_dtype(frame))
    cdef cpp.Array upstream = frame.read(
        gradient, "the gradient", tuple(frame.first.shape()), frame.first.view.dtype
    )
    gradients.input = frame.make_like(frame.first)
    gradients.weight = frame.make((channels_of(frame),), arithmetic_dtype(frame))
    gradients.bias = frame.make((channels_of(frame),), arithmetic_dtype(frame))
    with nogil:
        sparse.normalize_backward(norm, upstream, gradients, frame.call.get().scratch())
    return frame.finish()
