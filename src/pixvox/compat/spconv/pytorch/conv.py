"""The convolution layers, with the original parameter shapes and initial values."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pixvox.compat.spconv import constants
from pixvox.compat.spconv._errors import ArgumentAssertionError, ArgumentRuntimeError
from pixvox.compat.spconv.core import ConvAlgo
from pixvox.compat.spconv.pytorch import _keys
from pixvox.compat.spconv.pytorch.core import SparseConvTensor
from pixvox.compat.spconv.pytorch.modules import SparseModule
from pixvox.sparse.maps import checked_dimension, per_axis, require_few_offsets, sized_by_data
from pixvox.torch.layer_tools import is_plain_eager, multiply_rows, require_channels


class SparseConvolution(SparseModule):
    """The base of all the convolutions. `weight` is ``(out_channels, *kernel_size, in_channels)``.

    `algo`, `fp32_accum` and `large_kernel_fast_algo` have no effect; sums are at least in f32.
    """

    bias: nn.Parameter | None

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(name)
        if groups != 1:
            raise ArgumentAssertionError(f"groups is {groups!r}; expected 1")
        require_channels(in_channels, out_channels)
        self.ndim = checked_dimension(ndim)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = [*per_axis(kernel_size, "kernel_size", ndim)]
        self.stride = [*per_axis(stride, "stride", ndim)]
        self.padding = [*per_axis(padding, "padding", ndim, 0)]
        self.dilation = [*per_axis(dilation, "dilation", ndim)]
        self.output_padding = [*per_axis(output_padding, "output_padding", ndim, 0)]
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.indice_key, self.fp32_accum = indice_key, fp32_accum
        self.algo = ConvAlgo.MaskImplicitGemm if algo is None else algo
        self.record_voxel_count = record_voxel_count

        volume = math.prod(self.kernel_size)
        require_few_offsets(volume)
        self.conv1x1 = volume == 1 and not inverse and (subm or max(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise ArgumentAssertionError(f"padding is {padding!r}; expected 0 in a pointwise layer")
        options = {"device": device, "dtype": dtype}
        self.weight = nn.Parameter(
            torch.empty(out_channels, *self.kernel_size, in_channels, **options)
        )
        # A plain None is read much faster than a registered one.
        self.bias = nn.Parameter(torch.empty(out_channels, **options)) if bias else None
        if record_voxel_count and not subm and not inverse:
            _keys.add_voxel_count(self, device)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def get_max_num_voxels(self) -> Tensor | None:
        """Return the most output rows yet, if they are recorded."""
        return self._buffers.get(_keys.VOXEL_COUNT)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"

    @sized_by_data("a convolution of spconv")
    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        _keys.require_input(self, input)
        features, weight = input.features, self.weight
        if features.shape[1:] != (self.in_channels,):
            raise ArgumentAssertionError(
                f"features has shape {tuple(features.shape)}; expected (n, {self.in_channels})"
            )
        if self.conv1x1:
            # The original reinterprets the memory, without transposing it, and checkpoints follow.
            matrix = weight.reshape(self.in_channels, self.out_channels)
            cache = input._indices.cache if is_plain_eager() else None
            result = input.replace_feature(multiply_rows(features, matrix, self.bias, cache))
        else:
            convolve = self._same if self.subm else self._back if self.inverse else self._strided
            result = convolve(input, features, weight, self.bias, bool(constants.SPCONV_ALLOW_TF32))
        return result if add_input is None else result + add_input

    def _same(self, x: SparseConvTensor, *operands: Any) -> SparseConvTensor:
        stored: _keys.IndiceData | None = x.find_indice_pair(self.indice_key)
        if stored is None:
            if not all(size % 2 for size in self.kernel_size):
                raise ArgumentRuntimeError(
                    f"kernel_size is {self.kernel_size}; expected odd sizes in a submanifold layer"
                )
            links = x._sites().submanifold(self.kernel_size, self.dilation)
            return _keys.store(self, links, x, x.replace_feature(links.convolve(*operands)))
        if not stored.is_subm:
            raise ArgumentAssertionError(
                f"indice_key {self.indice_key!r} is a strided layer's; expected a new one, "
                "or that of a submanifold layer"
            )
        stored.require_fit(self, x)
        return stored.restored(x, stored.links.convolve(*operands))

    def _back(self, x: SparseConvTensor, *operands: Any) -> SparseConvTensor:
        stored: _keys.IndiceData | None = x.find_indice_pair(self.indice_key)
        if stored is None or stored.is_subm:
            known = [key for key, each in x.indice_dict.items() if not each.is_subm]
            raise ArgumentAssertionError(
                f"indice_key is {self.indice_key!r}; expected that of an earlier strided, "
                f"transposed or pooling layer: one of {known}"
            )
        stored.require_fit(self, x)
        return stored.restored(x, stored.links.convolve_back(*operands))

    def _strided(self, x: SparseConvTensor, *operands: Any) -> SparseConvTensor:
        shape = None
        if self.transposed:
            # Unlike PyTorch's, the original's shape takes no account of the dilation.
            axes = x.spatial_shape, self.stride, self.padding, self.kernel_size, self.output_padding
            shape = [(n - 1) * s - 2 * p + k + more for n, s, p, k, more in zip(*axes, strict=True)]
        links = _keys.strided_links(self, x, shape)
        return _keys.strided_result(self, links, x, links.convolve(*operands))


class _SubMConv(SparseConvolution):
    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._axes,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class _SparseConv(SparseConvolution):
    _axes: ClassVar[int]
    _is_transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._axes,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            transposed=self._is_transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _SparseConvTranspose(_SparseConv):
    _is_transposed = True


class _SparseInverseConv(SparseConvolution):
    _axes: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: Any,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self._axes,
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class SubMConv1d(_SubMConv):
    _axes = 1


class SubMConv2d(_SubMConv):
    _axes = 2


class SubMConv3d(_SubMConv):
    _axes = 3


class SubMConv4d(_SubMConv):
    _axes = 4


class SparseConv1d(_SparseConv):
    _axes = 1


class SparseConv2d(_SparseConv):
    _axes = 2


class SparseConv3d(_SparseConv):
    _axes = 3


class SparseConv4d(_SparseConv):
    _axes = 4


class SparseConvTranspose1d(_SparseConvTranspose):
    _axes = 1


class SparseConvTranspose2d(_SparseConvTranspose):
    _axes = 2


class SparseConvTranspose3d(_SparseConvTranspose):
    _axes = 3


class SparseConvTranspose4d(_SparseConvTranspose):
    _axes = 4


class SparseInverseConv1d(_SparseInverseConv):
    _axes = 1


class SparseInverseConv2d(_SparseInverseConv):
    _axes = 2


class SparseInverseConv3d(_SparseInverseConv):
    _axes = 3


class SparseInverseConv4d(_SparseInverseConv):
    _axes = 4
