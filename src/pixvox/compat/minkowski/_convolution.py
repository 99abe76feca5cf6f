"""The convolution layers, with the original parameter shapes and initial values."""

from typing import Any

import torch
from torch import Tensor, nn

from pixvox.compat.minkowski._common import WindowedLayer
from pixvox.compat.minkowski._enums import ConvolutionMode
from pixvox.compat.minkowski._errors import (
    REFUSALS,
    as_assertion,
)
from pixvox.compat.minkowski._functions import OutKey, on_key, run_onto
from pixvox.compat.minkowski._kernel import KernelGenerator, layer_generator
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager
from pixvox.compat.minkowski._tensor import SparseTensor, require_sparse, target_of
from pixvox.sparse.maps import (
    Geometry,
    cache_between,
    kernel_links,
    require_few_offsets,
    result_key,
)
from pixvox.torch.layer_tools import (
    HeldRows,
    can_hold_rows,
    convolve_module,
    convolve_rows,
    fill_uniformly,
    is_plain_eager,
    multiply_rows,
    require_channels,
)


def convolve(
    input: SparseTensor,
    kernel: Tensor,
    bias: Tensor | None,
    generator: KernelGenerator,
    is_transpose: bool,
    coordinates: Any,
) -> SparseTensor:
    require_sparse(input)
    onto = None if coordinates is None else target_of(input, coordinates)
    window = generator._window
    require_few_offsets(generator.kernel_volume)
    if kernel.dim() == 2:
        if onto is None and window.is_identity:
            return input._like(multiply_rows(input.features, kernel, bias), input.key)
        kernel = kernel[None]
    geometry = Geometry(window, is_transpose, generator.expand_coordinates, follows_minkowski=True)
    try:
        return convolve_module(input, kernel, bias, geometry, onto)
    except REFUSALS as error:
        raise as_assertion(error) from None


def _convolve_eagerly(
    input: SparseTensor,
    held: HeldRows | None,
    kernel: Tensor,
    bias: Tensor | None,
    generator: KernelGenerator,
    is_transpose: bool,
) -> SparseTensor:
    """`convolve` without the steps that only tracing needs. `held` stands for the features."""
    window, source, expands = generator._window, input.key, generator.expand_coordinates
    require_few_offsets(generator.kernel_volume)
    try:
        key = result_key(input.manager, source, window, is_transpose, expands, True)
        links = kernel_links(source, key, window, is_transpose)
        if held is None:
            return input._like(convolve_rows(input.features, kernel, bias, links), key)
        return input._like(held.convolved(kernel, bias, links), key)
    except REFUSALS as error:
        raise as_assertion(error) from None


class MinkowskiConvolutionFunction:
    _is_transpose = False

    @classmethod
    def apply(
        cls,
        input_features: Tensor,
        kernel_weights: Tensor,
        kernel_generator: KernelGenerator,
        convolution_mode: ConvolutionMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: OutKey = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> Tensor:
        return run_onto(
            lambda x, onto: convolve(
                x, kernel_weights, None, kernel_generator, cls._is_transpose, onto
            ),
            on_key(input_features, in_coordinate_map_key, coordinate_manager),
            out_coordinate_map_key,
        )


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    _is_transpose = True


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
        is_transpose: bool = False,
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
        self.is_transpose = is_transpose
        self.conv = (
            MinkowskiConvolutionTransposeFunction()
            if is_transpose
            else MinkowskiConvolutionFunction()
        )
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
        # `nn.Module` finds its parameters a microsecond more slowly.
        kernel: Any = self._parameters.get("kernel")
        if kernel is None:
            kernel = self.kernel
        bias, generator, is_transpose = self.bias, self.kernel_generator, self.is_transpose
        if not (type(input) is SparseTensor and is_plain_eager()):
            return convolve(input, kernel, bias, generator, is_transpose, coordinates)
        can_hold = can_hold_rows()
        held = input._held() if can_hold else None
        if coordinates is None and kernel.dim() == 3:
            output = _convolve_eagerly(input, held, kernel, bias, generator, is_transpose)
        elif coordinates is None and kernel.dim() == 2 and generator._window.is_identity:
            given, key = input.features if held is None else held.read(), input.key
            output = input._like(multiply_rows(given, kernel, bias, cache_between(key, key)), key)
        else:
            input = input if held is None else input._like(held.read(), input.key)
            output = convolve(input, kernel, bias, generator, is_transpose, coordinates)
        if can_hold and type(features := output._stored) is Tensor and features.requires_grad:
            output._stored = HeldRows(features)
        return output

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


class _ConvolutionOfItsClass(MinkowskiConvolutionBase):
    """The class says whether it is transposed."""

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
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            dilation,
            bias,
            kernel_generator,
            self.is_transpose,
            expand_coordinates,
            convolution_mode,
            dimension,
        )


class MinkowskiConvolution(_ConvolutionOfItsClass):
    pass


class MinkowskiConvolutionTranspose(_ConvolutionOfItsClass):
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
            is_transpose=True,
            expand_coordinates=True,
            convolution_mode=convolution_mode,
            dimension=dimension,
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
        try:
            return convolve_module(input, self.kernel, self.bias, geometry, onto)
        except REFUSALS as error:
            raise as_assertion(error) from None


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
