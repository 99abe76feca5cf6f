from libcpp.vector cimport vector

from cpp cimport core as cpp
from cpp cimport detect

from pixvox._arguments import integer


cdef anchors_in_all(list shapes, tuple anchors_per_cell, tuple widths):
    if len(widths) > detect.max_joined_parts:
        raise ArgumentError(
            f"there are {len(widths)} widths; expected at most {detect.max_joined_parts}"
        )
    for level, (shape, anchors) in enumerate(zip(shapes, anchors_per_cell)):
        if shape[0] != shapes[0][0] or shape[3] < sum(widths) * anchors:
            raise ArgumentError(
                f"heads[{level}] has shape {shape}; "
                f"expected {shapes[0][0]} images and {sum(widths) * anchors} channels or more"
            )
    return sum([shape[1] * shape[2] * n for shape, n in zip(shapes, anchors_per_cell)])


cdef void move_heads(
    Frame frame, vector[cpp.Array]& heads, vector[cpp.Array]& parts, tuple anchors_per_cell,
    bint joins,
) except *:
    cdef detect.MoveHead op
    op.dtype, op.joins, op.first_anchor = frame.first.view.dtype, joins, 0
    op.images, op.anchors = size_of(parts[0], 0), size_of(parts[0], 2)
    op.n_parts = parts.size()
    for part in range(parts.size()):
        op.parts[part], op.widths[part] = frame.use(parts[part]), size_of(parts[part], 1)
    for level in range(heads.size()):
        op.head, op.channels = frame.use(heads[level]), size_of(heads[level], 3)
        op.cells = size_of(heads[level], 1) * size_of(heads[level], 2)
        op.anchors_per_cell = anchors_per_cell[level]
        with nogil:
            frame.call.get().launch(op)
        op.first_anchor += op.cells * op.anchors_per_cell


def join_heads(tuple heads, tuple anchors_per_cell, tuple widths):
    cdef Frame frame = frame_for_activations(heads[0], "heads[0]", NHWC)
    cdef cpp.DType dtype = frame.first.view.dtype
    cdef vector[cpp.Array] taken = vector[cpp.Array](1, frame.first), parts
    for level in range(1, len(heads)):
        name = f"heads[{level}]"
        array = checked(heads[level], name, NHWC)
        require_channels_last(array, name)
        taken.push_back(frame.read(array, name, NHWC, dtype))
    shapes = [tuple(taken[level].shape()) for level in range(taken.size())]
    anchors = anchors_in_all(shapes, anchors_per_cell, widths)
    for width in widths:
        parts.push_back(frame.make((shapes[0][0], width, anchors), dtype))
    move_heads(frame, taken, parts, anchors_per_cell, True)
    return frame.finish()


def join_heads_backward(tuple gradients, list shapes, tuple anchors_per_cell):
    axes = ("images", "width", "anchors")
    arrays = [checked_real(each, f"gradients[{i}]", axes) for i, each in enumerate(gradients)]
    widths = tuple([integer(each.shape[1], "a gradient's width", 1) for each in arrays])
    anchors = anchors_in_all(shapes, anchors_per_cell, widths)
    cdef Frame frame = frame_on(gradients[0], arrays[0], "gradients[0]")
    cdef cpp.DType dtype = frame.first.view.dtype
    cdef vector[cpp.Array] heads, parts
    for i, (array, width) in enumerate(zip(arrays, widths)):
        parts.push_back(frame.read(array, f"gradients[{i}]", (shapes[0][0], width, anchors), dtype))
    for shape in shapes:
        heads.push_back(frame.make(shape, dtype))
    move_heads(frame, heads, parts, anchors_per_cell, False)
    return frame.finish()
