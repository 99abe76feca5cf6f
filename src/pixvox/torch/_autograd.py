"""Autograd for eager calls. A Function costs the host a quarter of what an operator does."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pixvox.errors import ArgumentError, ArgumentTypeError
from pixvox.torch._passes import DTYPES, Passes

# A model, with its x, parameters, their working copy and max_level.
_Point = tuple[Passes, Tensor, Tensor, Tensor, Tensor | None]
_Tensors = tuple[Tensor | None, ...]


def as_real(x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"x is of type {type(x).__name__}; expected a Tensor")
    return x if x.dtype in DTYPES else x.float()


def is_used(node: Any) -> bool:
    """Whether this backward pass uses the gradient that goes to a node of the graph."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # It refuses to answer for a leaf whose gradient `autograd.grad` returns.
        return True


def _wanted(ctx: Any) -> tuple[bool, bool]:
    """Whether this backward pass needs the gradients of x and the parameters, its first inputs.

    `needs_input_grad` was fixed in the forward pass, and `autograd.grad(y, x)` uses only x's.
    """
    wants_x, wants_params = ctx.needs_input_grad[:2]
    return wants_x, wants_params and (not wants_x or is_used(ctx.next_functions[1][0]))


def _all_wanted(ctx: Any) -> tuple[bool, ...]:
    """Like `_wanted`, for every input. It takes longer, since each refusal is an exception."""
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return tuple(needs and is_used(next(nodes)) for needs in ctx.needs_input_grad)


def _sum(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else a + b


class Forward(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, params: Tensor, max_level: Tensor | None, passes: Passes
    ) -> Tensor:
        working = passes.working(params)
        y, context = passes.forward(x, working, max_level)
        ctx.save_for_backward(x, params, working, max_level, context)
        ctx.passes = passes
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, params, working, max_level, context = ctx.saved_tensors
        wants_x, wants_params = _wanted(ctx)
        wanted = wants_x, wants_params and params.numel() > 0
        if torch.is_grad_enabled():
            of_x, of_params, _ = _Derivative.apply(  # type: ignore[no-untyped-call]
                x, params, gradient, working, max_level, context, (*wanted, False), ctx.passes
            )
        else:
            of_x, of_params = ctx.passes.backward(x, working, max_level, gradient, *wanted, context)
        # DistributedDataParallel waits for a gradient of every parameter, empty or not.
        if wants_params and not wanted[1]:
            of_params = torch.empty_like(params)
        return of_x, of_params, None, None


def _run(
    point: _Point, gradient: Tensor, directions: _Tensors, wanted: tuple[bool, ...]
) -> _Tensors:
    """Run the fastest pass that gives `_Derivative`'s results."""
    passes, x, _, working, max_level = point
    wants_x, wants_params, wants_gradient = wanted
    given = x, working, max_level, gradient
    match directions:
        case ():
            return *passes.backward(*given, wants_x, wants_params), None
        case (Tensor() as along_x, None):
            return passes.second_order(*given, along_x, None, wants_x, wants_params, wants_gradient)
    return passes.higher_order(*given, directions, wants_x, wants_params, wants_gradient)


def _derive(
    point: _Point, gradient: Tensor, directions: _Tensors, wanted: tuple[bool, ...]
) -> _Tensors:
    """Return `_Derivative`'s results, with a graph if one is being recorded."""
    if not any(wanted):
        return None, None, None
    if len(directions) > 4:
        raise ArgumentError(
            "pixvox cannot differentiate a third derivative; "
            "use finite differences for the last order"
        )
    if not torch.is_grad_enabled():
        return _run(point, gradient, directions, wanted)
    passes, x, params, working, max_level = point
    results: _Tensors = _Derivative.apply(  # type: ignore[no-untyped-call]
        x, params, gradient, working, max_level, None, wanted, passes, *directions
    )
    return results


class _Derivative(Function):
    """The gradients of x, the parameters and `gradient`, for dot(gradient, slopes).

    The slopes are the outputs, differentiated along none, one or two directions. A direction takes
    two arguments: how x moves and how the parameters do, with None for not at all.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        params: Tensor,
        gradient: Tensor,
        working: Tensor,
        max_level: Tensor | None,
        context: Tensor | None,
        wanted: tuple[bool, bool, bool],
        passes: Passes,
        *directions: Tensor | None,
    ) -> _Tensors:
        ctx.save_for_backward(x, params, gradient, working, max_level, *directions)
        ctx.passes = passes
        ctx.set_materialize_grads(False)
        if directions:
            return _run((passes, x, params, working, max_level), gradient, directions, wanted)
        return *passes.backward(x, working, max_level, gradient, *wanted[:2], context), None

    @staticmethod
    def backward(
        ctx: Any, along_x: Tensor | None, along_params: Tensor | None, of_slopes: Tensor | None
    ) -> Any:
        saved = ctx.saved_tensors
        (x, params, gradient, working, max_level), directions = saved[:5], saved[5:]
        point = ctx.passes, x, params, working, max_level
        # A term that is not used is left out, since it may be of too high an order.
        wanted: tuple[bool, ...]
        wanted = _all_wanted(ctx) if directions else (*_wanted(ctx), ctx.needs_input_grad[2])
        # What is differentiated is a sum of two such products: one with a further direction, and
        # one with `of_slopes` in place of `gradient`.
        terms: list[tuple[Tensor, _Tensors, bool]] = []
        if along_x is not None or along_params is not None:
            terms.append((gradient, (along_x, along_params), wanted[2]))
        if of_slopes is not None:
            terms.append((of_slopes, (), False))

        totals: list[Tensor | None] = [None] * (8 + len(directions))
        for factor, further, wants_gradient in terms:
            results = _derive(point, factor, directions + further, (*wanted[:2], wants_gradient))
            totals[:3] = map(_sum, totals[:3], results)
            # A product is linear in each direction, whose gradient is that of the one without it.
            for i in range(0, len(directions), 2):
                own, others = slice(8 + i, 10 + i), directions[:i] + directions[i + 2 :]
                results = _derive(point, factor, others + further, (*wanted[own], False))
                totals[own] = map(_sum, totals[own], results)
        return tuple(totals)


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
        ctx.set_materialize_grads(False)
        return y, passes.backward(x, working, max_level, one_hot, True, False, context)[0]

    @staticmethod
    def backward(ctx: Any, of_value: Tensor | None, direction: Tensor | None) -> Any:
        x, params, one_hot, working, max_level = ctx.saved_tensors
        wanted = *_wanted(ctx), False
        if direction is None:
            direction = torch.zeros_like(x)
        if torch.is_grad_enabled():
            point = ctx.passes, x, params, working, max_level
            results = _derive(point, one_hot, (direction, None), wanted)
            if of_value is not None:
                results = tuple(map(_sum, results, _derive(point, of_value, (), wanted)))
        else:
            results = ctx.passes.second_order(
                x, working, max_level, one_hot, direction, of_value, *wanted
            )
        return *results[:2], None, None, None
