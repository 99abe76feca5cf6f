"""A custom operator and its fake for each operation, which torch.compile and export record.

An operator takes the inputs, then the settings as JSON text, and the symbolic sizes that the text
refers to. It cannot return None, so it leaves such a result out or returns an empty one.
"""

import functools
import json
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import pixvox.detect
import pixvox.fields._sequential
import pixvox.rays
import pixvox.sparse  # noqa: F401  (these declare their operations on import)
from pixvox import _core
from pixvox._ops import Arrays, Input, Operation, Spec
from pixvox._ops.operation import OPERATIONS, declared_results, require_shape
from pixvox.errors import ArgumentTypeError
from pixvox.torch._compilation import HAS_OPERATORS
from pixvox.torch._precision import dtype_name

_operators: dict[str, Callable[..., Sequence[Tensor]]] = {}
# A graph's sparse maps, which must last for as long as it may run.
_maps: dict[str, object] = {}


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tuple(tensor.shape), dtype_name(tensor.dtype))


def _encoded(operation: Operation) -> tuple[str, list[Any]]:
    sizes: list[Any] = []

    def encode(value: Any) -> Any:
        if isinstance(value, torch.SymInt):
            sizes.append(value)
            return {"size": len(sizes) - 1}
        if isinstance(value, torch.SymFloat | torch.SymBool):
            return float(value) if isinstance(value, torch.SymFloat) else bool(value)
        # The name is random, so a graph that another process cached never finds a map here.
        known = (handle for handle, each in _maps.items() if each is value)
        handle = next(known, None) or uuid.uuid4().hex
        _maps[handle] = value
        return {"map": handle}

    return json.dumps(operation.settings, default=encode), sizes


def _decoded(name: str, text: str, sizes: Sequence[Any]) -> Operation:
    def decode(value: Any) -> Any:
        if isinstance(value, dict):
            return sizes[value["size"]] if "size" in value else _maps[value["map"]]
        return tuple(map(decode, value)) if isinstance(value, list) else value

    return OPERATIONS[name](*decode(json.loads(text)))


_decoded_once = functools.lru_cache(maxsize=4096)(_decoded)


def _results_of(operation: Operation, inputs: Arrays) -> Any:
    return declared_results(operation, [None if x is None else spec_of(x) for x in inputs])


def _parameter(index: int, declared: Input) -> str:
    if declared.repeats:
        return f"Tensor[] input{index}"
    written = f"(a{index}!)" if declared.updated else ""
    return f"Tensor{written}{'?' * declared.optional} input{index}"


def _define(kind: type[Operation]) -> None:
    updated = [f"input{i}" for i, declared in enumerate(kind.inputs) if declared.updated]
    parameters = ", ".join(_parameter(*each) for each in enumerate(kind.inputs))
    # PyTorch cannot trace an operator that writes to an input and returns a list.
    returns = f"({', '.join(['Tensor'] * (1 + kind.n_auxiliary))})" if updated else "Tensor[]"

    def packed(results: Arrays, like: Tensor) -> Any:
        if not updated:
            return [result for result in results if result is not None]
        filled = tuple(like.new_empty(0) if result is None else result for result in results)
        return filled if kind.n_auxiliary else filled[0]

    def run(*arguments: Any) -> Any:
        *inputs, text, sizes = arguments
        inputs = inputs[0] if kind.inputs[0].repeats else inputs
        operation = _decoded_once(kind.name, text, tuple(sizes))
        return packed(_core.run(operation, tuple(inputs)), inputs[0])

    def fake(*arguments: Any) -> Any:
        *inputs, text, sizes = arguments
        inputs = inputs[0] if kind.inputs[0].repeats else inputs
        results = [
            spec and inputs[0].new_empty(spec[0], dtype=getattr(torch, spec[1]))
            for spec in _results_of(_decoded(kind.name, text, sizes), inputs)
        ]
        return packed(results, inputs[0])

    schema = f"({parameters}, str settings, SymInt[] sizes) -> {returns}"
    operator = torch.library.custom_op(
        f"pixvox::{kind.name}", run, mutates_args=updated, schema=schema
    )
    operator.register_fake(fake)
    _operators[kind.name] = operator


def call_operator(operation: Operation, inputs: Arrays, out: Any) -> tuple[Any, ...]:
    specs = _results_of(operation, inputs)
    given = [list(inputs)] if operation.inputs[0].repeats else inputs
    returned = _operators[operation.name](*given, *_encoded(operation))
    tensors = [returned] if isinstance(returned, Tensor) else list(returned)
    if len(tensors) == len(specs):
        tensors = [tensor for tensor, spec in zip(tensors, specs, strict=True) if spec is not None]
    results = [None if spec is None else tensors.pop(0) for spec in specs]
    return tuple(map(_copied, results, _core.outputs_for(out, specs)))


def _copied(result: Any, target: Tensor | None) -> Any:
    if target is None:
        return result
    if target.dtype != result.dtype:
        expected = dtype_name(result.dtype)
        raise ArgumentTypeError(f"out is {dtype_name(target.dtype)}; expected {expected}")
    require_shape(spec_of(target), "out", tuple(result.shape))
    return target.copy_(result)


TRACED_TYPES: frozenset[type] = frozenset()
if HAS_OPERATORS:
    from torch._subclasses.fake_tensor import FakeTensor
    from torch._subclasses.functional_tensor import FunctionalTensor

    TRACED_TYPES = frozenset([FakeTensor, FunctionalTensor])
    for _kind in OPERATIONS.values():
        _define(_kind)
