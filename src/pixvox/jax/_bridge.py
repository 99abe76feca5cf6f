"""Operations under JAX: one primitive for all of them, and one rule for their gradients."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec, get_abstract_mesh

from pixvox import _core
from pixvox._ops import Arrays, Flags, Operation, Results, Spec
from pixvox._ops.operation import declared_results, input_gradients, require_differentiable
from pixvox.errors import ArgumentError
from pixvox.jax._stream import xla_stream

# It moved in JAX 0.8.
_enable_x64 = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]


def _given(arrays: Arrays) -> list[Any]:
    """A primitive takes and returns no None."""
    return [array for array in arrays if array is not None]


def _with_gaps(arrays: Arrays, are_present: Sequence[object]) -> tuple[Any, ...]:
    remaining = iter(arrays)
    return tuple(next(remaining) if is_present else None for is_present in are_present)


def inspected(array: Any, name: str = "") -> Spec:
    return Spec(array.shape, array.dtype.name)


def _specs(operation: Operation, inputs: Arrays) -> Results:
    return declared_results(operation, [None if x is None else inspected(x) for x in inputs])


def _abstract(*arrays: Any, operation: Operation, present: Flags) -> list[Any]:
    # Inside shard_map, the results vary over the devices as the first input does.
    whole = arrays[0].sharding.update(spec=PartitionSpec())
    return [
        arrays[0].update(
            shape=shape, dtype=jax.dtypes.canonicalize_dtype(dtype), weak_type=False, sharding=whole
        )
        for shape, dtype in _given(_specs(operation, _with_gaps(arrays, present)))
    ]


def _evaluate(*arrays: Any, operation: Operation, present: Flags) -> list[Any]:
    return _given(_core.run(operation, _with_gaps(arrays, present)))


def _lowered(*arrays: Any, operation: Operation, present: Flags) -> list[Any]:
    specs = _specs(operation, _with_gaps(arrays, present))

    def run(context: Any, out: Arrays, *buffers: Any) -> None:
        with xla_stream(context, buffers[0]):
            _core.run(operation, _with_gaps(buffers, present), _with_gaps(out, specs))

    # Kernels write int64 indices, which JAX narrows unless it is told otherwise.
    dtypes = [jax.dtypes.canonicalize_dtype(dtype) for _, dtype in _given(specs)]
    with _enable_x64(True):
        results = buffer_callback(run, [jax.ShapeDtypeStruct(*spec) for spec in _given(specs)])
        return [each.astype(dtype) for each, dtype in zip(results(*arrays), dtypes, strict=True)]


def _batched(arrays: Arrays, axes: Sequence[int | None], **static: Any) -> Any:
    """`vmap` is a loop."""
    mapped = {
        i: jnp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None
    }

    def call(parts: dict[int, Any]) -> Any:
        return _primitive.bind(*(parts.get(i, array) for i, array in enumerate(arrays)), **static)

    results = jax.lax.map(call, mapped)
    return results, [0] * len(results)


def _second_derivative(*arguments: Any, operation: Operation, present: Flags) -> NoReturn:
    part, order = operation.name.partition("_")[0], operation.lacked_derivatives or "higher"
    raise ArgumentError(f"pixvox.{part} has no {order} derivatives")


_primitive = Primitive("pixvox_operation")
_primitive.multiple_results = True
_primitive.def_abstract_eval(_abstract)
_primitive.def_impl(_evaluate)
mlir.register_lowering(_primitive, mlir.lower_fun(_lowered))
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _second_derivative


def _bind(operation: Operation, inputs: Arrays) -> tuple[Any, ...]:
    present = tuple(array is not None for array in inputs)
    specs = _specs(operation, inputs)
    return _with_gaps(_primitive.bind(*_given(inputs), operation=operation, present=present), specs)


def _forward(operation: Operation, primals: Arrays) -> Any:
    inputs = [None if primal is None else primal.value for primal in primals]
    wanted = [primal is not None and primal.perturbed for primal in primals]
    require_differentiable(operation, wanted)
    recording = operation.for_backward()
    # A higher derivative differentiates this call too.
    is_last_order = operation.lacked_derivatives == "second"
    results = (_bind if is_last_order else _differentiable)(recording, inputs)
    types = [None if array is None else jax.typeof(array) for array in inputs]
    backward = functools.partial(_backward, recording, types, wanted)
    shown = zip(results, _specs(operation, inputs), strict=True)
    return (
        tuple(None if spec is None else result for result, spec in shown),
        jax.tree_util.Partial(backward, recording.saved(inputs, results)),
    )


def _backward(
    operation: Operation, types: Arrays, wanted: Flags, saved: Arrays, cotangents: Arrays
) -> Any:
    gradients = [
        jnp.zeros(each.shape, each.dtype) if isinstance(each, SymbolicZero) else each
        for each in cotangents[: len(cotangents) - operation.n_auxiliary]
    ]
    shapes = [None if each is None else each.shape for each in types]
    found = input_gradients(operation, gradients, saved, shapes, wanted)
    return (list(map(_of_type, found, types)),)


def _of_type(gradient: Any, kind: Any) -> Any:
    if gradient is None:
        return None
    # Over explicit axes, the layout is part of the type.
    is_split = any(kind.sharding.spec)
    return (jax.sharding.reshard(gradient, kind.sharding) if is_split else gradient).astype(
        kind.dtype
    )


_differentiable = jax.custom_vjp(_bind, nondiff_argnums=(0,))
_differentiable.defvjp(
    _forward, lambda _, backward, cotangents: backward(cotangents), symbolic_zeros=True
)


def _as_jax(operation: Operation, index: int, array: Any) -> Any:
    name, _, _, is_updated, _ = _core.declared_input(operation.inputs, index)
    if is_updated and operation.updates:
        raise ArgumentError(f"{name} would be updated in place, which JAX cannot trace")
    if isinstance(array, jax.Array | np.ndarray):
        return jnp.asarray(array)
    return jnp.from_dlpack(_core.as_argument(array, name))


def _varying_alike(inputs: Arrays) -> list[Any]:
    """Then shard_map sums the gradient of an input that the devices share."""
    zero = sum(jnp.zeros_like(array, jnp.float32, ()) for array in _given(inputs))
    return [None if array is None else array + jnp.astype(zero, array.dtype) for array in inputs]


def apply(operation: Operation, inputs: Arrays, out: Any) -> tuple[Any, ...]:
    if out is not None:
        raise ArgumentError("out is given, but JAX is tracing this call; leave it out")
    arrays = [None if x is None else _as_jax(operation, i, x) for i, x in enumerate(inputs)]
    if get_abstract_mesh().manual_axes:
        arrays = _varying_alike(arrays)
    if operation.ignores_gradients:
        return _bind(operation, jax.lax.stop_gradient(arrays))
    results: tuple[Any, ...] = _differentiable(operation, arrays)
    n_main = len(results) - operation.n_auxiliary
    return (*results[:n_main], *jax.lax.stop_gradient(results[n_main:]))


def detached(array: Any) -> Any:
    return jax.lax.stop_gradient(array)
