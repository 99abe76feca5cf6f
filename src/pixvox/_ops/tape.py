"""Recording operations with no framework: to differentiate them, or to run them again."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from pixvox import _core
from pixvox._ops import dispatch
from pixvox._ops.operation import (
    Arrays,
    Flags,
    Operation,
    Spec,
    declared_results,
    input_gradients,
    require_differentiable,
)
from pixvox.errors import ArgumentError, TracedArrayError

_serials = itertools.count()
_SERIAL = operator.attrgetter("serial")


def _refuse(*arguments: object, **options: object) -> NoReturn:
    raise ArgumentError(
        "vjp follows pixvox's operations alone, and would lose this gradient; "
        "take the array's .value where a constant is meant"
    )


class Followed(_core.Placeholder):
    """An array on a tape. It takes part in nothing but operations, so no gradient is dropped."""

    def __init__(self, tape: "Tape", spec: Spec, value: Any = None) -> None:
        self.tape, self.spec, self.value = tape, spec, value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.spec.dtype if self.value is None else self.value.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __dlpack_device__(self) -> NoReturn:
        if self.value is None:
            raise TracedArrayError("an array is being traced, and this call needs its values")
        _refuse()

    __array__ = __dlpack__ = __getitem__ = __neg__ = __pow__ = __matmul__ = __rmatmul__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = _refuse
    __hash__ = object.__hash__


class _Step(NamedTuple):
    operation: Operation
    inputs: Arrays
    results: Arrays


class _GradientStep(NamedTuple):
    """`results` leaves out the auxiliary ones, and `saved` is what the backward pass takes."""

    operation: Operation
    inputs: Arrays
    wanted: Flags
    results: Arrays
    saved: Arrays


class Tape:
    """The operations that have been applied to its `Followed` arrays, in order."""

    def __init__(self) -> None:
        self.serial = next(_serials)

    def holds(self, array: object) -> bool:
        return isinstance(array, Followed) and array.tape is self

    def record(self, operation: Operation, inputs: Arrays, out: Any) -> tuple[Any, ...]:
        raise NotImplementedError


class GradientTape(Tape):
    """It computes as it records, and can then run backwards."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_GradientStep] = []
        self.is_open = True

    def close(self) -> list[_GradientStep]:
        """Return the steps. They refer to the tape, and a cycle would keep all their arrays."""
        steps, self.steps, self.is_open = self.steps, [], False
        return steps

    def follow(self, array: Any) -> Followed:
        known = dispatch.inspected(array, "an array")
        return Followed(self, Spec(known.shape, known.dtype, known.device), array)

    def record(self, operation: Operation, inputs: Arrays, out: Any) -> tuple[Any, ...]:
        wanted = [self.holds(array) for array in inputs]
        values = [
            array.value if held else array for array, held in zip(inputs, wanted, strict=True)
        ]
        if operation.ignores_gradients or not self.is_open:
            return dispatch.apply(operation, *values, out=out)
        require_differentiable(operation, wanted, out)
        operation = operation.for_backward()
        made = dispatch.apply(operation, *values)
        count = len(made) - operation.n_auxiliary
        results = [None if array is None else self.follow(array) for array in made[:count]]
        saved = operation.saved(values, made)
        self.steps.append(_GradientStep(operation, inputs, wanted, results, saved))
        return *results, *made[count:]

    def pull_back(
        self, steps: list[_GradientStep], output: Followed, gradient: Any, sources: Arrays
    ) -> tuple[Any, ...]:
        dispatch.inspected(gradient, "gradient")
        found = {id(output): gradient}
        for operation, inputs, wanted, results, saved in reversed(steps):
            if found.keys().isdisjoint(map(id, results)):
                continue
            gradients = [_gradient_of(result, found) for result in results]
            constants = [None if array is None else dispatch.detached(array) for array in saved]
            shapes = [None if array is None else _shape_of(array) for array in inputs]
            parts = input_gradients(operation, gradients, constants, shapes, wanted)
            for array, part in zip(inputs, parts, strict=True):
                if part is not None:
                    earlier = found.get(id(array))
                    found[id(array)] = part if earlier is None else _core.add_arrays(earlier, part)
        return tuple(map(found.get, map(id, sources)))


def _shape_of(array: Any) -> tuple[int, ...]:
    return (array.spec if isinstance(array, Followed) else dispatch.inspected(array, "")).shape


def _gradient_of(result: Followed | None, found: dict[int, Any]) -> Any:
    if result is None or id(result) in found:
        return found.pop(id(result), None)
    zeros = _core.zeros(result.shape, result.spec.dtype)
    return _core.copy_beside(zeros, dispatch.detached(result))


class Program(Tape):
    """It records from shapes alone, and computes when it is run."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self.sources: list[Followed] = []

    def source(self, spec: Spec) -> Followed:
        self.sources.append(Followed(self, spec))
        return self.sources[-1]

    def record(self, operation: Operation, inputs: Arrays, out: Any) -> tuple[Any, ...]:
        specs = declared_results(
            operation, [None if each is None else each.spec for each in inputs]
        )
        results = tuple(spec and Followed(self, Spec(*spec)) for spec in specs)
        self.steps.append(_Step(operation, [*inputs, out], results))
        return results

    def run(self, arrays: Arrays, output: Followed, apply: Callable[..., Sequence[Any]]) -> Any:
        """Return the value of `output`, with `arrays` for the sources."""
        values = dict(zip(map(id, self.sources), arrays, strict=True))
        for operation, given, results in self.steps:
            *inputs, out = (values.get(id(each)) for each in given)
            made = zip(results, apply(operation, tuple(inputs), out), strict=True)
            values.update((id(result), value) for result, value in made if result is not None)
        return values[id(output)]


def apply(operation: Operation, inputs: Arrays, out: Any) -> tuple[Any, ...]:
    """The newest tape records first. Its values may be followed by an older one."""
    tapes = [array.tape for array in inputs if isinstance(array, Followed)]
    return max(tapes, key=_SERIAL).record(operation, inputs, out)


def detached(array: Followed) -> Any:
    return array if array.value is None else dispatch.detached(array.value)


def inspected(array: Followed, name: str) -> Spec:
    return array.spec
