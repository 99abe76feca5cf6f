"""pixvox's argument errors, made assertion errors too, since the original checks with `assert`."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pixvox import _arguments, errors

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")

# Calls that a network makes at every step catch these in place, which is free. A decorator is not.
REFUSALS = errors.ArgumentError, errors.ArgumentTypeError

COORDINATE_MANAGER_DIFFERENT_ERROR = (
    "the operands have different coordinate managers; expected the same one"
)
COORDINATE_KEY_DIFFERENT_ERROR = "the operands have different keys; expected the same one"


class ArgumentError(errors.ArgumentError, AssertionError):
    """An argument has the wrong value, shape or device."""


class ArgumentTypeError(errors.ArgumentTypeError, AssertionError):
    """An argument has the wrong type or dtype."""


def as_assertion(error: Exception) -> Exception:
    """Return one of `REFUSALS` as the error of the same name here."""
    if type(error) not in REFUSALS:
        return error
    kind = ArgumentError if isinstance(error, ValueError) else ArgumentTypeError
    return kind(*error.args).with_traceback(error.__traceback__)


def wrong_type(name: str, value: object, expected: str) -> Exception:
    return as_assertion(_arguments.wrong_type(name, value, expected))


def asserting(function: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
    """Make what `pixvox.sparse` refuses within `function` an assertion error too."""

    @functools.wraps(function)
    def call(*arguments: _Given.args, **options: _Given.kwargs) -> _Result:
        try:
            return function(*arguments, **options)
        except REFUSALS as error:
            raise as_assertion(error) from None

    return call
