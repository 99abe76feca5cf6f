from cpython.ref cimport PyObject

from cpp cimport core as cpp

from pixvox.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConfigError,
    DeviceError,
    OutOfMemoryError,
)

# In the order of ErrorKind.
cdef tuple error_classes = (
    ArgumentError, ArgumentTypeError, ConfigError, DeviceError, OutOfMemoryError
)
cpp.error_classes = <PyObject*>error_classes


cdef object wrong_type(str name, value, str expected):
    return ArgumentTypeError(f"{name} is of type {type(value).__name__}; expected {expected}")
