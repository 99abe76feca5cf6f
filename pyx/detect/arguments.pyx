# The kinds of array that the detection calls take. Numbers arrive checked, from pixvox.detect.
from libc.stdint cimport int32_t, int64_t

from cpp cimport core as cpp
from cpp cimport detect

cdef enum:
    MAX_AXIS = 1 << 30

cdef tuple NHWC = ("images", "height", "width", "channels")


cdef Array checked(source, str name, tuple shape):
    cdef Array array = import_array(source, name)
    require_shape(array, name, shape)
    for axis in range(array.native.view.ndim):
        if array.native.view.shape[axis] > MAX_AXIS:
            raise ArgumentError(f"{name} has shape {array.shape}; expected axes of at most 2**30")
    return array


cdef Array checked_real(source, str name, tuple shape):
    cdef Array array = checked(source, name, shape)
    require_real(array, name)
    return array


cdef void take_first(Frame frame, Array array, str name) except *:
    # Kernels and cuDNN move a pack at a time.
    frame.alignment = cpp.pack_bytes
    frame.first = frame.take(array, name)


cdef void take_activations(Frame frame, source, str name, tuple shape) except *:
    cdef Array array = checked_real(source, name, shape)
    require_channels_last(array, name)
    if array.native.view.ndim < 2 or array.native.view.shape[array.native.view.ndim - 1] == 0:
        raise ArgumentError(f"{name} has shape {array.shape}; expected rows of 1 or more channels")
    take_first(frame, array, name)


cdef void require_channels_last(Array array, str name) except *:
    """PyTorch's `channels_last` changes the strides alone, and would be read along wrong axes."""
    cdef cpp.View* view = &array.native.view
    if (
        view.ndim == 4
        and view.strides[1] == 1
        and view.strides[3] == view.shape[1] > 1
        and view.strides[2] == view.shape[1] * view.shape[3]
        and not array.native.is_contiguous()
    ):
        raise ArgumentError(
            f"{name} has shape {array.shape} and its channels on axis 1; "
            "expected them last: pass it permuted by (0, 2, 3, 1)"
        )


cdef inline int64_t size_of(const cpp.Array& array, int axis) noexcept:
    return array.view.shape[axis]


cdef detect.Reals reals_of(Frame frame, const cpp.Array& array) except *:
    return detect.Reals(frame.use(array), array.view.dtype)


cdef cpp.Array read_rounded(Frame frame, source, str name, tuple shape) except *:
    """Any floating-point array, in f32."""
    cdef Array array = checked(source, name, shape)
    require_floating(array, name)
    cdef cpp.Array taken = frame.take(array, name)
    if taken.view.dtype != cpp.DType.f32:
        with nogil:
            taken = frame.call.get().cast(taken, cpp.DType.f32)
    return taken


cdef detect.Box* read_boxes(Frame frame, source, str name, tuple shape) except? NULL:
    return <detect.Box*>frame.use(read_rounded(frame, source, name, shape))


cdef cpp.Array read_integers(Frame frame, source, str name, tuple shape) except *:
    cdef Array array = checked(source, name, shape)
    if array.native.view.dtype not in (cpp.DType.i32, cpp.DType.i64):
        raise ArgumentTypeError(f"{name} is {array.dtype}; expected int32 or int64")
    return frame.take(array, name)


cdef detect.Integers integers_of(Frame frame, const cpp.Array& array) except *:
    return detect.Integers(frame.use(array), array.view.dtype == cpp.DType.i64)


cdef detect.Ragged read_batch(Frame frame, offsets, int64_t capacity, count="images + 1") except *:
    if offsets is None:
        return detect.Ragged(detect.Integers(NULL, False), 1, capacity)
    cdef cpp.Array array = read_integers(frame, offsets, "offsets", (count,))
    if not array.device().is_gpu():
        require_rising(array, capacity)
    return detect.Ragged(integers_of(frame, array), size_of(array, 0) - 1, capacity)


cdef void require_rising(const cpp.Array& offsets, int64_t capacity) except *:
    cdef int64_t i, offset, least = 0
    cdef bint is_wide = offsets.view.dtype == cpp.DType.i64
    for i in range(size_of(offsets, 0)):
        offset = (<int64_t*>offsets.view.data)[i] if is_wide else (<int32_t*>offsets.view.data)[i]
        if not least <= offset <= capacity:
            raise ArgumentError(
                f"offsets[{i}] is {offset}; expected {least} to {capacity}, the number of boxes"
            )
        least = offset


cdef tuple head_shape(images, anchors, channels, bint anchors_last):
    return (images, channels, anchors) if anchors_last else (images, anchors, channels)


cdef detect.Head head_of(Frame frame, const cpp.Array& array, bint anchors_last) except *:
    return detect.Head(
        reals_of(frame, array), size_of(array, 0), size_of(array, 1 + anchors_last),
        size_of(array, 2 - anchors_last), anchors_last,
    )


cdef detect.Head take_logits(Frame frame, logits, bint anchors_last) except *:
    shape = head_shape("images", "anchors", "classes", anchors_last)
    cdef Array array = checked_real(logits, "logits", shape)
    if size_of(array.native, 2 - anchors_last) == 0:
        raise ArgumentError(f"logits has shape {array.shape}; expected at least one class")
    take_first(frame, array, "logits")
    return head_of(frame, frame.first, anchors_last)


cdef detect.Head read_deltas(Frame frame, deltas, const detect.Head& logits) except *:
    shape = head_shape(logits.images, logits.anchors, 4, logits.anchors_last)
    cdef cpp.Array array = frame.take(checked_real(deltas, "deltas", shape), "deltas")
    return head_of(frame, array, logits.anchors_last)


cdef detect.Coding coding_of(tuple numbers) except *:
    centre_variance, size_variance, max_log_scale, clip_to = numbers
    height, width = clip_to or (0, 0)
    return detect.Coding(
        centre_variance, size_variance, max_log_scale, clip_to is not None, width, height
    )


cdef detect.Window window_of(
    const cpp.Array& x, const cpp.Array& y, tuple kernel, tuple spacing
) except *:
    """`spacing` is the pairs of stride, padding and dilation that lead from `x` to `y`."""
    cdef detect.Axis axes[2]
    stride, padding, dilation = spacing
    for i in range(2):
        axes[i] = detect.Axis(
            size_of(x, 1 + i), size_of(y, 1 + i), kernel[i], stride[i], padding[i], dilation[i]
        )
    return detect.Window(size_of(x, 0), axes[0], axes[1])
