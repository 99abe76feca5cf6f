"""The key, the enumerations and the helpers that callers import from the native module."""

from pixvox.compat.minkowski import (  # noqa: F401
    BroadcastMode,
    ConvolutionMode,
    CoordinateMapKey,
    CoordinateMapType,
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    PoolingMode,
    RegionType,
    cuda_version,
    cudart_version,
    get_gpu_memory_info,
    is_cuda_available,
)
from pixvox.compat.minkowski._enums import CUDAKernelMapMode
from pixvox.compat.minkowski.utils import quantize, quantize_label

quantize_np = quantize_th = quantize
quantize_label_np = quantize_label_th = quantize_label

# The members are names of the module too. Where two share a name, the later one has it.
for _kind in (
    GPUMemoryAllocatorType,
    CUDAKernelMapMode,
    MinkowskiAlgorithm,
    CoordinateMapType,
    RegionType,
    PoolingMode,
    BroadcastMode,
    ConvolutionMode,
):
    globals().update(_kind.__members__)
