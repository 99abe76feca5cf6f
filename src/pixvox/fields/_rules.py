"""What values an option may take. A rule checks a value and returns its canonical form."""

import math
import numbers
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from pixvox.errors import ConfigError

Rule: TypeAlias = Callable[[str, Any], Any]

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def refusal(name: str, value: object, expected: str) -> ConfigError:
    return ConfigError(f"{name} is {reprlib.repr(value)}; expected {expected}")


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def whole(low: int, high: int) -> Callable[[str, Any], int]:
    def check(name: str, value: Any) -> int:
        if not (is_whole(value) and low <= value <= high):
            raise refusal(name, value, f"a whole number from {low} to {high}")
        return int(value)

    return check


def real(
    expected: str = "a finite number", holds: Callable[[float], bool] = math.isfinite
) -> Callable[[str, Any], float]:
    """Kernels see real options as float32, so that is the value that has to pass `holds`."""

    def check(name: str, value: Any) -> float:
        finite = is_number(value) and abs(value) <= _LARGEST_FLOAT32
        if not (finite and holds(float(np.float32(value)))):
            raise refusal(name, value, expected)
        return float(value)

    return check


def folded(name: object) -> str:
    return name.casefold().replace(" ", "") if isinstance(name, str) else ""


def json_object(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise refusal(name, value, "a JSON object")
    return dict(value)


def one_of(*choices: int | str | bool) -> Rule:
    """Strings match whatever their case and spaces."""

    def check(name: str, value: Any) -> int | str | bool:
        for choice in choices:
            if isinstance(choice, str):
                if isinstance(value, str) and folded(value) == folded(choice):
                    return choice
            elif isinstance(value, numbers.Integral | np.bool_) and value == choice:
                return choice
        *others, last = map(repr, choices)
        raise refusal(name, value, f"{', '.join(others)} or {last}" if others else last)

    return check


def optional(rule: Rule) -> Rule:
    return lambda name, value: None if value is None else rule(name, value)


finite = real()
positive = real("a positive, finite number", lambda value: value > 0)
not_negative = real("a finite number of at least 0", lambda value: value >= 0)
decay_rate = real("a number from 0 up to, but not including, 1", lambda value: 0 <= value < 1)
flag = one_of(False, True)
