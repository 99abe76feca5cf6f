"""A convolution of one offset on the same sites, which is a plain matrix product."""

from typing import Any

import torch
from torch import Tensor

from pixvox import _core
from pixvox._core import RowMap
from pixvox.errors import ArgumentError
from pixvox.sparse._operations import Convolve, ConvolveBackward
from pixvox.torch._direct_function import direct_apply
from pixvox.torch._precision import allows_tf32, autocast_dtype
from pixvox.torch._row_norm import has_memory, suits_kernels

# In f32, cuBLAS does without tensor cores, and our convolution is up to 1.8 times as fast on an
# H200. A smaller product does not repay the host's time. In 16 bits, cuBLAS is the faster.
LEAST_MULTIPLY_ADDS = 1 << 30
LEAST_CHANNELS, _MOST_CHANNELS = 32, 4096


class RowProduct(torch.autograd.Function):
    """Unlike an operation's, this backward pass can be differentiated, as `torch.mm`'s can."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Any, operation: Convolve) -> Any:
        ctx.operation = operation
        ctx.save_for_backward(features, weight)
        # Only its shape matters, so it may change before the backward pass.
        ctx.bias = bias
        return _core.run(operation, (features, weight[None], bias))[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (features, weight), bias, wanted = ctx.saved_tensors, ctx.bias, ctx.needs_input_grad
        if torch.is_grad_enabled() or not has_memory(gradient):
            return (
                gradient @ weight.T if wanted[0] else None,
                features.T @ gradient if wanted[1] else None,
                gradient.sum(0).reshape(bias.shape) if wanted[2] else None,
                None,
            )
        operation = ConvolveBackward(ctx.operation.links, False, wanted)
        by_features, by_weight, by_bias = _core.run(
            operation, (features, weight[None], bias, gradient)
        )
        return by_features, by_weight[0] if wanted[1] else None, by_bias, None


_apply_row_product = direct_apply(RowProduct)


def _on_own_kernels(
    features: Tensor, weight: Tensor, bias: Tensor | None, cache: dict[object, Any]
) -> Tensor | None:
    if not (
        features.dtype is weight.dtype is torch.float32
        and features.numel() * weight.shape[1] >= LEAST_MULTIPLY_ADDS
        and suits_kernels(features)
        and (features.is_cpu or torch.cuda.get_device_capability(features.device) == (9, 0))
        and _core.are_plain((weight, bias))
        and LEAST_CHANNELS <= min(weight.shape) <= max(weight.shape) <= _MOST_CHANNELS
        and weight.device == features.device
        and (bias is None or (bias.dtype is weight.dtype and bias.device == weight.device))
        and autocast_dtype(features) is None
        and not allows_tf32(torch.backends.cuda.matmul)
    ):
        return None
    name = "identity", len(features), features.device
    links = cache.get(name)
    if links is None:
        if features.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        links = cache[name] = RowMap.identity(features)
    y: Tensor = _apply_row_product(features, weight, bias, Convolve(links, False, "none", False))
    return y


def multiply_rows(
    features: Tensor, weight: Tensor, bias: Tensor | None, cache: dict[object, Any] | None = None
) -> Tensor:
    """Return ``bias + features @ weight``.

    With a `cache` that lasts as long as the rows, it may run on pixvox's convolution. Ask
    `is_plain_eager` before giving one.
    """
    if features.shape[1] != weight.shape[0]:
        raise ArgumentError(
            f"features has {features.shape[1]} channels; expected {weight.shape[0]}"
        )
    y = None if cache is None else _on_own_kernels(features, weight, bias, cache)
    if y is not None:
        return y
    return features.mm(weight) if bias is None else torch.addmm(bias, features, weight)
