"""Batch norm over the last axis, with a residual and a ReLU fused in."""

import math
from collections.abc import Sequence
from typing import Any, Generic, cast

from typing_extensions import NamedTuple

from pixvox import _core
from pixvox._arguments import fraction, number, require_instance, require_running_statistics
from pixvox._ops import (
    Arrays,
    Flags,
    Input,
    Operation,
    Results,
    Shape,
    Shapes,
    Spec,
    apply,
    like,
    require_shape,
)
from pixvox._typing import AnyArray, ArrayT

_ROWS = "...", "channels"


def _mask_shape(x: Spec) -> Shape:
    return ((math.prod(x.shape) + 7) // 8,)


class BatchNorm(Operation):
    """Its results are y and its context: the mean, the inverse deviation and the ReLU's mask."""

    relu: bool
    training: bool
    momentum: float
    eps: float
    keeps_context: bool = False

    inputs = (
        Input("x", _ROWS, differentiable=True),
        Input("weight", differentiable=True, optional=True),
        Input("bias", differentiable=True, optional=True),
        Input("residual", differentiable=True, optional=True),
        Input("running_mean", optional=True, updated=True),
        Input("running_var", optional=True, updated=True),
        Input("num_batches_tracked", optional=True, updated=True),
    )
    n_auxiliary = 3

    @property
    def updates(self) -> bool:
        return self.training

    def results(self, x: Spec, *others: object) -> Results:
        if not self.keeps_context:
            return like(x), None, None, None
        per_channel = x.shape[-1:], "float32"
        mask = (_mask_shape(x), "uint8") if self.relu else None
        return like(x), per_channel, per_channel, mask

    def forward(self, frame: _core.Frame) -> None:
        _core.dense_norm(frame, self.training, self.relu, self.momentum, self.eps)

    def for_backward(self) -> "BatchNorm":
        return BatchNorm(self.relu, self.training, self.momentum, self.eps, keeps_context=True)

    def saved(self, inputs: Arrays, results: Arrays) -> Arrays:
        return *inputs[:2], *results[1:]

    def backward(self, gradients: Arrays, saved: Arrays, shapes: Shapes, wanted: Flags) -> Arrays:
        # Without a ReLU, the residual's gradient is the result's.
        operation = BatchNormBackward(self.training, wanted[3] and self.relu)
        x, weight, mean, inverse_std, mask = saved
        found = apply(operation, x, gradients[0], weight, mean, inverse_std, mask)
        return found if self.relu else (*found[:3], gradients[0])


class BatchNormBackward(Operation):
    training: bool
    has_residual: bool

    inputs = (
        Input("x", _ROWS),
        Input("gradient"),
        Input("weight", optional=True),
        Input("the mean"),
        Input("the inverse deviation"),
        Input("the mask", optional=True),
    )

    def results(self, x: Spec, *others: Any) -> Results:
        if others[-1] is not None:
            require_shape(others[-1], "the mask", _mask_shape(x))
        per_channel = x.shape[-1:], "float32"
        return like(x), per_channel, per_channel, like(x) if self.has_residual else None

    def forward(self, frame: _core.Frame) -> None:
        _core.dense_norm_backward(frame, self.training)


class BatchNormContext(NamedTuple, Generic[ArrayT]):
    """What `batch_norm_backward` needs. It holds no copy of the result."""

    x: ArrayT
    weight: AnyArray | None
    mean: ArrayT
    inverse_std: ArrayT
    mask: ArrayT | None
    """With a ReLU, bytes with a bit for each value, lowest bit first: set where it passed."""
    training: bool
    has_residual: bool


class BatchNormGradients(NamedTuple, Generic[ArrayT]):
    """Each is shaped like its argument. That of the residual is None if there was none."""

    x: ArrayT
    weight: ArrayT
    bias: ArrayT
    residual: ArrayT | None


def checked_norm(
    running_mean: object,
    running_var: object,
    relu: bool,
    training: bool,
    momentum: float,
    eps: float,
) -> BatchNorm:
    require_running_statistics(running_mean, running_var, training)
    return BatchNorm(
        bool(relu), bool(training), fraction(momentum, "momentum"), number(eps, "eps", 0)
    )


def batch_norm(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    running_mean: AnyArray | None = None,
    running_var: AnyArray | None = None,
    residual: AnyArray | None = None,
    relu: bool = False,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    out: ArrayT | None = None,
) -> ArrayT:
    """Normalise each channel, scale and shift it, add `residual`, then rectify, rounding once.

    Args:
        x: ``(..., channels)``, in f16, bf16 or f32. Training needs two values in each channel.
        weight: ``(channels,)`` in f32, as are `bias` and the running statistics.
        running_mean: In training, it moves in place towards the batch's, as `running_var` does
            towards the unbiased variance. Out of training, the two take the batch's place.
        residual: With the shape and dtype of `x`.

    Returns:
        An array with the shape and dtype of `x`.

    Example:
        >>> x = np.float32([[1, 10], [3, 30]])
        >>> detect.batch_norm(x, relu=True, eps=0).tolist()
        [[0.0, 0.0], [1.0, 1.0]]
    """
    running = running_mean, running_var
    operation = checked_norm(*running, relu, training, momentum, eps)
    return cast(ArrayT, apply(operation, x, weight, bias, residual, *running, None, out=out)[0])


def batch_norm_forward(
    x: ArrayT,
    weight: AnyArray | None = None,
    bias: AnyArray | None = None,
    *,
    running_mean: AnyArray | None = None,
    running_var: AnyArray | None = None,
    residual: AnyArray | None = None,
    relu: bool = False,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    out: ArrayT | None = None,
) -> tuple[ArrayT, BatchNormContext[ArrayT]]:
    """`batch_norm`, for a backward pass without a framework.

    Returns:
        The result of `batch_norm`, and the context that `batch_norm_backward` takes.
    """
    running = running_mean, running_var
    operation = checked_norm(*running, relu, training, momentum, eps).for_backward()
    y, mean, inverse_std, mask = apply(
        operation, x, weight, bias, residual, *running, None, out=out
    )
    return y, BatchNormContext(x, weight, mean, inverse_std, mask, training, residual is not None)


def batch_norm_backward(
    gradient: AnyArray,
    context: BatchNormContext[ArrayT],
    *,
    out: Sequence[ArrayT | None] | None = None,
) -> BatchNormGradients[ArrayT]:
    """Compute the gradients of `batch_norm`'s arguments, from that of its result.

    Returns:
        Those of x, the weight, the bias and the residual, each shaped like its argument.
    """
    require_instance(context, "context", BatchNormContext)
    operation = BatchNormBackward(bool(context.training), bool(context.has_residual))
    kept = context.weight, context.mean, context.inverse_std, context.mask
    return BatchNormGradients(*apply(operation, context.x, gradient, *kept, out=out))
