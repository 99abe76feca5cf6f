"""Autograd for eager calls. A Function costs the host a quarter of what an operator does."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pixvox.errors import ArgumentError, ArgumentTypeError
from pixvox.torch._passes import DTYPES, Passes

_has_warned = False


def _beyond_second_order(what: str, is_strict: bool) -> None:
    global _has_warned
    if is_strict:
        raise ArgumentError(f"pixvox cannot differentiate {what}")
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            f"pixvox cannot differentiate {what}, and treats it as constant", stacklevel=2
        )


def _zeros_where_needed(ctx: Any, *tensors: Tensor | None) -> list[Tensor | None]:
    needs = zip(tensors, ctx.needs_input_grad, strict=False)
    return [
        torch.zeros_like(tensor) if tensor is not None and needed else None
        for tensor, needed in needs
    ]


def as_real(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"x is of type {type(x).__name__}; expected a Tensor")
    return x if x.dtype in DTYPES else x.float()


class Forward(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        params: Tensor,
        max_level: Tensor | None,
        passes: Passes,
        is_strict: bool,
    ) -> Tensor:
        working = passes.working(params)
        y, context = passes.forward(x, working, max_level)
        ctx.save_for_backward(x, params, working, max_level, context)
        ctx.passes, ctx.is_strict = passes, is_strict
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, params, working, max_level, context = ctx.saved_tensors
        wanted = ctx.needs_input_grad[0], ctx.needs_input_grad[1] and params.numel() > 0
        if torch.is_grad_enabled():
            of_x, of_params = _Backward.apply(  # type: ignore[no-untyped-call]
                x, params, gradient, working, max_level, context, wanted, ctx.passes, ctx.is_strict
            )
        else:
            of_x, of_params = ctx.passes.backward(x, working, max_level, gradient, *wanted, context)
        # DistributedDataParallel waits for a gradient of every parameter, empty or not.
        if ctx.needs_input_grad[1] and not wanted[1]:
            of_params = torch.empty_like(params)
        return of_x, of_params, None, None, None


class _Backward(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        params: Tensor,
        gradient: Tensor,
        working: Tensor,
        max_level: Tensor | None,
        context: Tensor | None,
        wanted: tuple[bool, bool],
        passes: Passes,
        is_strict: bool,
    ) -> tuple[Tensor | None, Tensor | None]:
        ctx.save_for_backward(x, params, gradient, working, max_level)
        ctx.passes, ctx.is_strict = passes, is_strict
        ctx.set_materialize_grads(False)
        return passes.backward(x, working, max_level, gradient, *wanted, context)

    @staticmethod
    def backward(ctx: Any, direction: Tensor | None, of_param_gradient: Tensor | None) -> Any:
        x, params, gradient, working, max_level = ctx.saved_tensors
        if of_param_gradient is not None:
            _beyond_second_order("the gradient of the parameters", ctx.is_strict)
        if direction is None:
            results = _zeros_where_needed(ctx, x, params, gradient)
        else:
            results = _SecondOrder.apply(  # type: ignore[no-untyped-call]
                x,
                params,
                gradient,
                direction,
                None,
                working,
                max_level,
                ctx.needs_input_grad[:3],
                ctx.passes,
                ctx.is_strict,
            )
        return *results, *[None] * 6


class _SecondOrder(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        params: Tensor,
        gradient: Tensor,
        direction: Tensor,
        extra: Tensor | None,
        working: Tensor,
        max_level: Tensor | None,
        wanted: tuple[bool, bool, bool],
        passes: Passes,
        is_strict: bool,
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        ctx.save_for_backward(x, params, gradient, direction, extra)
        ctx.is_strict = is_strict
        return passes.second_order(x, working, max_level, gradient, direction, extra, *wanted)

    @staticmethod
    def backward(ctx: Any, *_: Tensor | None) -> Any:
        _beyond_second_order("a second derivative", ctx.is_strict)
        return *_zeros_where_needed(ctx, *ctx.saved_tensors), *[None] * 5


class ValueAndGradient(Function):
    """Its backward pass takes both results' gradients through the model at once."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, params: Tensor, max_level: Tensor | None, passes: Passes, output: int
    ) -> tuple[Tensor, Tensor | None]:
        working, one_hot = passes.working(params), passes.one_hot(x, output)
        y, context = passes.forward(x, working, max_level)
        ctx.save_for_backward(x, params, one_hot, working, max_level)
        ctx.passes = passes
        return y, passes.backward(x, working, max_level, one_hot, True, False, context)[0]

    @staticmethod
    def backward(ctx: Any, of_value: Tensor, direction: Tensor) -> Any:
        x, params, one_hot, working, max_level = ctx.saved_tensors
        wanted = *ctx.needs_input_grad[:2], False
        of_x, of_params, _ = _SecondOrder.apply(  # type: ignore[no-untyped-call]
            x, params, one_hot, direction, of_value, working, max_level, wanted, ctx.passes, True
        )
        return of_x, of_params, None, None, None
