"""The key and the enumerations, which callers import from the native module."""

from pixvox.compat.minkowski import (  # noqa: F401
    ConvolutionMode,
    CoordinateMapKey,
    CoordinateMapType,
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    PoolingMode,
    RegionType,
    cuda_version,
    is_cuda_available,
)
