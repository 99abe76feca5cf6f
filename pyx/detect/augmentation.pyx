from libc.stdint cimport int64_t
from libcpp cimport bool as cbool

from cpp cimport core as cpp
from cpp cimport detect

cdef tuple LAYOUTS = ("NCHW", "NHWC")


cdef Frame frame_for_images(images, bint channels_last, channels="channels"):
    shape = (*NHWC[:3], channels) if channels_last else (NHWC[0], channels, *NHWC[1:3])
    cdef Array array = checked(images, "images", shape)
    if channels_last:
        require_channels_last(array, "images")
    return frame_on(images, array, "images")


cdef cbool* draw_flips(Frame frame, tuple draw) except? NULL:
    cdef detect.DrawFlips op
    op.probability, op.seed, counter = draw
    op.images, op.counter.data = size_of(frame.first, 0), NULL
    op.flips = <cbool*>new_room(frame, (op.images,), cpp.DType.boolean)
    if isinstance(counter, int):
        op.count = counter
    else:
        # It is written where it lies.
        frame.alignment = 1
        op.counter = integers_of(frame, read_integers(frame, counter, "counter", (1,)))
        require_updatable(counter, "counter", frame.first)
    with nogil:
        frame.call.get().launch(op)
    return op.flips


def flip_images(images, boxes, offsets, layout, float width, flips, tuple draw):
    """Return images, boxes and, if they were drawn from (probability, seed, counter), flips."""
    cdef bint channels_last = choice_of(layout, "layout", LAYOUTS)
    cdef Frame frame = frame_for_images(images, channels_last)
    cdef detect.FlipImages op
    count, first, second, third = frame.first.shape()
    cdef int64_t size = cpp.info(frame.first.view.dtype).size
    op.images, op.lines = count, first if channels_last else first * second
    op.pixel_bytes = third * size if channels_last else size
    op.line_bytes = op.pixel_bytes * (second if channels_last else third)
    op.source, op.to = frame.use(frame.first), frame.use(frame.make_like(frame.first))

    cdef detect.FlipBoxes mirror
    cdef cpp.Array corners
    mirror.batch.capacity = 0
    if boxes is not None:
        corners = read_rounded(frame, boxes, "boxes", ("boxes", 4))
        mirror.batch = read_batch(
            frame, import_array(offsets, "offsets"), size_of(corners, 0), count + 1
        )
    mirror.source, mirror.width = <detect.Box*>frame.use(corners), width
    mirror.to = <detect.Box*>frame.use(frame.make_like(corners, boxes is not None))

    if draw is None:
        op.flips = <cbool*>frame.use(
            frame.read(import_array(flips, "flips"), "flips", (count,), cpp.DType.boolean)
        )
    else:
        op.flips = draw_flips(frame, draw)
    mirror.flips = op.flips
    with nogil:
        frame.call.get().launch(op)
        frame.call.get().launch(mirror)
    return frame.finish()


def colour_matrices(dict settings, float centre, like):
    """`settings` are brightness, contrast, saturation and hue: floats, or arrays of one length."""
    cdef Frame frame = frame_beside(like)
    cdef detect.Setting read[4]
    cdef cpp.Array values
    shape = ("images",)
    for i, (name, setting) in enumerate(settings.items()):
        if isinstance(setting, float):
            read[i].values.data, read[i].value = NULL, setting
        else:
            values = read_rounded(frame, setting, name, shape)
            read[i].values, shape = reals_of(frame, values), tuple(values.shape())
    cdef detect.BuildColourMatrices op
    op.brightness, op.contrast, op.saturation, op.hue = read[0], read[1], read[2], read[3]
    is_batch = shape != ("images",)
    op.centre, op.images = centre, shape[0] if is_batch else 1
    op.matrices = <float*>new_room(frame, (*shape, 4, 4) if is_batch else (4, 4), cpp.DType.f32)
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()[0]


def transform_colours(images, matrix, layout, dtype, int channels):
    cdef detect.TransformColours op
    op.channels_last = choice_of(layout, "layout", LAYOUTS)
    cdef Frame frame = frame_for_images(images, op.channels_last, 3)
    op.source, op.from_dtype = frame.use(frame.first), frame.first.view.dtype
    cdef cpp.DType to = cpp.DType.f32 if op.from_dtype == cpp.DType.u8 else op.from_dtype
    if not is_real(to):
        raise ArgumentTypeError(
            f"images is {dtype_names[<int>to]}; expected uint8, float16, bfloat16 or float32"
        )
    if dtype is not None:
        to = parse_dtype(dtype)
        if not is_real(to):
            raise ArgumentTypeError(f"dtype is {dtype!r}; expected float16, bfloat16 or float32")
    shape = list(frame.first.shape())
    shape[3 if op.channels_last else 1] = op.to_channels = channels
    op.images, op.pixels = shape[0], shape[2] * shape[1 if op.channels_last else 3]
    cdef Array given = import_array(matrix, "matrix")
    op.matrix_stride = 16 if given.native.view.ndim > 2 else 0
    batch = (op.images,) if op.matrix_stride else ()
    op.matrices = <float*>frame.use(read_rounded(frame, given, "matrix", (*batch, 4, 4)))
    op.to = reals_of(frame, frame.make(tuple(shape), to))
    with nogil:
        frame.call.get().launch(op)
    return frame.finish()[0]
