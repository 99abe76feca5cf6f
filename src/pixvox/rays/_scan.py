"""Running sums and products along rays."""

from pixvox import _core
from pixvox._arguments import flag
from pixvox._ops import Arrays, Flags, Input, Operation, Results, Shapes, Spec, apply
from pixvox._typing import AnyArray, ArrayT
from pixvox.rays._compositing import Composite
from pixvox.rays._layout import OFFSETS, SAMPLES, floats, rays_shape


class RunningSum(Operation):
    is_exclusive: bool
    is_reversed: bool

    inputs = Input("values", SAMPLES, differentiable=True), OFFSETS
    lacked_derivatives = ""

    def results(self, values: Spec, offsets: Spec | None) -> Results:
        rays_shape(values, "values", offsets)
        return (floats(values.shape),)

    def forward(self, frame: _core.Frame) -> None:
        _core.running_sum(frame, self.is_exclusive, self.is_reversed)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return inputs[1:]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        return apply(RunningSum(self.is_exclusive, not self.is_reversed), *gradients, *saved)


def cumsum(
    values: ArrayT,
    *,
    offsets: AnyArray | None = None,
    exclusive: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Sum along each ray. It has derivatives of every order.

    Args:
        values: ``(samples,)`` with `offsets`, or else ``(..., samples)``.
        exclusive: Each sum leaves out its own sample, so a ray's first is 0.

    Returns:
        The running sums, in f32. Padding is 0.
    """
    operation = RunningSum(flag(exclusive, "exclusive"), False)
    sums: ArrayT = apply(operation, values, offsets, out=out)[0]
    return sums


def cumprod(
    values: ArrayT,
    *,
    offsets: AnyArray | None = None,
    exclusive: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Multiply along each ray. Its first and second derivatives are right at factors of 0.

    Args:
        values: ``(samples,)`` with `offsets`, or else ``(..., samples)``.
        exclusive: Each product leaves out its own sample, so a ray's first is 1.

    Returns:
        The running products, in f32. Padding is 0.
    """
    # Composited factors have these products as their weights and transmittances.
    index = 3 + flag(exclusive, "exclusive")
    targets = None if out is None else (*[None] * index, out)
    given = values, None, None, None, offsets, None
    products: ArrayT = apply(Composite("factor"), *given, out=targets)[index]
    return products
