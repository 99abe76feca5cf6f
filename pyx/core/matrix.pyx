from libc.stdint cimport int64_t

from cpp cimport core as cpp


cdef Array matrix_argument(source, str name):
    cdef Array array = import_array(source, name)
    if array.native.view.ndim != 1:
        require_shape(array, name, ("rows", "columns"))
    return array


cdef Array writable_matrix(source, str name):
    cdef Array array = matrix_argument(source, name)
    if array.native.read_only:
        raise ArgumentError(f"{name} is read-only; expected a writable array")
    mark_written(source)
    return array


def one_hot_rows(out, int64_t column, double value):
    cdef Array matrix = writable_matrix(out, "out")
    if not 0 <= column < matrix.shape[-1]:
        raise ArgumentError(f"column is {column}; expected 0 to {matrix.shape[-1] - 1}")
    cdef cpp.Stream stream = stream_for(matrix.native.device(), (matrix,))
    with nogil:
        cpp.one_hot_rows(matrix.native, column, value, stream)


def scale(values, double factor):
    cdef Array matrix = writable_matrix(values, "values")
    cdef cpp.Stream stream = stream_for(matrix.native.device(), (matrix,))
    with nogil:
        cpp.scale(matrix.native, factor, stream)


def trim_and_cast(source, out):
    cdef Array wide = matrix_argument(source, "source"), narrow = writable_matrix(out, "out")
    require_device(narrow, "out", wide.native.device())
    require_shape(narrow, "out", (*wide.shape[:-1], "columns"))
    if narrow.shape[-1] > wide.shape[-1]:
        raise ArgumentError(f"out has shape {narrow.shape}; expected at most {wide.shape}")
    if narrow.native.overlaps(wide.native):
        raise ArgumentError("out overlaps source; expected separate memory")
    cdef cpp.Stream stream = stream_for(wide.native.device(), (wide, narrow))
    with nogil:
        cpp.trim_and_cast(wide.native, narrow.native, stream)
