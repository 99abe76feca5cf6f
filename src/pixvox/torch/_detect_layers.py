"""Convolution, batch norm and pooling on `channels_last` tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from pixvox._arguments import IntOrPair, integer, spacing, two
from pixvox._ops import is_compiling
from pixvox.detect._batch_norm import checked_norm
from pixvox.detect._convolution import Convolve
from pixvox.detect._pooling import MaxPool, pooling_window
from pixvox.errors import ArgumentError
from pixvox.torch._bridge import apply_to_nchw
from pixvox.torch._compilation import traced_by_operators
from pixvox.torch._precision import cudnn_switches


def require_images(tensor: Tensor, name: str) -> None:
    if tensor.dim() != 4:
        raise ArgumentError(
            f"{name} has shape {tuple(tensor.shape)}; expected (images, channels, height, width)"
        )


def _switches() -> tuple[bool, bool, bool]:
    if is_compiling():
        from pixvox.torch import _graph

        return _graph.constant(cudnn_switches)
    return cudnn_switches()


class Conv2d(nn.Conv2d):
    """`torch.nn.Conv2d` with the bias fused. It follows the switches of `torch.backends.cudnn`.

    `to(memory_format=torch.channels_last)` spares each call a copy of the weight.
    """

    def _sides(self) -> tuple[int, ...]:
        """Return the padding, which callers may have changed: left, right, top and bottom."""
        if self.padding == "same":
            kernel = zip(self.weight.shape[2:], two(self.dilation, "dilation"), strict=True)
            down, across = ((size - 1) * gap for size, gap in kernel)
            return across // 2, across - across // 2, down // 2, down - down // 2
        top, left = two(0 if self.padding == "valid" else self.padding, "padding")
        return left, left, top, top

    @traced_by_operators
    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 3:
            return Conv2d.forward(self, input[None])[0]
        require_images(input, "input")
        x, (left, right, top, bottom) = input, self._sides()
        if self.padding_mode != "zeros" or left != right or top != bottom:
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x, top, left = nn.functional.pad(x, (left, right, top, bottom), mode), 0, 0
        steps = spacing(self.stride, (top, left), self.dilation)
        operation = Convolve(steps, integer(self.groups, "groups", 1), _switches())
        y: Tensor = apply_to_nchw(operation, x, self.weight, self.bias)[0]
        return y


def _single(tensor: Tensor | None) -> Tensor | None:
    return tensor if tensor is None or tensor.dtype is torch.float32 else tensor.float()


class BatchNorm2d(nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d`, then an optional residual, then an optional ReLU, in one kernel."""

    def __init__(
        self, num_features: int, *arguments: Any, relu: bool = False, **options: Any
    ) -> None:
        super().__init__(num_features, *arguments, **options)
        self.relu = relu

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, relu={self.relu}"  # type: ignore[no-untyped-call]

    @traced_by_operators
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        require_images(input, "input")
        if residual is not None:
            require_images(residual, "residual")
            residual = residual.to(input.dtype)
        counter = self.num_batches_tracked if self.training and self.track_running_stats else None
        is_tracked = counter is not None or not self.training
        kept = (self.running_mean, self.running_var) if is_tracked else (None, None)
        mean, variance = _single(kept[0]), _single(kept[1])
        batches = None if counter is None else counter.to(input.device, torch.int64)
        momentum = self.momentum
        if momentum is None:
            momentum = 0.0 if counter is None else 1 / (int(counter) + 1)
        uses_batch = self.training or mean is None
        operation = checked_norm(mean, variance, self.relu, uses_batch, momentum, self.eps)
        arrays = input, _single(self.weight), _single(self.bias), residual, mean, variance, batches
        y: Tensor = apply_to_nchw(operation, *arrays)[0]
        if counter is not None:
            for buffer, updated in ((kept[0], mean), (kept[1], variance), (counter, batches)):
                if buffer is not updated and buffer is not None and updated is not None:
                    buffer.copy_(updated)
        return y


class MaxPool2d(nn.Module):
    """`torch.nn.MaxPool2d` without ceil mode. Its backward pass keeps one byte for each result."""

    def __init__(
        self,
        kernel_size: IntOrPair,
        stride: IntOrPair | None = None,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, steps = pooling_window(kernel_size, stride, padding, dilation)
        self.stride, self.padding, self.dilation = steps

    def extra_repr(self) -> str:
        return f"{self.kernel_size}, {self.stride}, {self.padding}, {self.dilation}"

    @traced_by_operators
    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 3:
            return MaxPool2d.forward(self, input[None])[0]
        require_images(input, "input")
        window = pooling_window(self.kernel_size, self.stride, self.padding, self.dilation)
        y: Tensor = apply_to_nchw(MaxPool(*window), input)[0]
        return y
