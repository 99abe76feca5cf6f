"""Autograd for eager calls of a fused network. What no kernel computes, PyTorch's layers do."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pixvox import _core
from pixvox.fields._sequential import SequentialBackward, SequentialForward, SequentialSecondOrder
from pixvox.torch._autograd import is_used

_ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "None": lambda x, _: x,
    "ReLU": lambda x, _: x.relu(),
    "LeakyReLU": functional.leaky_relu,
    "Softplus": functional.softplus,
    "Sigmoid": lambda x, _: x.sigmoid(),
    "Tanh": lambda x, _: x.tanh(),
    "SiLU": lambda x, _: functional.silu(x),
    "ELU": functional.elu,
    "GELU": lambda x, _: functional.gelu(x),
    "TanhGELU": lambda x, _: functional.gelu(x, approximate="tanh"),
}


def _unfused(forward: SequentialForward, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    dtype = getattr(torch, forward.precision.replace("tfloat", "float"))
    remaining = (parameter.to(dtype) for parameter in parameters)
    x = x.to(dtype)
    with torch.autocast(x.device.type, enabled=False):
        for (_, _, has_bias, name), constant in zip(forward.layers, forward.constants, strict=True):
            x = functional.linear(x, next(remaining), next(remaining) if has_bias else None)
            x = _ACTIVATIONS[name](x, constant)
    return x.to(getattr(torch, forward.dtype))


def _gradients_of(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor],
    upstream: Sequence[Tensor | None],
) -> Sequence[Tensor | None]:
    """Partial derivatives, though one input may depend on another. They are differentiable."""
    is_differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        aliases = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        results = zip(function(*aliases), upstream, strict=True)
        outputs, weights = zip(*[pair for pair in results if pair[1] is not None], strict=True)
        return torch.autograd.grad(
            outputs, aliases, weights, create_graph=is_differentiable, allow_unused=True
        )


def _unfused_backward(
    forward: SequentialForward, x: Tensor, gradient: Tensor, *parameters: Tensor
) -> Any:
    return _gradients_of(
        lambda x, *parameters: [_unfused(forward, x, parameters)], (x, *parameters), [gradient]
    )


def _wanted(ctx: Any) -> tuple[bool, ...]:
    return tuple([node is not None and is_used(node) for node, _ in ctx.next_functions])


class _FusedForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forward: SequentialForward, *inputs: Tensor) -> Any:
        ctx.save_for_backward(*inputs)
        ctx.operation = forward
        return _core.run(forward, inputs)[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, *parameters = ctx.saved_tensors
        forward, inputs = ctx.operation, (x, gradient, *parameters)
        # Under vmap, as in `jacobian(..., vectorize=True)`, a gradient has no storage.
        if not torch._C._has_storage(gradient):
            return None, *_unfused_backward(forward, *inputs)
        backward = SequentialBackward(
            forward.layers, forward.constants, forward.precision, _wanted(ctx)
        )
        if torch.is_grad_enabled():
            return None, *_FusedBackward.apply(forward, backward, *inputs)  # type: ignore[no-untyped-call]
        return None, *_core.run(backward, inputs)


# `Function.apply` spends microseconds in Python, all for torch.func, before it calls this.
fused_forward: Any = super(torch.autograd.Function, _FusedForward).apply


class _FusedBackward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, forward: SequentialForward, backward: SequentialBackward, *inputs: Tensor
    ) -> Any:
        ctx.save_for_backward(*inputs)
        ctx.operation = forward
        ctx.set_materialize_grads(False)
        return _core.run(backward, inputs)

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None, *of_parameters: Tensor | None) -> Any:
        forward, inputs = ctx.operation, ctx.saved_tensors
        if all(each is None for each in of_parameters):
            if direction is None:
                return (None,) * (2 + len(inputs))
            if not torch.is_grad_enabled() and torch._C._has_storage(direction):
                second = SequentialSecondOrder(
                    forward.layers, forward.constants, forward.precision, _wanted(ctx)
                )
                return None, None, *_core.run(second, (*inputs[:2], direction, *inputs[2:]))
        gradients = _gradients_of(
            lambda *given: _unfused_backward(forward, *given), inputs, (direction, *of_parameters)
        )
        return None, None, *gradients
