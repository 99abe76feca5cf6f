"""The convolution layers, with the original parameter shapes and initial values."""

from typing import Any

import torch
from torch import nn

from pixvox.compat.minkowski._common import WindowedLayer
from pixvox.compat.minkowski._enums import ConvolutionMode
from pixvox.compat.minkowski._kernel import KernelGenerator, layer_generator
from pixvox.compat.minkowski._tensor import SparseTensor, target_of
from pixvox.sparse.maps import Geometry, require_few_offsets
from pixvox.torch.layer_tools import (
    convolve_module,
    fill_uniformly,
    multiply_rows,
    require_channels,
)


def convolve(
    input: SparseTensor,
    kernel: torch.Tensor,
    bias: torch.Tensor | None,
    generator: KernelGenerator,
    is_transpose: bool,
    coordinates: Any,
) -> SparseTensor:
    onto, window = target_of(input, coordinates), generator._window
    require_few_offsets(generator.kernel_volume)
    if kernel.dim() == 2:
        if onto is None and window.is_identity:
            return input._like(multiply_rows(input.features, kernel, bias), input.key)
        kernel = kernel[None]
    geometry = Geometry(window, is_transpose, generator.expand_coordinates, follows_minkowski=True)
    return convolve_module(input, kernel, bias, geometry, onto)


class MinkowskiConvolutionBase(WindowedLayer):
    is_transpose = False
    bias: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        generator = layer_generator(
            kernel_generator, kernel_size, stride, dilation, expand_coordinates, dimension
        )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.dimension = generator.dimension
        self.kernel_generator, self.convolution_mode = generator, convolution_mode
        require_channels(in_channels, out_channels)
        require_few_offsets(generator.kernel_volume)
        self.use_mm = generator._window.is_pointwise
        offsets = () if self.use_mm else (generator.kernel_volume,)
        self.kernel = nn.Parameter(torch.empty(*offsets, in_channels, out_channels))
        # A plain None is read much faster than a registered one.
        self.bias = nn.Parameter(torch.empty(1, out_channels)) if bias else None
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        fill_uniformly(self, channels * self.kernel_generator.kernel_volume)

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        return convolve(
            input, self.kernel, self.bias, self.kernel_generator, self.is_transpose, coordinates
        )

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


class MinkowskiConvolution(MinkowskiConvolutionBase):
    pass


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            dilation,
            bias,
            kernel_generator,
            True,
            convolution_mode,
            dimension,
        )


class MinkowskiChannelwiseConvolution(WindowedLayer):
    bias: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        generator = layer_generator(
            kernel_generator, kernel_size, stride, dilation, False, dimension
        )
        require_channels(in_channels)
        require_few_offsets(generator.kernel_volume)
        self.in_channels = self.out_channels = in_channels
        self.kernel_generator, self.dimension = generator, generator.dimension
        self.kernel = nn.Parameter(torch.empty(generator.kernel_volume, in_channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(1, in_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniformly(self, self.kernel.numel())

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        onto = target_of(input, coordinates)
        geometry = Geometry(self.kernel_generator._window, follows_minkowski=True)
        return convolve_module(input, self.kernel, self.bias, geometry, onto)


class MinkowskiDepthwiseConvolution(MinkowskiChannelwiseConvolution):
    """The channel-wise layer under the name that ConvNeXt-V2 uses."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int = -1,
        use_cuda_kernel: bool = True,
    ) -> None:
        super().__init__(
            in_channels, kernel_size, stride, dilation, bias, kernel_generator, dimension
        )
