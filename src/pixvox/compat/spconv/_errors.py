"""pixvox's errors, which can also be caught as what the original raises."""

from pixvox.errors import ArgumentError


class ArgumentAssertionError(ArgumentError, AssertionError):
    """A wrong argument that the original asserts against."""


class ArgumentRuntimeError(ArgumentError, RuntimeError):
    """A wrong argument that the original's native code refuses."""
