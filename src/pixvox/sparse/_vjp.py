"""Backward passes without a framework."""

from collections.abc import Callable
from typing import TypeVar

from pixvox._typing import ArrayT
from pixvox.errors import ArgumentError
from pixvox.sparse._derivatives import Tape, tapes
from pixvox.sparse._field import TensorField
from pixvox.sparse._tensor import SparseTensor

ResultT = TypeVar("ResultT")


def vjp(
    function: Callable[..., ResultT], *arrays: ArrayT
) -> tuple[ResultT, Callable[[ArrayT], tuple[ArrayT | None, ...]]]:
    """Call ``function(*arrays)``, and return its result and its backward pass.

    The result is a tensor, a field or an array. The backward pass takes the gradient of its
    features and returns that of each array, or None for one that it does not depend on. Only
    pixvox.sparse's own operations are followed: whatever else is done to an array makes a constant.
    """
    if len({id(array) for array in arrays}) < len(arrays):
        raise ArgumentError("an array is given twice; expected distinct ones")
    tape = Tape(arrays)
    outer = tapes.set((*tapes.get(), tape))
    try:
        result = function(*arrays)
    finally:
        tapes.reset(outer)
    output = result.features if isinstance(result, SparseTensor | TensorField) else result
    if id(output) not in tape.followed:
        raise ArgumentError(
            "the result does not come from the arrays by pixvox.sparse's operations alone"
        )
    return result, lambda gradient: tape.pull_back(output, gradient)
