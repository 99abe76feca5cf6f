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


cdef Frame frame_on(source, Array array, str name):
    # Kernels and cuDNN move a pack at a time.
    return open_frame(source, array, name, cpp.pack_bytes)


cdef Frame frame_for_activations(source, str name, tuple shape):
    cdef Array array = checked_real(source, name, shape)
    require_channels_last(array, name)
    if array.native.view.ndim < 2 or array.native.view.shape[array.native.view.ndim - 1] == 0:
        raise ArgumentError(f"{name} has shape {array.shape}; expected rows of 1 or more channels")
    return frame_on(source, array, name)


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


cdef void* new_room(Frame frame, tuple shape, cpp.DType dtype, bint is_wanted=True) except? NULL:
    return frame.use(frame.make(shape, dtype, is_wanted))


cdef float* read_floats(Frame frame, source, str name, tuple shape) except? NULL:
    return <float*>frame.use(frame.read(source, name, shape, cpp.DType.f32))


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
    if size_of(array, 0) == 0:
        raise ArgumentError("offsets is empty; expected one more than there are images")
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


cdef Frame frame_for_logits(logits, bint anchors_last):
    shape = head_shape("images", "anchors", "classes", anchors_last)
    cdef Array array = checked_real(logits, "logits", shape)
    if size_of(array.native, 2 - anchors_last) == 0:
        raise ArgumentError(f"logits has shape {array.shape}; expected at least one class")
    return frame_on(logits, array, "logits")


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


cdef detect.Window window_of(tuple shape, tuple kernel, tuple settings) except *:
    """`shape` is the input's. `settings` are the pairs of stride, padding and dilation."""
    cdef detect.Axis axes[2]
    stride, padding, dilation = settings
    for i in range(2):
        size, span = shape[1 + i], (kernel[i] - 1) * dilation[i] + 1
        if size == 0 or span > size + 2 * padding[i]:
            raise ArgumentError(
                f"a kernel of {kernel} with dilation {dilation} is larger than the input, whose "
                f"height and width are {shape[1:3]} with padding {padding}"
            )
        outputs = (size + 2 * padding[i] - span) // stride[i] + 1
        axes[i] = detect.Axis(size, outputs, kernel[i], stride[i], padding[i], dilation[i])
    return detect.Window(shape[0], axes[0], axes[1])


cdef tuple output_shape(const detect.Window& window, channels):
    return window.images, window.y.outputs, window.x.outputs, channels
