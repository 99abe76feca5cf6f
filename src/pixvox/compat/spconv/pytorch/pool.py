"""Pooling within a window, or over each batch index."""

from typing import Any, ClassVar

from torch import Tensor

from pixvox.compat.spconv.core import ConvAlgo
from pixvox.compat.spconv.pytorch import _keys
from pixvox.compat.spconv.pytorch.core import SparseConvTensor
from pixvox.compat.spconv.pytorch.modules import SparseModule
from pixvox.sparse.maps import Pooling, per_axis, sized_by_data
from pixvox.torch.layer_tools import autocast_dtype


class _Pool(SparseModule):
    ndim: ClassVar[int]
    _mode: ClassVar[Pooling]
    subm = False

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.kernel_size = [*per_axis(kernel_size, "kernel_size", self.ndim)]
        self.stride = [*per_axis(kernel_size if stride is None else stride, "stride", self.ndim)]
        self.padding = [*per_axis(padding, "padding", self.ndim, 0)]
        self.dilation = [*per_axis(dilation, "dilation", self.ndim)]
        self.indice_key, self.record_voxel_count = indice_key, record_voxel_count
        self.algo = ConvAlgo.MaskImplicitGemm if algo is None else algo
        if record_voxel_count:
            _keys.add_voxel_count(self)

    def get_max_num_voxels(self) -> Tensor | None:
        """Return the most output rows yet, if they are recorded."""
        return self._buffers.get(_keys.VOXEL_COUNT)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    @sized_by_data("a pooling of spconv")
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        _keys.require_input(self, input)
        features, links = input.features, _keys.strided_links(self, input)
        if dtype := autocast_dtype(features):
            features = features.to(dtype)
        return _keys.strided_result(self, links, input, links.pool(features, self._mode))


class SparseMaxPool(_Pool):
    """The base of the maxima. Every input that ties gets the whole gradient."""

    _mode = "max"


class SparseAvgPool(_Pool):
    """The base of the means, which divide by the number of inputs present."""

    _mode = "mean"


class _GlobalPool(SparseModule):
    _mode: ClassVar[Pooling]

    @sized_by_data("a pooling of spconv")
    def forward(self, input: SparseConvTensor) -> Tensor:
        """Return ``(batch_size, channels)``, with zeros for a batch index that has no rows."""
        return input._sites().global_pool(input.features, self._mode)


class SparseGlobalMaxPool(_GlobalPool):
    _mode = "max"


class SparseGlobalAvgPool(_GlobalPool):
    _mode = "mean"


class SparseMaxPool1d(SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(SparseMaxPool):
    ndim = 4


class SparseAvgPool1d(SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    ndim = 3
