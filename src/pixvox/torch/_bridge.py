"""Operations under PyTorch: one autograd Function for all of them, and the rule for autocast."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pixvox import _core
from pixvox._core import are_plain, as_nchw, as_nhwc, cast_inputs
from pixvox._ops import Arrays, Operation, Spec, is_compiling
from pixvox._ops.operation import input_gradients, require_differentiable
from pixvox.errors import ArgumentError
from pixvox.torch._compilation import traced_by_operators
from pixvox.torch._custom_ops import TRACED_TYPES, call_operator, spec_of
from pixvox.torch._direct_function import direct_apply
from pixvox.torch._precision import autocast_dtype


def _run(operation: Operation, inputs: tuple[Any, ...], out: Any = None) -> tuple[Any, ...]:
    is_real = are_plain(inputs) or TRACED_TYPES.isdisjoint(map(type, inputs))
    return (_core.run if is_real else call_operator)(operation, inputs, out)


class PixvoxOperation(torch.autograd.Function):
    """Inputs are cast and permuted in here, which spares autograd a node for each step.

    Autograd itself casts a gradient to the dtype of its input.
    """

    @staticmethod
    def forward(ctx: Any, call: list[Any], *inputs: Any) -> tuple[Any, ...]:
        """The auxiliary results take the place of what `call` holds."""
        operation, dtype, is_nchw, remake = call
        first = inputs[0]
        inputs = cast_inputs(operation, inputs, dtype, is_nchw) if dtype else inputs
        inputs = as_nhwc(inputs) if is_nchw else inputs
        if are_plain(inputs):
            results = _core.run(operation, inputs)
        else:
            results = _run(operation, inputs := _as_tensors(operation, inputs))
        saved = operation.saved(inputs, results)
        # Autocast may have made a rounded copy, which `remake` would not give.
        if remake is not None and saved[0] is first:
            ctx.save_for_backward(*saved[1:])
        else:
            ctx.save_for_backward(*saved)
            remake = None
        if operation.takes_absent_gradients:
            ctx.set_materialize_grads(False)
        ctx.call = operation, is_nchw, _core.shapes_of(inputs), remake
        n_main = len(results) - operation.n_auxiliary
        call[:] = results[n_main:]
        return as_nchw(results[:n_main]) if is_nchw else results[:n_main]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        operation, is_nchw, shapes, remake = ctx.call
        # `once_differentiable` would not do: it skips its error when the incoming gradient is a
        # constant, or when only some gradients are asked for, and the missing terms count as 0.
        if torch.is_grad_enabled() and (order := operation.lacked_derivatives):
            part = operation.name.partition("_")[0]
            raise ArgumentError(
                f"create_graph is set, but pixvox.{part} has no {order} derivatives"
            )
        gradients = as_nhwc(gradients) if is_nchw else gradients
        wanted, saved = ctx.needs_input_grad[1:], ctx.saved_tensors
        if remake is not None:
            saved = remake(), *saved
            # What it is made from is dropped when the saved tensors are.
            if not torch._C._autograd._get_current_graph_task_keep_graph():
                ctx.call = operation, is_nchw, shapes, None
        found = input_gradients(operation, gradients, saved, shapes, wanted)
        return None, *(as_nchw(found) if is_nchw else found)


_apply_function = direct_apply(PixvoxOperation)


def _as_tensors(operation: Operation, inputs: Arrays) -> tuple[Any, ...]:
    """Autograd saves only tensors, and other frameworks' arrays may stand beside them."""
    tensors = list(inputs)
    for index, array in enumerate(inputs):
        if array is not None and not isinstance(array, Tensor):
            name, _, _, is_updated, _ = _core.declared_input(operation.inputs, index)
            if not is_updated:
                source = _core.as_argument(array, name)
                tensors[index] = _core.copy_beside(source, torch.empty(0, device=source.device))
    return tuple(tensors)


@traced_by_operators
def apply(
    operation: Operation,
    inputs: tuple[Any, ...],
    out: Any,
    is_nchw: bool = False,
    remake: Callable[[], object] | None = None,
) -> tuple[Any, ...]:
    """With `is_nchw`, tensors of four axes have their channels on axis 1, in and out.

    `remake` is for an operation that saves its first input first. The backward pass calls it for
    that input, or something that stands for it, and the input itself is not kept.
    """
    dtype = autocast_dtype(inputs[0]) if operation.follows_autocast and out is None else None
    wanted = _core.wanted_gradients(inputs)
    if wanted is None or operation.ignores_gradients:
        inputs = inputs if wanted is None else tuple(map(detached, inputs))
        inputs = cast_inputs(operation, inputs, dtype, is_nchw) if dtype else inputs
        results = _run(operation, as_nhwc(inputs) if is_nchw else inputs, out)
        return as_nchw(results) if is_nchw else results
    if out is not None or True in wanted[operation.n_differentiable :]:
        require_differentiable(operation, wanted, out)
    if torch._C._are_functorch_transforms_active():
        raise ArgumentError("pixvox's operations do not work under torch.func's transforms")
    call = [operation.for_backward(), dtype, is_nchw, remake]
    return (*_apply_function(call, *inputs), *call)


def apply_to_nchw(operation: Operation, *inputs: Any) -> tuple[Any, ...]:
    """`pixvox._ops.apply` for the layers, whose images are shaped (N, C, H, W)."""
    if is_compiling():
        from pixvox.torch import _graph

        return _graph.apply(operation.name, operation.settings, inputs, None, True)
    return apply(operation, inputs, None, True)


def detached(array: Any) -> Any:
    return array.detach() if isinstance(array, Tensor) else array


def inspected(tensor: Tensor, name: str) -> Spec | _core.Array:
    is_traced = type(tensor) in TRACED_TYPES
    return spec_of(tensor) if is_traced else _core.as_argument(tensor.detach(), name)
