"""How an operation's backward pass is reached: by `vjp`, or by a framework's own autograd."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from pixvox._core import Array, add_arrays, as_argument
from pixvox.errors import ArgumentError


class Operation:
    """One call, from arrays to an array. An argument may be None."""

    # What `backward` reads. The rest is not kept for it.
    reads_inputs: ClassVar[bool] = False
    reads_output = False

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def backward(
        self, gradient: Any, inputs: Sequence[Any], output: Any, wanted: Sequence[bool]
    ) -> Sequence[Any]:
        raise NotImplementedError


class _Step(NamedTuple):
    operation: Operation
    inputs: Sequence[Any]
    output: Any


class Tape:
    """Arrays are known by identity, so it holds on to all that it has seen."""

    def __init__(self, sources: Sequence[Any]) -> None:
        self.sources = sources
        self.followed = {id(source) for source in sources}
        self.steps: list[_Step] = []

    def record(self, operation: Operation, inputs: Sequence[Any], output: Any) -> None:
        if any(id(array) in self.followed for array in inputs):
            self.followed.add(id(output))
            self.steps.append(_Step(operation, inputs, output))

    def pull_back(self, output: Any, gradient: Any) -> tuple[Any, ...]:
        inspected(gradient, "gradient")
        found = {id(output): gradient}
        for step in reversed(self.steps):
            if id(step.output) not in found:
                continue
            wanted = [id(array) in self.followed for array in step.inputs]
            inputs = [detached(array) for array in step.inputs]
            parts = step.operation.backward(found.pop(id(step.output)), inputs, step.output, wanted)
            for array, part, is_wanted in zip(step.inputs, parts, wanted, strict=True):
                if is_wanted:
                    earlier = found.get(id(array))
                    found[id(array)] = part if earlier is None else add_arrays(earlier, part)
        return tuple(found.get(id(source)) for source in self.sources)


def _refuse(operation: Operation, *inputs: Any) -> Any:
    raise ArgumentError("an argument requires a gradient; import pixvox.torch to follow it")


tapes: contextvars.ContextVar[tuple[Tape, ...]] = contextvars.ContextVar("pixvox_tapes", default=())
_with_autograd: Callable[..., Any] = _refuse


def set_autograd(apply_with_autograd: Callable[..., Any]) -> None:
    global _with_autograd
    _with_autograd = apply_with_autograd


def apply(operation: Operation, *inputs: Any) -> Any:
    for array in inputs:
        if getattr(array, "requires_grad", False):
            return _with_autograd(operation, *inputs)
    return run_on_tapes(operation, *inputs)


def run_on_tapes(operation: Operation, *inputs: Any) -> Any:
    """The forward pass, recorded by every `vjp` in progress."""
    output = operation.forward(*inputs)
    for tape in tapes.get():
        tape.record(operation, inputs, output)
    return output


def detached(array: Any) -> Any:
    return array.detach() if getattr(array, "requires_grad", False) else array


def inspected(array: Any, name: str) -> Array:
    """For the shape, dtype and device of any framework's array."""
    return as_argument(detached(array), name)
