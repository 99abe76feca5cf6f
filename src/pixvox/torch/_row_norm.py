"""What a `torch.nn.BatchNorm1d` does to rows, on pixvox's kernels."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from pixvox import _core
from pixvox._ops import Arrays
from pixvox.errors import ArgumentError, ArgumentTypeError
from pixvox.sparse._norm_operations import (
    MeasureRows,
    NormalizeMeasuredRows,
    NormalizeRows,
    norm_gradients,
)
from pixvox.torch._direct_function import direct_apply

# On the CPU, PyTorch's own kernels are faster. Tests set this, to take the GPU's path there.
REPLACES_ON_CPU = False
_DTYPES = torch.float32, torch.float16, torch.bfloat16
# The kernels refuse before they change anything. PyTorch then does the work, or words the error.
_REFUSALS = ArgumentError, ArgumentTypeError
# PyTorch's layer saves its running statistics and does not count its own changes to them. If ours
# counted, the backward pass of an earlier call of that layer would refuse to run.
_IS_COUNTED = False
_NORMALIZE = NormalizeMeasuredRows(rectifies=False, keeps_mask=False)
_RECTIFY = NormalizeMeasuredRows(rectifies=True, keeps_mask=True)
_RECTIFY_AGAIN = NormalizeMeasuredRows(rectifies=True, keeps_mask=False)


@dataclasses.dataclass(slots=True)
class Measured:
    """A batch norm in training whose statistics are known, and recorded in its layer."""

    features: Tensor
    weight: Tensor | None
    bias: Tensor | None
    statistics: Tensor
    eps: float
    # The result with a ReLU and no residual, and its mask, if they were expected.
    rectified: Arrays | None


class RowNorm(torch.autograd.Function):
    """Unlike an operation's, this backward pass can be differentiated, as PyTorch's layer's can."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Any, bias: Any, residual: Any, call: Any
    ) -> Any:
        operation, given, eps = call
        if type(operation) is NormalizeMeasuredRows:
            (statistics, known), ctx.settings = given, (True, True, eps)
            y, mask = known or _core.run(operation, (features, statistics, residual))
        else:
            ctx.settings = operation.training, False, eps
            y, statistics, mask = _core.run(operation, (features, weight, bias, residual, *given))
        ctx.save_for_backward(features, weight, statistics, mask)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        wanted, saved = ctx.needs_input_grad, ctx.saved_tensors
        training, is_measured, eps = ctx.settings
        if torch.is_grad_enabled() or not has_memory(gradient):
            found = _gradients_by_torch(gradient, saved, training, is_measured, eps)
        else:
            found = norm_gradients(gradient.contiguous(), saved, training, is_measured, wanted[3])
        return (
            found[0] if wanted[0] else None,
            found[1] if wanted[1] else None,
            found[2] if wanted[2] else None,
            found[3] if wanted[3] else None,
            None,
        )


_apply_row_norm = direct_apply(RowNorm)


def has_memory(gradient: Tensor) -> bool:
    """A batch of gradients, as in a vectorised Jacobian, has none of its own."""
    return type(gradient) is Tensor and torch._C._has_storage(gradient)


def _gradients_by_torch(
    gradient: Tensor, saved: Arrays, training: bool, is_measured: bool, eps: float
) -> Arrays:
    features, weight, statistics, mask = saved
    if mask is not None:
        bits = mask[:, None] >> torch.arange(8, dtype=torch.uint8, device=mask.device) & 1
        gradient = gradient * bits.flatten()[: features.numel()].view(features.shape)
    if weight is None:
        weight = statistics[2] if is_measured else 1
    x, upstream, (mean, inverse) = features.float(), gradient.float(), statistics[:2]
    if training:
        mean, inverse = x.mean(0), (x.var(0, unbiased=False) + eps).rsqrt()
    normalized = (x - mean) * inverse
    by_weight, by_bias = (upstream * normalized).sum(0), upstream.sum(0)
    if training:
        upstream = upstream - (by_bias + normalized * by_weight) / len(x)
    return upstream * (inverse * weight), by_weight, by_bias, gradient


def suits_kernels(features: Tensor) -> bool:
    """Whether pixvox's kernels may take the place of PyTorch's on these ``(rows, channels)``."""
    return (
        type(features) is Tensor
        and features.dtype in _DTYPES
        and (features.is_cuda or REPLACES_ON_CPU)
        and len(shape := features.shape) == 2
        and shape[0] > 1
        and shape[1] > 0
    )


def _operands(norm: nn.BatchNorm1d, features: Tensor) -> tuple[Any, ...] | None:
    """Return the weight, the bias and the three buffers, or None if the kernels do not apply."""
    if not (suits_kernels(features) and norm.momentum is not None and norm.eps > 0):
        return None
    parameters, buffers = norm._parameters, norm._buffers
    try:
        weight, bias = parameters["weight"], parameters["bias"]
        mean, variance = buffers["running_mean"], buffers["running_var"]
        batches = buffers["num_batches_tracked"]
    except KeyError:
        # Something computes them for each call, as pruning and sharding do.
        return None
    if not _core.are_plain((weight, bias, mean, variance, batches)):
        return None
    if weight is not None and weight.dtype is not torch.float32:
        return None
    if not norm.training:
        return weight, bias, mean, variance, None
    if not norm.track_running_stats:
        return weight, bias, None, None, None
    return None if mean is None or variance is None else (weight, bias, mean, variance, batches)


def normalize_rows(
    norm: nn.BatchNorm1d, features: Tensor, rectifies: bool, residual: Tensor | None = None
) -> Tensor | None:
    """Do what `norm`, then perhaps an addition and a ReLU, would do to rows, in one kernel.

    It returns None, and changes nothing, if the layer has to be called. Ask `is_plain_eager` and
    `is_plain_layer` first.
    """
    operands = _operands(norm, features)
    if operands is None or not (residual is None or suits_kernels(residual)):
        return None
    weight, bias, *running = operands
    training = norm.training or running[0] is None
    momentum: Any = norm.momentum
    inputs, eps = (features, weight, bias, residual), norm.eps
    has_gradient = _core.wanted_gradients(inputs) is not None
    operation = NormalizeRows(rectifies, training, momentum, eps, has_gradient, _IS_COUNTED)
    try:
        y: Tensor = (
            _apply_row_norm(*inputs, (operation, running, eps))
            if has_gradient
            else _core.run(operation, (*inputs, *running))[0]
        )
    except _REFUSALS:
        return None
    return y


def measure_rows(norm: nn.BatchNorm1d, features: Tensor, expects_relu: bool) -> Measured | None:
    """The first half of `normalize_rows`, for a layer in training.

    With `expects_relu`, the same kernel does the second half for a ReLU and no residual.
    """
    operands = _operands(norm, features)
    if operands is None:
        return None
    momentum: Any = norm.momentum
    eps, weight, bias = norm.eps, operands[0], operands[1]
    operation = MeasureRows(momentum, eps, expects_relu, _IS_COUNTED)
    try:
        statistics, *rectified = _core.run(operation, (features, *operands))
    except _REFUSALS:
        return None
    # A parameter that is frozen now gets no gradient, even if it thaws before the second half.
    weight = weight if weight is not None and weight.requires_grad else None
    bias = bias if bias is not None and bias.requires_grad else None
    return Measured(features, weight, bias, statistics, eps, rectified if expects_relu else None)


def normalize_measured(measured: Measured, residual: Tensor | None, rectifies: bool) -> Tensor:
    known = measured.rectified if rectifies and residual is None else None
    measured.rectified = None
    call = _RECTIFY if rectifies else _NORMALIZE, (measured.statistics, known), measured.eps
    y: Tensor = _apply_row_norm(measured.features, measured.weight, measured.bias, residual, call)
    return y


def rectified_again(features: Tensor, statistics: Tensor, residual: Tensor | None) -> Tensor:
    """Return `normalize_measured`'s result with a ReLU, as a constant."""
    y: Tensor = _core.run(_RECTIFY_AGAIN, (features, statistics, residual))[0]
    return y
