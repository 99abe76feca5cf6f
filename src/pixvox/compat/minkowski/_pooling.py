"""Local and global pooling."""

from typing import Any, cast

from torch import Tensor

from pixvox import sparse
from pixvox.compat.minkowski._common import MinkowskiModuleBase, WindowedLayer
from pixvox.compat.minkowski._enums import PoolingMode, member_of
from pixvox.compat.minkowski._errors import (
    REFUSALS,
    ArgumentError,
    as_assertion,
)
from pixvox.compat.minkowski._functions import OutKey, on_key, run_onto
from pixvox.compat.minkowski._kernel import KernelGenerator, layer_generator
from pixvox.compat.minkowski._keys import CoordinateMapKey
from pixvox.compat.minkowski._manager import CoordinateManager
from pixvox.compat.minkowski._tensor import SparseTensor, TensorField, target_of
from pixvox.sparse.maps import Geometry, Pooling, pool_with

_REDUCTIONS: dict[PoolingMode, Pooling] = {
    PoolingMode.LOCAL_SUM_POOLING: "sum",
    PoolingMode.GLOBAL_SUM_POOLING_DEFAULT: "sum",
    PoolingMode.GLOBAL_SUM_POOLING_KERNEL: "sum",
    PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX: "sum",
    PoolingMode.LOCAL_AVG_POOLING: "mean",
    PoolingMode.GLOBAL_AVG_POOLING_DEFAULT: "mean",
    PoolingMode.GLOBAL_AVG_POOLING_KERNEL: "mean",
    PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX: "mean",
    PoolingMode.LOCAL_MAX_POOLING: "max",
    PoolingMode.GLOBAL_MAX_POOLING_DEFAULT: "max",
    PoolingMode.GLOBAL_MAX_POOLING_KERNEL: "max",
    PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX: "max",
}


def reduction_of(mode: PoolingMode) -> Pooling:
    return _REDUCTIONS[member_of(PoolingMode, mode, "mode")]


def pool(
    input: SparseTensor,
    mode: PoolingMode,
    generator: KernelGenerator,
    is_transpose: bool,
    coordinates: Any,
) -> SparseTensor:
    geometry = Geometry(
        generator._window, is_transpose, generator.expand_coordinates, follows_minkowski=True
    )
    try:
        return pool_with(
            input,
            "sum" if is_transpose else reduction_of(mode),
            geometry,
            target_of(input, coordinates),
        )
    except REFUSALS as error:
        raise as_assertion(error) from None


class MinkowskiLocalPoolingFunction:
    _is_transpose = False

    @classmethod
    def apply(
        cls,
        input_features: Tensor,
        pooling_mode: PoolingMode,
        kernel_generator: KernelGenerator,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: OutKey = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> Tensor:
        return run_onto(
            lambda x, onto: pool(x, pooling_mode, kernel_generator, cls._is_transpose, onto),
            on_key(input_features, in_coordinate_map_key, coordinate_manager),
            out_coordinate_map_key,
        )


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    _is_transpose = True


class MinkowskiPoolingBase(WindowedLayer):
    pooling_mode: PoolingMode
    is_transpose = False

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        pooling_mode: PoolingMode = PoolingMode.LOCAL_AVG_POOLING,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_generator = layer_generator(
            kernel_generator, kernel_size, stride, dilation, False, dimension
        )
        self.dimension, self.is_transpose = self.kernel_generator.dimension, is_transpose
        self.pooling_mode = member_of(PoolingMode, pooling_mode, "pooling_mode")
        self.pooling = (
            MinkowskiLocalPoolingTransposeFunction()
            if is_transpose
            else MinkowskiLocalPoolingFunction()
        )

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        return pool(input, self.pooling_mode, self.kernel_generator, self.is_transpose, coordinates)


class _PoolingOfItsClass(MinkowskiPoolingBase):
    """The class says what it reduces by, and whether it is transposed."""

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size,
            stride,
            dilation,
            kernel_generator,
            self.is_transpose,
            self.pooling_mode,
            dimension,
        )


class MinkowskiSumPooling(_PoolingOfItsClass):
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING


class MinkowskiAvgPooling(_PoolingOfItsClass):
    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiMaxPooling(_PoolingOfItsClass):
    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(_PoolingOfItsClass):
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING
    is_transpose = True

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.kernel_generator.expand_coordinates = expand_coordinates


def _pool_globally(
    input: SparseTensor | TensorField, mode: PoolingMode, coordinates: Any
) -> SparseTensor:
    try:
        pooled = cast(SparseTensor, sparse.global_pool(input, reduction_of(mode)))
    except REFUSALS as error:
        raise as_assertion(error) from None
    if (
        coordinates is not None
        and getattr(coordinates, "coordinate_key", coordinates) != pooled.coordinate_key
    ):
        raise ArgumentError("coordinates names another map; expected the origin map, or None")
    return pooled


class MinkowskiGlobalPoolingFunction:
    @staticmethod
    def apply(
        input_features: Tensor,
        pooling_mode: PoolingMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: OutKey = None,
        coordinate_manager: CoordinateManager | None = None,
    ) -> Tensor:
        """The input key may be a field's."""
        key, manager = in_coordinate_map_key, coordinate_manager
        input = (
            on_key(input_features, key, manager)
            if getattr(key, "_points", None) is None
            else TensorField(
                input_features, coordinate_field_map_key=key, coordinate_manager=manager
            )
        )
        return run_onto(
            lambda x, onto: _pool_globally(x, pooling_mode, onto), input, out_coordinate_map_key
        )


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    pooling_mode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        if mode is not None:
            self.pooling_mode = member_of(PoolingMode, mode, "mode")
        self.pooling = MinkowskiGlobalPoolingFunction()

    def forward(self, input: SparseTensor | TensorField, coordinates: Any = None) -> SparseTensor:
        return _pool_globally(input, self.pooling_mode, coordinates)


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    pooling_mode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    pooling_mode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX
