# Loops over a call's tensors for pixvox.torch's bridge. In Python they cost microseconds a call.


def are_plain(tuple arrays):
    """Whether each is None, or a tensor of no subclass but Parameter."""
    for array in arrays:
        if array is not None and not (is_tensor(array) and is_plain_tensor(array)):
            return False
    return True


def wanted_gradients(tuple arrays):
    """Return whether autograd follows each array, or None if it follows none."""
    wanted = [is_tensor(array) and array.requires_grad for array in arrays]
    return wanted if True in wanted and is_grad_enabled() else None


def shapes_of(tuple arrays):
    return [array.shape if is_tensor(array) else None for array in arrays]


cdef inline bint is_image(array) except -1:
    return is_tensor(array) and array.ndim == 4


cdef dict castable_names = {}


def cast_inputs(operation, tuple inputs, dtype, bint is_nchw):
    """Round the inputs that the operation names to autocast's `dtype`."""
    if not castable_names:
        castable_names.update({getattr(torch, n): n for n in ("float32", "float16", "bfloat16")})
    names = [castable_names.get(each.dtype) if is_tensor(each) else None for each in inputs]
    cdef list cast = list(inputs)
    cdef int index
    for index, is_rounded in enumerate(operation.rounded_by_autocast(names)):
        each = inputs[index]
        if is_rounded and names[index] is not None and each.dtype is not dtype:
            if is_nchw and is_image(each):
                cast[index] = each.to(dtype, memory_format=torch.channels_last)
            else:
                cast[index] = each.to(dtype=dtype)
    return tuple(cast)


def as_nhwc(arrays):
    return tuple([
        each.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1)
        if is_image(each) else each
        for each in arrays
    ])


def as_nchw(arrays):
    # Once detached, it is no view to autograd, which would forbid changing it in place.
    return tuple([each.permute(0, 3, 1, 2).detach() if is_image(each) else each for each in arrays])
