"""pixvox.sparse under PyTorch's autograd, autocast and TF32 switch."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pixvox.errors import ArgumentError
from pixvox.sparse._convolution import Geometry, Onto, TensorT, convolve
from pixvox.sparse._derivatives import Operation, run_on_tapes, set_autograd
from pixvox.sparse._tensor import require_tensor
from pixvox.torch._first_order import require_first_order
from pixvox.torch._precision import allows_tf32, autocast_dtype


class SparseOperation(Function):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *inputs: Tensor | None) -> Any:
        output = operation.forward(*inputs)
        ctx.operation = operation
        ctx.save_for_backward(
            output if operation.reads_output else None, *(inputs if operation.reads_inputs else ())
        )
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        require_first_order("sparse")
        output, *inputs = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        parts = ctx.operation.backward(gradient, inputs, output, wanted)
        return None, *[
            part if is_wanted else None for part, is_wanted in zip(parts, wanted, strict=True)
        ]


def _apply(operation: Operation, *inputs: Tensor | None) -> Any:
    if torch.is_grad_enabled():
        return SparseOperation.apply(operation, *inputs)  # type: ignore[no-untyped-call]
    return run_on_tapes(operation, *inputs)


set_autograd(_apply)


def convolve_module(
    x: TensorT,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    onto: Onto = None,
    activation: str | None = None,
) -> TensorT:
    """A weight of two axes is channel-wise."""
    require_tensor(x)
    features = x.features
    dtype = autocast_dtype(features)
    if dtype:
        features = features.to(dtype)
        # The matrix kernels round f32 weights as they stage them, which saves a pass each way.
        if weight.dtype != torch.float32 or weight.dim() == 2:
            weight = weight.to(features.dtype)
            bias = None if bias is None else bias.to(features.dtype)
    tf32 = (
        features.dtype == torch.float32
        and weight.is_cuda
        and allows_tf32(torch.backends.cuda.matmul)
    )
    return convolve(x, features, weight, bias, geometry, onto, activation, tf32, dtype is not None)


def multiply_rows(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A convolution of one offset on the same sites is a plain product."""
    if features.shape[1] != weight.shape[0]:
        raise ArgumentError(
            f"features has {features.shape[1]} channels; expected {weight.shape[0]}"
        )
    return features.mm(weight) if bias is None else torch.addmm(bias, features, weight)
