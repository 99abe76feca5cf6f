"""The enumerations. Those that choose an algorithm or an allocator are accepted and ignored."""

from enum import IntEnum
from typing import Any, TypeVar

from pixvox.compat.minkowski._errors import ArgumentError

_Member = TypeVar("_Member", bound=IntEnum)


def member_of(kind: type[_Member], value: Any, name: str) -> _Member:
    if isinstance(value, kind):
        return value
    try:
        return kind(value)
    except ValueError:
        raise ArgumentError(f"{name} is {value!r}; expected a {kind.__name__}") from None


class RegionType(IntEnum):
    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class SparseTensorOperationMode(IntEnum):
    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class SparseTensorQuantizationMode(IntEnum):
    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


class CoordinateMapType(IntEnum):
    CPU = 0
    CUDA = 1


class PoolingMode(IntEnum):
    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


class BroadcastMode(IntEnum):
    ELEMENTWISE_ADDITON = 0  # The original's spelling.
    ELEMENTWISE_MULTIPLICATION = 1


class CUDAKernelMapMode(IntEnum):
    MEMORY_EFFICIENT = 0
    SPEED_OPTIMIZED = 1


class MinkowskiAlgorithm(IntEnum):
    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class GPUMemoryAllocatorType(IntEnum):
    PYTORCH = 0
    CUDA = 1


class ConvolutionMode(IntEnum):
    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2
