from cpython.exc cimport PyErr_SetObject
from libcpp cimport bool as cbool
from libcpp.string cimport string

from cpp cimport core as cpp


cdef cbool call_compiler(
    void* compiler, const string& source, int capability, cbool is_requested, string& code
) noexcept with gil:
    cdef bytes result
    try:
        result = (<object>compiler)(source, capability, is_requested)
        code.assign(<const char*>result, <size_t>len(result))
        return True
    except BaseException as error:
        failure = error
    # The exception stays set while C++ unwinds, and reaches the caller as it is.
    PyErr_SetObject(type(failure), failure)
    return False


def set_compiler(compiler):
    cpp.use_compiler(compiler, call_compiler)


cdef cbool call_finder(void* finder, string& path) noexcept with gil:
    cdef bytes result
    try:
        result = (<object>finder)()
        path.assign(<const char*>result, <size_t>len(result))
        return True
    except BaseException as error:
        failure = error
    PyErr_SetObject(type(failure), failure)
    return False


def set_blas_finder(finder):
    cpp.use_blas_finder(finder, call_finder)
