"""The passes as operators, for torch.compile. A gradient that is not wanted comes back empty."""

from typing import Any

import torch
from torch import Tensor

from pixvox.torch._compilation import as_operator
from pixvox.torch._passes import passes_of


def _or_empty(x: Tensor, of_x: Tensor | None, of_params: Tensor | None) -> tuple[Tensor, Tensor]:
    return (
        x.new_empty(0) if of_x is None else of_x,
        x.new_empty(0, dtype=torch.float32) if of_params is None else of_params,
    )


@as_operator
def field(x: Tensor, params: Tensor, max_level: Tensor | None, model: str) -> Tensor:
    return passes_of(model).infer(x, params, max_level)


@as_operator
def field_and_gradient(
    x: Tensor, params: Tensor, max_level: Tensor | None, model: str, output: int
) -> tuple[Tensor, Tensor]:
    passes = passes_of(model)
    working = passes.working(params)
    y, context = passes.forward(x, working, max_level)
    gradients = passes.backward(
        x, working, max_level, passes.one_hot(x, output), True, False, context
    )
    return y, _or_empty(x, *gradients)[0]


@as_operator
def field_backward(
    x: Tensor,
    params: Tensor,
    max_level: Tensor | None,
    model: str,
    gradient: Tensor,
    direction: Tensor | None,
    output: int,
    wants_x: bool,
    wants_params: bool,
) -> tuple[Tensor, Tensor]:
    """`direction` is the gradient of `field_and_gradient`'s second result."""
    passes = passes_of(model)
    given = x, passes.working(params), max_level
    if direction is None:
        return _or_empty(x, *passes.backward(*given, gradient, wants_x, wants_params))
    one_hot = passes.one_hot(x, output)
    of_x, of_params, _ = passes.second_order(
        *given, one_hot, direction, gradient, wants_x, wants_params, False
    )
    return _or_empty(x, of_x, of_params)


@field.register_fake
def _fake_field(x: Tensor, params: Tensor, max_level: Tensor | None, model: str) -> Tensor:
    passes = passes_of(model)
    return x.new_empty((*x.shape[:-1], passes.model.n_output_dims), dtype=passes.output_dtype)


@field_and_gradient.register_fake
def _(x: Tensor, params: Tensor, max_level: Tensor | None, model: str, output: int) -> Any:
    return _fake_field(x, params, max_level, model), x.new_empty(x.shape)


@field_backward.register_fake
def _(
    x: Tensor,
    params: Tensor,
    max_level: Tensor | None,
    model: str,
    gradient: Tensor,
    direction: Tensor | None,
    output: int,
    wants_x: bool,
    wants_params: bool,
) -> Any:
    of_params = x.new_empty(params.shape, dtype=torch.float32) if wants_params else None
    return _or_empty(x, x.new_empty(x.shape) if wants_x else None, of_params)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.constants = inputs[3:]


def _backward(ctx: Any, gradient: Tensor, direction: Tensor | None = None) -> Any:
    model, output = (*ctx.constants, 0)[:2]
    wanted = ctx.needs_input_grad[:2]
    results = field_backward(*ctx.saved_tensors, model, gradient, direction, output, *wanted)
    gradients = [result if wants else None for result, wants in zip(results, wanted, strict=True)]
    return *gradients, None, *[None] * len(ctx.constants)


field.register_autograd(_backward, setup_context=_save)
field_and_gradient.register_autograd(_backward, setup_context=_save)
