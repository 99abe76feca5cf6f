"""The settings of the whole process, and the global manager."""

from pixvox.compat.minkowski._enums import (
    CoordinateMapType,
    GPUMemoryAllocatorType,
    SparseTensorOperationMode,
    member_of,
)
from pixvox.compat.minkowski._errors import wrong_type
from pixvox.compat.minkowski._manager import CoordinateManager

_operation_mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
_global_manager: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    global _operation_mode
    _operation_mode = member_of(SparseTensorOperationMode, operation_mode, "operation_mode")


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _operation_mode


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    global _global_manager
    _global_manager = coordinate_manager


def global_coordinate_manager() -> CoordinateManager | None:
    return _global_manager


def clear_global_coordinate_manager() -> None:
    set_global_coordinate_manager(None)


def set_gpu_allocator(backend: GPUMemoryAllocatorType) -> None:
    """Memory always comes from PyTorch's allocator."""
    member_of(GPUMemoryAllocatorType, backend, "backend")


set_memory_manager_backend = set_gpu_allocator


def set_coordinate_map_type(coordinate_map_type: CoordinateMapType) -> None:
    """A map is always on the device of its coordinates."""
    member_of(CoordinateMapType, coordinate_map_type, "coordinate_map_type")


def manager_for(given: CoordinateManager | None, dimension: int) -> CoordinateManager:
    if given is not None:
        if not isinstance(given, CoordinateManager):
            raise wrong_type("coordinate_manager", given, "a CoordinateManager")
        return given
    if _operation_mode == SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(dimension)
    shared = _global_manager or CoordinateManager(dimension)
    set_global_coordinate_manager(shared)
    return shared
