"""Fast CUDA and CPU kernels for learning on pixels, points and voxels."""

import importlib
from typing import TYPE_CHECKING

from pixvox._core import (
    Array,
    Event,
    Graph,
    Stream,
    asarray,
    empty,
    free_temporary_memory,
    from_dlpack,
    set_allocator,
    zeros,
)
from pixvox._device import (
    CudaVersions,
    DeviceInfo,
    MemoryInfo,
    cuda_versions,
    device_count,
    device_info,
    get_device,
    memory_info,
    set_device,
    synchronize,
)
from pixvox._log import Severity, set_log_callback, set_verbose
from pixvox.errors import (
    ArgumentError,
    ArgumentTypeError,
    ConfigError,
    DeviceError,
    FileError,
    OutOfMemoryError,
    PixvoxError,
    PrecisionError,
)

if TYPE_CHECKING:
    from pixvox import detect, fields, radiance, rays, sparse
else:
    # A program pays only for importing the parts that it uses.
    def __getattr__(name):
        if name not in ("detect", "fields", "radiance", "rays", "sparse"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "Array",
    "ConfigError",
    "CudaVersions",
    "DeviceError",
    "DeviceInfo",
    "Event",
    "FileError",
    "Graph",
    "MemoryInfo",
    "OutOfMemoryError",
    "PixvoxError",
    "PrecisionError",
    "Severity",
    "Stream",
    "asarray",
    "cuda_versions",
    "detect",
    "device_count",
    "device_info",
    "empty",
    "fields",
    "free_temporary_memory",
    "from_dlpack",
    "get_device",
    "memory_info",
    "radiance",
    "rays",
    "set_allocator",
    "set_device",
    "set_log_callback",
    "set_verbose",
    "sparse",
    "synchronize",
    "zeros",
]
