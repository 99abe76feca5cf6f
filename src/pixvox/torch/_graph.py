"""What torch.compile reads in place of the bindings. It is imported only while that runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.symbolic_convert import InstructionTranslator

from pixvox._ops.operation import OPERATIONS, Arrays
from pixvox.errors import TracedArrayError
from pixvox.torch import _bridge
from pixvox.torch._compilation import HAS_OPERATORS

_Result = TypeVar("_Result")
_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])


def opaque(function: _FunctionT) -> _FunctionT:
    """The graph holds a call of `function`, which later runs on fake tensors and finds operators.

    Before there are operators, the graph breaks there.
    """
    wrap: Any = torch.compiler.allow_in_graph if HAS_OPERATORS else torch.compiler.disable
    marked: _FunctionT = wrap(function)
    return marked


def while_compiling(function: _FunctionT) -> _FunctionT:
    """`function` runs once, on constants, and the graph holds its result."""
    marked: _FunctionT = torch.compiler.assume_constant_result(function)
    return marked


@opaque
def apply(name: str, settings: list[Any], inputs: Arrays, out: Any, nchw: bool) -> tuple[Any, ...]:
    return _bridge.apply(OPERATIONS[name](*settings), tuple(inputs), out, nchw)


@while_compiling
def constant(read: Callable[..., _Result], *arguments: Any) -> _Result:
    return read(*arguments)


@while_compiling
def _traces_one_graph() -> bool:
    return bool(InstructionTranslator.current_tx().one_graph)


def inlined_or_eager(function: _FunctionT) -> _FunctionT:
    """After a graph break, `function` runs as plain Python, and is not compiled on its own.

    That would happen once for each function passed to it, and soon reach the recompile limit.
    """
    skip_code(function.__code__)
    return function


@inlined_or_eager
def must_be_one_graph() -> bool:
    return HAS_OPERATORS and torch.compiler.is_dynamo_compiling() and _traces_one_graph()


@while_compiling
def _refuse(message: str) -> None:
    raise TracedArrayError(message)


def _call(function: Callable[..., Any], arguments: Sequence[Any], options: Any) -> Any:
    return function(*arguments, **options)


_call_eagerly: Any = torch.compiler.disable(_call)


@inlined_or_eager
def outside_graph(
    function: Callable[..., _Result],
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    reason: str,
) -> _Result:
    """Break the graph for a call, or with fullgraph=True, say why it cannot be in it."""
    if must_be_one_graph():
        _refuse(reason)
    result: _Result = _call_eagerly(function, arguments, options)
    return result
