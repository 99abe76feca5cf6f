# Running an operation that pixvox._ops declares, on arrays that no framework is following.
from cpp cimport core as cpp


cdef class Placeholder:
    """Stands for an array while its operations are recorded."""


cdef class DeclaredInput:
    """The part of `pixvox._ops.Input` that every call reads."""

    cdef readonly str name
    cdef readonly tuple axes
    cdef readonly bint optional, updated, repeats

    def __init__(self, str name, tuple axes, bint optional, bint updated, bint repeats):
        self.name, self.axes = name, axes
        self.optional, self.updated, self.repeats = optional, updated, repeats

    cdef str name_at(self, int index):
        return f"{self.name}[{index}]" if self.repeats else self.name


def follower_of(tuple arrays, bint follows_autocast):
    """Return "tape", "torch" or "jax" if that has to see a call on these arrays, or else None."""
    cdef bint has_tensor = False
    follower = None
    for array in arrays:
        if array is None or type(array) is Array:
            continue
        if is_tensor(array):
            has_tensor = True
            if follower is None and (
                not is_plain_tensor(array) or (array.requires_grad and is_grad_enabled())
            ):
                follower = "torch"
        elif isinstance(array, Placeholder):
            return "tape"
        elif is_from(array, "jax.core", "Tracer"):
            follower = "jax"
    if follower is None and has_tensor and follows_autocast and torch._C._is_any_autocast_enabled():
        return "torch"
    return follower


def declared_input(tuple declared, int index):
    """Return the name and axes of input `index`, and if it is optional, updated and repeated."""
    cdef DeclaredInput found = declared[min(index, len(declared) - 1)]
    return found.name_at(index), found.axes, found.optional, found.updated, found.repeats


cdef bint has_axes(int count, tuple axes) except -1:
    return count == len(axes) or (count >= len(axes) - 1 and starts_open(axes))


cpdef void require_axes(tuple shape, str name, tuple axes) except *:
    """Check the number of axes. A first "..." stands for any leading ones."""
    if not has_axes(len(shape), axes):
        expected = str(axes).replace("'", "")
        raise ArgumentError(f"{name} has shape {shape}; expected {expected}")


cdef list import_inputs(operation, tuple inputs):
    """An input that is updated in place stays as it is, since its framework has to be told."""
    cdef tuple declared = operation.inputs
    cdef bint are_constant = is_tensor(inputs[0]) and (
        not is_grad_enabled() or operation.ignores_gradients
    )
    cdef list arrays = list(inputs)
    cdef Array array
    cdef DeclaredInput each
    cdef int index, last = len(declared) - 1
    for index, source in enumerate(inputs):
        each = declared[min(index, last)]
        if each.updated or (each.optional and source is None):
            continue
        arrays[index] = array = import_array(source, each.name_at(index), True, are_constant)
        if each.axes is not None and not has_axes(array.native.view.ndim, each.axes):
            require_axes(array.shape, each.name_at(index), each.axes)
    return arrays


cpdef tuple outputs_for(out, tuple specs):
    """Return an array or None for each result. `out` is one array, or those of the first few."""
    cdef tuple given = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    if len(given) > len(specs):
        raise ArgumentError(f"out has {len(given)} arrays; expected at most {len(specs)}")
    for index, (array, spec) in enumerate(zip(given, specs)):
        if array is not None and spec is None:
            raise ArgumentError(f"out[{index}] is given for a result that is not computed")
    return given + (None,) * (len(specs) - len(given))


cdef void import_outputs(Frame frame, tuple out) except *:
    cdef list others = [import_array(each, "input") for each in frame.inputs if each is not None]
    cdef Array array
    frame.out, frame.copies = list(out), []
    for index, source in enumerate(out):
        if source is None:
            continue
        name = "out" if len(out) == 1 else f"out[{index}]"
        shape, dtype = frame.specs[index]
        frame.out[index] = array = typed_argument(source, name, shape, parse_dtype(dtype))
        require_device(array, name, frame.stream.device)
        require_output(source, array, name, others)
        others.append(array)


def run(operation, tuple inputs, out=None):
    """Return all the results, in the array type of the first input or as given in `out`."""
    cdef list arrays = import_inputs(operation, inputs)
    cdef tuple specs = operation.results(*arrays)
    cdef Array first = arrays[0], source, target
    cdef Frame frame = begin_frame(inputs[0], first)
    frame.inputs, frame.specs, frame.results = arrays, specs, [None] * len(specs)
    # A traceback would keep the call open, since `forward` holds the frame.
    try:
        if is_tensor(frame.like):
            require_no_tracer()
            frame.tensor_dtype = dtype_names[<int>first.native.view.dtype]
        if out is None:
            operation.forward(frame)
            return frame.finish()
        out = outputs_for(out, specs)
        import_outputs(frame, out)
        operation.forward(frame)
        for source, target in frame.copies:
            with nogil:
                cpp.copy(source.native, target.native, frame.stream)
        return tuple([made if given is None else given for made, given in zip(frame.finish(), out)])
    finally:
        frame.close()
