"""Sends a call straight to its kernels, or through whatever is following its arrays."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from pixvox import _core
from pixvox._ops.operation import Operation, Spec
from pixvox.errors import TracedArrayError

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")

# Each has `apply`, `detached` and `inspected`, and is imported when its arrays first arrive.
_BRIDGES = {
    "torch": "pixvox.torch._bridge",
    "jax": "pixvox.jax._bridge",
    "tape": "pixvox._ops.tape",
}


@functools.cache
def _bridge(follower: str) -> Any:
    return importlib.import_module(_BRIDGES[follower])


def is_compiling() -> bool:
    """Whether torch.compile is reading this code. It cannot look into the bindings."""
    return getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)()


def apply(operation: Operation, *inputs: Any, out: Any = None) -> tuple[Any, ...]:
    """Return all the results. `out` is an array for the first, or a tuple for the first few."""
    if is_compiling():
        from pixvox.torch import _graph

        return _graph.apply(operation.name, operation.settings, inputs, out, False)
    follower = _core.follower_of(inputs, operation.follows_autocast)
    run = _core.run if follower is None else _bridge(follower).apply
    return run(operation, inputs, out)


def detached(array: Any) -> Any:
    """Return the same values, as a constant."""
    if is_compiling():
        return array.detach()
    follower = _core.follower_of((array,), False)
    return array if follower is None else _bridge(follower).detached(array)


def inspected(array: Any, name: str) -> Spec | _core.Array:
    """For the shape, dtype and device of any array. One that is being traced has no device."""
    if is_compiling():
        return Spec(tuple(array.shape), str(array.dtype).removeprefix("torch."))
    follower = _core.follower_of((array,), False)
    inspect = _core.as_argument if follower is None else _bridge(follower).inspected
    return inspect(array, name)


def with_own_code(wrapper: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
    """torch.compile limits recompiles per code object, which a decorator's wrappers would share."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=wrapper.__name__)
    return wrapper


def sized_by_data(
    name: str, remedy: str = "call it beforehand"
) -> Callable[[Callable[_Given, _Result]], Callable[_Given, _Result]]:
    """Mark a function whose work is sized by its arrays' values, so that no graph can hold it."""
    message = f"{name} cannot be traced, since a size depends on the data; {remedy}"

    def decorate(function: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
        @functools.wraps(function)
        def call(*arguments: _Given.args, **options: _Given.kwargs) -> _Result:
            if is_compiling():
                from pixvox.torch import _graph

                return _graph.outside_graph(function, arguments, options, message)
            try:
                return function(*arguments, **options)
            except TracedArrayError:
                raise TracedArrayError(message) from None

        return with_own_code(call)

    return decorate
