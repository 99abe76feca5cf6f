"""Layers that take and return a `pixvox.sparse.SparseTensor`."""

from typing import Any

import torch
from torch import Tensor, nn

from pixvox import sparse
from pixvox._arguments import integer, number
from pixvox._ops import is_compiling
from pixvox.sparse._convolution import Activation, Geometry, Onto, checked_activation
from pixvox.sparse._normalization import counted_batch_norm, suits_fused_norm
from pixvox.sparse._pooling import Pooling, checked_pooling, pool_with
from pixvox.sparse._tensor import require_tensor
from pixvox.sparse._window import PerAxis, Region, make_pooling_window, make_window
from pixvox.torch._row_product import multiply_rows
from pixvox.torch._sparse_convolution import convolve_module

Sparse = sparse.SparseTensor[Tensor]


def require_channels(*channels: int) -> None:
    """Refuse a number of channels that is not a positive integer."""
    for count in channels:
        integer(count, "a number of channels", 1)


def fill_uniformly(layer: nn.Module, fan: int) -> None:
    """Draw all the layer's parameters uniformly within ±1/sqrt(fan)."""
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -(fan**-0.5), fan**-0.5)


class _Convolution(nn.Module):
    bias: nn.Parameter | None

    def __init__(
        self,
        geometry: Geometry,
        channels: tuple[int, ...],
        bias: bool,
        activation: Activation | None,
    ) -> None:
        super().__init__()
        require_channels(*channels)
        self._geometry, self.activation = geometry, checked_activation(activation)
        self.weight = nn.Parameter(torch.empty(geometry.window.volume, *channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(channels[-1])) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniformly(self, self.weight.numel() // self.weight.shape[-1])

    def forward(self, x: Sparse, onto: Onto = None) -> Sparse:
        return convolve_module(x, self.weight, self.bias, self._geometry, onto, self.activation)

    def extra_repr(self) -> str:
        window = self._geometry.window
        return f"{tuple(self.weight.shape)}, kernel_size={window.size}, stride={window.stride}"


class SparseConv(_Convolution):
    """`pixvox.sparse.conv`. It follows autocast and ``torch.backends.cuda.matmul.allow_tf32``."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        *,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        region: Region = "cube",
        bias: bool = False,
        activation: Activation | None = None,
        expand: bool = False,
        dimension: int = 3,
    ) -> None:
        window = make_window(dimension, kernel_size, stride, dilation, region)
        super().__init__(
            Geometry(window, False, expand), (in_channels, out_channels), bias, activation
        )
        self._is_product = window.is_identity and not expand and self.activation is None

    def forward(self, x: Sparse, onto: Onto = None) -> Sparse:
        if onto is not None or not self._is_product:
            return super().forward(x, onto)
        require_tensor(x)
        features = multiply_rows(x.features, self.weight.squeeze(0), self.bias)
        return x.with_features(features) if is_compiling() else x._like(features, x.key)


class SparseConvTranspose(_Convolution):
    """`pixvox.sparse.conv_transpose`; with `expand`, a generative convolution."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 2,
        *,
        stride: PerAxis = 2,
        dilation: PerAxis = 1,
        region: Region = "cube",
        bias: bool = False,
        activation: Activation | None = None,
        expand: bool = False,
        dimension: int = 3,
    ) -> None:
        window = make_window(dimension, kernel_size, stride, dilation, region)
        super().__init__(
            Geometry(window, True, expand), (in_channels, out_channels), bias, activation
        )


class SparseChannelwiseConv(_Convolution):
    """`pixvox.sparse.channelwise_conv`."""

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis = 3,
        *,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        region: Region = "cube",
        bias: bool = False,
        dimension: int = 3,
    ) -> None:
        window = make_window(dimension, kernel_size, stride, dilation, region)
        super().__init__(Geometry(window), (channels,), bias, None)


class SparsePool(nn.Module):
    """`pixvox.sparse.pool`."""

    def __init__(
        self,
        mode: Pooling,
        kernel_size: PerAxis = 2,
        *,
        stride: PerAxis = 2,
        dilation: PerAxis = 1,
        region: Region = "cube",
        dimension: int = 3,
    ) -> None:
        super().__init__()
        self.mode = checked_pooling(mode)
        window = make_pooling_window(dimension, kernel_size, stride, dilation, region)
        self._geometry = Geometry(window)

    def forward(self, x: Sparse, onto: Onto = None) -> Sparse:
        require_tensor(x)
        return pool_with(x, self.mode, self._geometry, onto)


def norm_parameter(parameter: Tensor, features: Tensor) -> Tensor:
    """The norms take vectors in the dtype that they compute in."""
    return parameter.reshape(-1).to(torch.promote_types(features.dtype, torch.float32))


class SparseBatchNorm(nn.BatchNorm1d):
    """`pixvox.sparse.batch_norm`, with the arguments and the state of `torch.nn.BatchNorm1d`.

    Call it as ``norm(x)`` or ``norm(x, residual)``. The activation comes last.
    """

    def __init__(
        self,
        num_features: int,
        *arguments: Any,
        activation: Activation | None = None,
        **options: Any,
    ) -> None:
        require_channels(num_features)
        super().__init__(num_features, *arguments, **options)
        self.activation = checked_activation(activation)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation!r}"  # type: ignore[no-untyped-call]

    def forward(self, x: Sparse, residual: Sparse | None = None) -> Sparse:  # type: ignore[override]
        require_tensor(x)
        features = x.features
        if isinstance(residual, sparse.SparseTensor) and residual.features.dtype != features.dtype:
            residual = residual.with_features(residual.features.to(features.dtype))
        counter = self.num_batches_tracked if self.training and self.track_running_stats else None
        is_tracked = counter is not None or not self.training
        kept = (self.running_mean, self.running_var) if is_tracked else (None, None)
        dtype = torch.float64 if features.dtype is torch.float64 else torch.float32
        weight, bias, mean, variance = [
            each if each is None or each.dtype is dtype else each.to(dtype)
            for each in (self.weight, self.bias, *kept)
        ]
        momentum = self.momentum
        if momentum is None:
            momentum = 0.0 if counter is None else 1 / (int(counter) + 1)
        batches = counter if counter is not None and suits_fused_norm(features) else None
        arrays = weight, bias, residual, mean, variance, batches
        uses_batch = self.training or mean is None
        y = counted_batch_norm(x, *arrays, self.activation, uses_batch, momentum, self.eps)
        if counter is not None:
            if batches is None:
                counter.add_(1)
            for buffer, updated in ((kept[0], mean), (kept[1], variance)):
                if buffer is not updated and buffer is not None and updated is not None:
                    buffer.copy_(updated)
        return y


class SparseInstanceNorm(nn.Module):
    """`pixvox.sparse.instance_norm`."""

    def __init__(self, channels: int, *, eps: float = 1e-8) -> None:
        super().__init__()
        require_channels(channels)
        self.eps = number(eps, "eps", 0)
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Sparse) -> Sparse:
        require_tensor(x)
        weight = norm_parameter(self.weight, x.features)
        bias = norm_parameter(self.bias, x.features)
        return sparse.instance_norm(x, weight, bias, eps=self.eps)


class PerRow(nn.Sequential):
    """Applies ordinary layers, such as `BatchNorm1d`, `Linear` or `ReLU`, to the features."""

    def forward(self, input: Any) -> Any:
        features = input.features
        for layer in self:
            features = layer(features)
        return input.with_features(features)
