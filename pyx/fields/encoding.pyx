cimport cython
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from cpp cimport fields


cdef Encoding wrap_encoding(shared_ptr[fields.Encoding] native):
    cdef Encoding encoding = Encoding.__new__(Encoding, from_native)
    encoding.native = native
    return encoding


@cython.final
cdef class Encoding:
    """The structure of an encoding, for a `Module`. Options are trusted."""

    cdef shared_ptr[fields.Encoding] native

    def __cinit__(self, key=None):
        if key is not from_native:
            raise ArgumentTypeError("make an Encoding with grid, basis or composite")

    @staticmethod
    def grid(int n_inputs, dict options not None):
        return wrap_encoding(fields.make_grid(n_inputs, options))

    @staticmethod
    def basis(int n_inputs, dict options not None):
        return wrap_encoding(fields.make_basis(n_inputs, options))

    @staticmethod
    def composite(int n_inputs, int reduction, list children not None):
        """Each child comes with the first input that it reads."""
        cdef vector[fields.CompositeChild] placed
        placed.resize(len(children))
        for index, (encoding, first_input) in enumerate(children):
            placed[index].encoding = (<Encoding?>encoding).native
            placed[index].first_input = first_input
        return wrap_encoding(fields.make_composite(n_inputs, <fields.Reduction>reduction, placed))
