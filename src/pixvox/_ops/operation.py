"""What an operation declares. The bridges to PyTorch, JAX and `vjp` need nothing else."""

import dataclasses
import re
import sys
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from typing_extensions import Self, dataclass_transform

from pixvox import _core
from pixvox.errors import ArgumentError

Shape: TypeAlias = tuple[int, ...]
Shapes: TypeAlias = Sequence[Any]
Arrays: TypeAlias = Sequence[Any]
Flags: TypeAlias = Sequence[bool]
# Each result's shape and dtype, or None for one that is not computed.
Results: TypeAlias = tuple[tuple[Shape, str] | None, ...]


class Spec(NamedTuple):
    """What is known of an array without its values. Under torch.compile, sizes may be symbols."""

    shape: Shape
    dtype: str
    device: str | None = None


class Input(_core.DeclaredInput):
    """One array that an operation takes.

    Args:
        name: What errors call it.
        axes: Their names. Their number is checked before `Operation.results` is asked.
        differentiable: `Operation.backward` returns its gradient. These inputs come first.
        optional: It may be None. The first input never is.
        updated: It is written in place, if `Operation.updates` holds.
        repeats: It is the only input, and stands for any number of arrays.
    """

    def __init__(
        self,
        name: str,
        axes: tuple[str | int, ...] | None = None,
        *,
        differentiable: bool = False,
        optional: bool = False,
        updated: bool = False,
        repeats: bool = False,
    ) -> None:
        super().__init__(name, axes, optional, updated, repeats)
        self.differentiable = differentiable


OPERATIONS: dict[str, type["Operation"]] = {}


@dataclass_transform()
class Operation:
    """A function from arrays to arrays. A subclass is a dataclass of its checked settings.

    Settings are numbers, strings, tuples of those, and sparse maps. They never change once set.
    A backward pass is made of operations too, so it compiles and jits as the forward pass does.
    """

    name: ClassVar[str]
    inputs: ClassVar[tuple[Input, ...]]
    # How many of the last results only serve the backward pass, and have no gradient.
    n_auxiliary: ClassVar[int] = 0
    # Whether it takes arrays that require a gradient and returns constants, as NMS does.
    ignores_gradients: ClassVar[bool] = False
    follows_autocast: ClassVar[bool] = False
    # The derivatives that differentiating `backward` would give, or "" if that can be done.
    lacked_derivatives: ClassVar[str] = "second"
    # Whether `backward` takes None for an unused result's gradient, which spares filling it with 0.
    takes_absent_gradients: ClassVar[bool] = False
    # Derived from `inputs`.
    n_differentiable: ClassVar[int]
    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        # Not `frozen`, whose constructor would add a microsecond to every call.
        dataclasses.dataclass(unsafe_hash=True)(cls)
        part = cls.__module__.split(".")[1]
        cls.name = part + re.sub("[A-Z]", r"_\g<0>", cls.__name__).lower()
        count = sum(declared.differentiable for declared in cls.inputs)
        cls.n_differentiable = sys.maxsize if count and cls.inputs[0].repeats else count
        OPERATIONS[cls.name] = cls

    def results(self, *inputs: Any, **_: Any) -> Results:
        """Return each result's shape and dtype, given a `Spec` or None for each input.

        The bindings trust it, so it refuses inputs whose shapes would make it wrong.
        """
        raise NotImplementedError

    def forward(self, frame: _core.Frame, /) -> None:
        """Call the binding, which checks the frame's inputs and fills its results."""
        raise NotImplementedError

    def for_backward(self) -> Self:
        """Return the variant to run when a backward pass may follow."""
        return self

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        """Return the arrays that `backward` needs. No others are kept for it."""
        return ()

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        """Return the gradients of the differentiable inputs, from those of the results.

        `shapes` and `wanted` have an entry for each input. One that is not wanted may be None.
        """
        raise NotImplementedError

    def rounded_by_autocast(self, dtypes: Sequence[str | None]) -> Flags:
        """Say which inputs autocast casts to 16 bits, if `follows_autocast` is set."""
        return [True] * len(dtypes)

    @property
    def updates(self) -> bool:
        return True

    @property
    def settings(self) -> list[Any]:
        return [getattr(self, name) for name in self.__match_args__]


def like(array: Spec) -> tuple[Shape, str]:
    return array.shape, array.dtype


def require_shape(array: Spec, name: str, shape: Shape) -> None:
    if array.shape != shape:
        raise ArgumentError(f"{name} has shape {array.shape}; expected {shape}")


def declared_results(operation: Operation, specs: Sequence[Spec | None]) -> Results:
    """`Operation.results` for inputs that are being traced, after the checks that it relies on."""
    for index, spec in enumerate(specs):
        name, axes, is_optional, _, _ = _core.declared_input(operation.inputs, index)
        if spec is None and not is_optional:
            _core.as_argument(None, name)
        if spec is not None and axes is not None:
            _core.require_axes(spec.shape, name, axes)
    return operation.results(*specs)


def require_differentiable(operation: Operation, wanted: Flags, out: object = None) -> None:
    """Refuse a call that would lose one of the `wanted` gradients."""
    for index in range(operation.n_differentiable, len(wanted)):
        if wanted[index]:
            name = _core.declared_input(operation.inputs, index)[0]
            raise ArgumentError(f"{name} requires a gradient, which would be lost; detach it")
    if out is not None:
        raise ArgumentError("out is given, but an argument requires a gradient; leave out one")


def input_gradients(
    operation: Operation, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags
) -> list[Any]:
    """Return the gradient of every input, or None where it is not wanted."""
    found = operation.backward(gradients, saved, shapes, wanted)
    return [found[index] if is_wanted else None for index, is_wanted in enumerate(wanted)]
